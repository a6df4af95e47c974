//! What safe code can do to make the library touch memory that is not its own: unwind, disagree, and share.

#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use railmpi::{Comm, Lock, Op, Result, test};

struct PanicsWhenDropped(Arc<AtomicBool>);

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
        resume_unwind(Box::new(()));
    }
}

#[test]
fn the_destructor_of_a_forgotten_closure_does_not_unwind_through_a_receive() {
    test(2, |world| {
        if world.rank() == 0 {
            world.recv(&mut [0u8], 1, 0)?;
            world.start_scan(vec![1u64], Op::new(|a, b| a + b))?.wait()?;
            world.recv(&mut [0u8], 1, 0)?;
            return world.send(&[7u8; 4096], 1, 1);
        }
        let dropped = Arc::new(AtomicBool::new(false));
        let bomb = PanicsWhenDropped(Arc::clone(&dropped));
        let sum = Op::new(move |a: u64, b| {
            std::hint::black_box(&bomb);
            a + b
        });
        std::mem::forget(world.start_scan(vec![1], sum)?);
        let go = [world.start_send(vec![0u8], 0, 0)?, world.start_send(vec![0u8], 0, 0)?];
        let received = catch_unwind(AssertUnwindSafe(|| {
            let mut into = vec![0u8; 4096];
            world.recv(&mut into, 0, 1).map(|_| into)
        }));
        assert_eq!(received.expect("the receive does not unwind")?, [7; 4096]);
        assert!(dropped.load(Relaxed), "the closure has been dropped within a call");
        go.into_iter().try_for_each(|sent| sent.wait().map(drop))
    });
}

#[test]
fn a_panic_whose_payload_panics_too_only_fails_the_reduction() {
    let failed = test(2, |world| {
        let hostile = Op::commutative(|_: u8, _| resume_unwind(Box::new(PanicsWhenDropped(Arc::default()))));
        Ok(world.all_reduce_one(1, hostile).is_err())
    });
    assert!(failed.contains(&true));
}

type Reduce = fn(&Comm, &mut [u64]) -> Result<()>;

#[test]
fn a_reduction_with_a_short_operand_fails_and_shows_no_old_memory() {
    const OLD: u64 = 0xdead_beef;
    let reductions: [Reduce; 4] = [
        |comm, data| comm.exclusive_scan(data, Op::SUM),
        |comm, data| comm.scan(data, Op::SUM),
        |comm, data| comm.reduce(data, Op::SUM, 1),
        |comm, data| comm.exclusive_scan(data, Op::new(|a: u64, b| a.wrapping_add(b))),
    ];
    for reduce in reductions {
        let failed = test(2, move |world| {
            drop(std::hint::black_box(vec![vec![OLD; 4000]; 8]));
            let mut data = vec![1; [1, 4000][world.rank()]];
            let outcome = reduce(world, &mut data);
            assert!(data.iter().all(|&element| element <= 2), "rank {} sees what nobody has sent", world.rank());
            Ok(outcome.is_err())
        });
        assert!(failed[1]);
    }
}

#[test]
fn threads_that_share_an_epoch_take_turns() {
    const LEN: usize = 1 << 16;
    test(1, |world| {
        let mut window = world.window::<u64>(LEN)?;
        window.lock(0, Lock::Exclusive, |epoch| {
            let write_and_read = |value| {
                let (mine, mut seen) = (vec![value; LEN], vec![0; LEN]);
                for _ in 0..200 {
                    epoch.put(&mine, 0, 0).and_then(|()| epoch.get(&mut seen, 0, 0)).unwrap();
                    assert!(seen.iter().all(|&element| element == seen[0]), "two puts have mixed");
                }
            };
            std::thread::scope(|threads| (1..=2).for_each(|value| _ = threads.spawn(move || write_and_read(value))));
            Ok(())
        })?;
        window.free()
    });
}
