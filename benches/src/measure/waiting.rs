//! How long the kernel keeps ranks from running, which is what a busy machine does to them.

use std::time::Instant;

use anyhow::Result;
use railmpi::{Comm, Op};

/// The seconds for which this thread has been ready and has had no core.
fn seconds_in_queue() -> Option<f64> {
    let text = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(text.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1e9)
}

/// Does some work on all ranks, and also gives the greatest share of its time for which one of them has waited.
pub fn during<T>(comm: &Comm, work: impl FnOnce() -> Result<T>) -> Result<(T, Option<f64>)> {
    comm.barrier()?;
    let (start, before) = (Instant::now(), seconds_in_queue());
    let output = work()?;
    let share = seconds_in_queue().zip(before).map(|(after, before)| (after - before) / start.elapsed().as_secs_f64());
    let greatest = comm.all_reduce_one(share.unwrap_or(f64::INFINITY), Op::MAX)?;
    Ok((output, greatest.is_finite().then_some(greatest)))
}
