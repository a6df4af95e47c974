//! Collectives on all ranks, one right after another.

use anyhow::{Result, ensure};
use railmpi::Op;

use super::Trial;

pub fn barrier(trial: &Trial<'_>) -> Result<f64> {
    Ok(trial.seconds(|| trial.comm.barrier())? * 1e6)
}

pub fn broadcast(trial: &Trial<'_>) -> Result<f64> {
    let mut data = trial.payload(trial.comm.rank());
    let seconds = trial.seconds(|| trial.comm.broadcast(&mut data, 0))?;
    trial.check(&data, |_| 0).map(|()| seconds * 1e6)
}

pub fn all_reduce(trial: &Trial<'_>) -> Result<f64> {
    // Zeros stay finite however often they are summed, so the check takes a round of its own.
    let mut data = vec![0f64; trial.bytes / 8];
    let seconds = trial.seconds(|| trial.comm.all_reduce(&mut data, Op::SUM))?;
    data.iter_mut().enumerate().for_each(|(index, value)| *value = index as f64);
    trial.comm.all_reduce(&mut data, Op::SUM)?;
    ensure!(data.iter().enumerate().all(|(index, &sum)| sum == (index * trial.comm.size()) as f64), "a sum is wrong");
    Ok(seconds * 1e6)
}

pub fn all_gather(trial: &Trial<'_>) -> Result<f64> {
    let (data, mut into) = (trial.payload(trial.comm.rank()), vec![0; trial.bytes * trial.comm.size()]);
    let seconds = trial.seconds(|| trial.comm.all_gather(&data, &mut into))?;
    trial.check(&into, |rank| rank).map(|()| seconds * 1e6)
}

pub fn all_to_all(trial: &Trial<'_>) -> Result<f64> {
    let data = trial.payload(trial.comm.rank()).repeat(trial.comm.size());
    let mut into = vec![0; data.len()];
    let seconds = trial.seconds(|| trial.comm.all_to_all(&data, &mut into))?;
    trial.check(&into, |rank| rank).map(|()| seconds * 1e6)
}
