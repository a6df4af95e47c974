//! Accesses of rank 0 to a window of rank 1, under a lock.

use anyhow::Result;
use railmpi::{Epoch, Lock};

use super::Trial;

/// The seconds of a round, which is given a buffer. A put before and a get after show that data arrives.
fn seconds(trial: &Trial<'_>, round: impl Fn(&Epoch<'_, u8>, &mut [u8]) -> railmpi::Result<()>) -> Result<f64> {
    let (mut window, mut buffer) = (trial.comm.window(trial.bytes)?, trial.payload(0));
    let is_origin = trial.comm.rank() == 0;
    window.fence(|epoch| if is_origin { epoch.put(&buffer, 1, 0) } else { Ok(()) })?;
    let seconds = trial.seconds_in_batches(|rounds| {
        if is_origin {
            window.lock(1, Lock::Shared, |epoch| (0..rounds).try_for_each(|_| round(epoch, &mut buffer)))?;
        }
        Ok(())
    })?;
    let mut stored = vec![0; trial.bytes];
    window.fence(|epoch| epoch.get(&mut stored, 1, 0))?;
    window.free()?;
    trial.check(&[stored, buffer].concat(), |_| 0).map(|()| seconds)
}

pub fn put_latency(trial: &Trial<'_>) -> Result<f64> {
    Ok(seconds(trial, |epoch, data| epoch.put(data, 1, 0).and_then(|()| epoch.flush(1)))? * 1e6)
}

pub fn get_latency(trial: &Trial<'_>) -> Result<f64> {
    Ok(seconds(trial, |epoch, into| epoch.get(into, 1, 0))? * 1e6)
}

pub fn put_bandwidth(trial: &Trial<'_>) -> Result<f64> {
    let seconds = seconds(trial, |epoch, data| {
        (0..trial.depth()).try_for_each(|_| epoch.put(data, 1, 0))?;
        epoch.flush(1)
    })?;
    Ok((trial.depth() * trial.bytes) as f64 / seconds / 1e6)
}
