//! The timing of one point, and the payloads that show whether the right bytes were moved.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use railmpi::{Comm, Op};

const BATCHES: usize = 3;

pub struct Trial<'a> {
    pub comm: &'a Comm,
    pub bytes: usize,
    pub time: Duration,
}

impl Trial<'_> {
    /// The other rank of a pair.
    pub fn peer(&self) -> usize {
        1 - self.comm.rank()
    }

    /// How many transfers a bandwidth test has under way.
    pub fn depth(&self) -> usize {
        ((4 << 20) / self.bytes).clamp(2, 64)
    }

    /// The seconds of one round, on the slowest rank, in the median batch. `batch` is given a number of rounds.
    pub fn seconds_in_batches(&self, mut batch: impl FnMut(usize) -> railmpi::Result<()>) -> Result<f64> {
        let mut timed = |rounds| {
            self.comm.barrier()?;
            let start = Instant::now();
            batch(rounds)?;
            self.comm.all_reduce_one(start.elapsed().as_secs_f64(), Op::MAX)
        };
        // The first round pays for connections and page faults.
        timed(1)?;
        let (mut rounds, mut times) = (1, Vec::new());
        while times.len() < BATCHES {
            times.push(timed(rounds)?);
            // Any short one starts over, since one that a pause has made long would pass for enough rounds.
            if times[times.len() - 1] < self.time.as_secs_f64() / (2 * BATCHES) as f64 {
                (rounds, times) = (2 * rounds, Vec::new());
            }
        }
        times.sort_by(f64::total_cmp);
        Ok(times[BATCHES / 2] / rounds as f64)
    }

    pub fn seconds(&self, mut round: impl FnMut() -> railmpi::Result<()>) -> Result<f64> {
        self.seconds_in_batches(|rounds| (0..rounds).try_for_each(|_| round()))
    }

    /// Bytes that differ by sender, size and position, and are never zero.
    pub fn payload(&self, sender: usize) -> Vec<u8> {
        (0..self.bytes).map(|at| ((at + 31 * sender + self.bytes) % 251 + 1) as u8).collect()
    }

    /// Checks that each block of `received` is the payload of the sender that goes with its index.
    pub fn check(&self, received: &[u8], sender: impl Fn(usize) -> usize) -> Result<()> {
        for (index, block) in received.chunks(self.bytes).enumerate() {
            ensure!(block == self.payload(sender(index)), "the data from rank {} is damaged", sender(index));
        }
        Ok(())
    }
}
