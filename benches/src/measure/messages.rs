//! Messages between two ranks.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use railmpi::Comm;

use super::Trial;

const THREADS: usize = 2;

pub fn latency(trial: &Trial<'_>) -> Result<f64> {
    let (comm, peer) = (trial.comm, trial.peer());
    let (data, mut into) = (trial.payload(comm.rank()), vec![0; trial.bytes]);
    let seconds = trial.seconds(|| {
        if peer == 1 {
            comm.send(&data, peer, 0)?;
            comm.recv(&mut into, peer, 0).map(drop)
        } else {
            comm.recv(&mut into, peer, 0)?;
            comm.send(&data, peer, 0)
        }
    })?;
    trial.check(&into, |_| peer).map(|()| seconds / 2.0 * 1e6)
}

/// Starts a receive into each block of `into` and `sends` sends, does `meanwhile`, and waits.
fn burst(
    comm: &Comm,
    data: &[u8],
    sends: usize,
    into: &mut [u8],
    tag: u32,
    meanwhile: impl Fn(),
) -> railmpi::Result<()> {
    let peer = 1 - comm.rank();
    comm.scope(|scope| {
        into.chunks_mut(data.len()).try_for_each(|block| scope.recv(block, peer, tag).map(drop))?;
        (0..sends).try_for_each(|_| scope.send(data, peer, tag))?;
        meanwhile();
        Ok(())
    })
}

/// A burst from rank 0 into the blocks of rank 1, which answers it.
fn stream(comm: &Comm, data: &[u8], blocks: &mut [u8], tag: u32) -> railmpi::Result<()> {
    if comm.rank() == 0 {
        burst(comm, data, blocks.len() / data.len(), &mut [], tag, || ())?;
        comm.recv::<u8>(&mut [], 1, tag).map(drop)
    } else {
        burst(comm, data, 0, blocks, tag, || ())?;
        comm.send::<u8>(&[], 0, tag)
    }
}

fn check_stream(trial: &Trial<'_>, blocks: &[u8]) -> Result<()> {
    trial.check(if trial.comm.rank() == 1 { blocks } else { &[] }, |_| 0)
}

pub fn rate(trial: &Trial<'_>) -> Result<f64> {
    let (data, mut blocks) = (trial.payload(0), vec![0; trial.depth() * trial.bytes]);
    let seconds = trial.seconds(|| stream(trial.comm, &data, &mut blocks, 0))?;
    check_stream(trial, &blocks).map(|()| trial.depth() as f64 / seconds / 1e6)
}

pub fn bandwidth(trial: &Trial<'_>) -> Result<f64> {
    Ok(rate(trial)? * trial.bytes as f64)
}

pub fn two_way_bandwidth(trial: &Trial<'_>) -> Result<f64> {
    let (data, mut blocks) = (trial.payload(trial.comm.rank()), vec![0; trial.depth() * trial.bytes]);
    let seconds = trial.seconds(|| burst(trial.comm, &data, trial.depth(), &mut blocks, 0, || ()))?;
    trial.check(&blocks, |_| trial.peer()).map(|()| 2.0 * blocks.len() as f64 / seconds / 1e6)
}

pub fn threaded_rate(trial: &Trial<'_>) -> Result<f64> {
    let (data, len) = (&trial.payload(0), trial.depth() * trial.bytes);
    let mut blocks = vec![0; THREADS * len];
    let seconds = trial.seconds_in_batches(|rounds| {
        std::thread::scope(|threads| {
            let mut started = Vec::new();
            for (own, tag) in blocks.chunks_mut(len).zip(0..) {
                started.push(threads.spawn(move || (0..rounds).try_for_each(|_| stream(trial.comm, data, own, tag))));
            }
            started.into_iter().try_for_each(|thread| thread.join().expect("a stream does not panic"))
        })
    })?;
    check_stream(trial, &blocks).map(|()| (THREADS * trial.depth()) as f64 / seconds / 1e6)
}

/// The share of an exchange that disappears behind a computation of the same length.
pub fn overlap(trial: &Trial<'_>) -> Result<f64> {
    let (data, mut into) = (trial.payload(trial.comm.rank()), vec![0; trial.bytes]);
    let alone = trial.seconds(|| burst(trial.comm, &data, 1, &mut into, 0, || ()))?;
    ensure!(alone > 0.0, "the clock does not advance");
    let compute = || {
        let end = Instant::now() + Duration::from_secs_f64(alone);
        while Instant::now() < end {}
    };
    let both = trial.seconds(|| burst(trial.comm, &data, 1, &mut into, 0, compute))?;
    trial.check(&into, |_| trial.peer()).map(|()| (2.0 - both / alone).clamp(0.0, 1.0) * 100.0)
}
