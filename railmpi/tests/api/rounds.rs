//! Buffered, persistent and partitioned messages.

use std::panic::{AssertUnwindSafe, catch_unwind};

use railmpi::{Any, ErrorKind, test};

const LONG: usize = 1 << 18;

#[test]
fn a_buffered_send_returns_before_its_receive_and_keeps_its_order() {
    test(2, |world| {
        let (other, mut data) = (1 - world.rank(), vec![1u32; LONG]);
        world.send_buffered(&data, other, 0)?;
        data.fill(2);
        world.send_buffered(&data[..1], other, 0)?;
        assert_eq!([world.recv_vec::<u32>(other, 0)?.0, world.recv_vec(other, 0)?.0], [vec![1; LONG], vec![2]]);
        Ok(())
    });
}

#[test]
fn each_persistent_round_carries_what_the_buffer_holds_then() {
    for len in [1, LONG] {
        test(2, move |world| {
            let other = 1 - world.rank();
            let mut sender = world.persistent_send(vec![0; len], other, 4)?;
            let mut receiver = world.persistent_recv(vec![0; len + 1], Any, Any)?;
            for round in 1..4 {
                sender.fill(round);
                let (sending, receiving) = (sender.start()?, receiver.start()?);
                (sender, receiver) = (sending.wait()?, receiving.wait()?);
                assert_eq!((&receiver[..len], receiver[len]), (&sender[..], 0));
                assert_eq!((receiver.status().source, receiver.status().count::<i32>()), (Some(other), len));
            }
            Ok(())
        });
    }
}

#[test]
fn partitions_are_filled_by_threads_and_a_forgotten_one_still_leaves() {
    test(2, |world| {
        let other = 1 - world.rank();
        assert_eq!(world.partitioned_send(vec![0; 5], 2, other, 0).unwrap_err().kind(), ErrorKind::InvalidArgument);
        let mut sender = world.partitioned_send(vec![0; 4 * LONG], 4, other, 0)?;
        let mut receiver = world.partitioned_recv(vec![0; 4 * LONG], other, 0)?;
        for round in 1..3 {
            let receiving = receiver.start()?;
            let sending = sender.start(|partitions| {
                std::thread::scope(|threads| {
                    for (index, mut partition) in partitions.into_iter().enumerate() {
                        threads.spawn(move || {
                            partition.iter_mut().for_each(|value| *value += index);
                            #[expect(clippy::forget_non_drop, reason = "it must stay harmless")]
                            if index == round { std::mem::forget(partition) } else { partition.ready() }
                        });
                    }
                });
            });
            (sender, receiver) = (sending.wait()?, receiving.wait()?);
            assert!(receiver.iter().copied().eq((0..4 * LONG).map(|at| at / LONG * round)));
        }
        Ok(())
    });
}

#[test]
fn a_round_that_is_forgotten_or_panics_corrupts_nothing() {
    test(1, |world| {
        std::mem::forget(world.persistent_recv(vec![0u8; LONG], 0, 0)?.start()?);
        std::mem::forget(world.persistent_send(vec![1u8; LONG], 0, 1)?.start()?);
        let sender = world.partitioned_send(vec![2u8; LONG], 2, 0, 2)?;
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            sender.start(|partitions| {
                partitions.into_iter().for_each(|partition| partition.ready());
                std::panic::resume_unwind(Box::new(()));
            })
        }));
        // Had any of those vectors been freed, these would take its place.
        let bystanders = vec![vec![9u8; LONG]; 6];
        world.send(&vec![3u8; LONG], 0, 0)?;
        assert!(panicked.is_err() && world.recv_vec::<u8>(0, 1)?.0 == [1; LONG]);
        assert!(*world.partitioned_recv(vec![0u8; LONG], 0, 2)?.start()?.wait()? == [2; LONG]);
        assert!(bystanders.concat().iter().all(|byte| *byte == 9));
        Ok(())
    });
}
