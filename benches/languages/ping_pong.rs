//! Prints half the round trip of 8 bytes between two ranks, in nanoseconds, in the median batch. ping_pong.c is alike.

use std::time::{Duration, Instant};

const BATCHES: usize = 21;
const ROUNDS: usize = 10_000;

fn main() -> railmpi::Result<()> {
    railmpi::run(|world| {
        let (rank, mut word, mut times) = (world.rank(), [0], [Duration::ZERO; BATCHES]);
        for time in &mut times {
            let start = Instant::now();
            for _ in 0..ROUNDS {
                if rank == 0 {
                    world.send(&word, 1, 0)?;
                }
                world.recv(&mut word, 1 - rank, 0)?;
                word[0] += rank;
                if rank == 1 {
                    world.send(&word, 0, 0)?;
                }
            }
            *time = start.elapsed();
        }
        assert_eq!(word, [BATCHES * ROUNDS]);
        times.sort();
        if rank == 0 {
            println!("{:.1}", times[BATCHES / 2].as_secs_f64() / ROUNDS as f64 / 2.0 * 1e9);
        }
        Ok(())
    })
}
