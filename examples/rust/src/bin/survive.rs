//! A ring of ranks that outlives the death of one, under `mpiexec --with-ft ulfm`.
//!
//! Now and then each rank saves its cells, in its own memory and in its right neighbour's. When a rank dies, that
//! neighbour takes its cells over, and all go back to the checkpoint.

use railmpi::{Comm, ErrorKind, Op, Result};

const CELLS: usize = 100;
const STEPS: usize = 500;
const PERIOD: usize = 50;

#[derive(Default)]
struct Checkpoint {
    step: usize,
    own: Vec<usize>,
    left: Vec<usize>,
}

fn neighbours(ring: &Comm) -> (usize, usize) {
    ((ring.rank() + ring.size() - 1) % ring.size(), (ring.rank() + 1) % ring.size())
}

/// Moves all cells so many places to the right, and makes a checkpoint of that.
fn advance(ring: &Comm, from: &Checkpoint, steps: usize, is_doomed: bool) -> Result<Checkpoint> {
    let ((left, right), mut own) = (neighbours(ring), from.own.clone());
    for step in from.step..from.step + steps {
        if is_doomed && step == 222 {
            std::process::exit(9);
        }
        own.rotate_right(1);
        ring.exchange(&[own[0]], right, &mut own[..1], left, 0)?;
    }
    let sending = ring.start_send(own, right, 1)?;
    let (left, _) = ring.recv_vec(left, 1)?;
    Ok(Checkpoint { step: from.step + steps, own: sending.wait()?, left })
}

fn main() -> Result<()> {
    railmpi::run(|world| {
        let (mut ring, is_doomed) = (world.duplicate()?, world.tolerates_faults() && world.rank() == 1);
        let own = Vec::from_iter(world.rank() * CELLS..(world.rank() + 1) * CELLS);
        let (mut saved, mut steps) = (Checkpoint { own, ..Checkpoint::default() }, 0);
        while saved.step < STEPS {
            let next = match advance(&ring, &saved, steps, is_doomed) {
                Err(error) if !matches!(error.kind(), ErrorKind::ProcessFailed | ErrorKind::Revoked) => {
                    return Err(error);
                }
                // Others may be waiting for this rank.
                next => next.inspect_err(|_| ring.revoke()),
            };
            if ring.agree(next.is_ok())?.is_unanimous() {
                (saved, steps) = (next?, PERIOD);
                continue;
            }
            let smaller = ring.shrink()?;
            if ring.group().translate(neighbours(&ring).0, &smaller.group()).is_none() {
                saved.own.splice(..0, std::mem::take(&mut saved.left));
            }
            // The first thing to do is to save the new state of affairs.
            (ring, steps) = (smaller, 0);
        }
        let total = world.size() * CELLS;
        assert!(saved.own.windows(2).all(|pair| pair[1] == (pair[0] + 1) % total));
        assert_eq!((saved.own[saved.own.len() - 1] + STEPS + 1) % total, (world.rank() + 1) * CELLS % total);
        assert_eq!(ring.all_reduce_one(saved.own.len(), Op::SUM)?, total);
        if ring.rank() == 0 {
            println!("{STEPS} steps, with {} of {} ranks left", ring.size(), world.size());
        }
        Ok(())
    })
}
