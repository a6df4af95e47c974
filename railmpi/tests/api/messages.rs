use std::pin::pin;
use std::task::{Context, Poll, Waker};

use railmpi::{Any, ErrorKind, Request, test};

use crate::{Padded, padded};

#[test]
fn a_message_of_unknown_length_arrives_without_its_padding() {
    test(2, |world| {
        for len in [0, 1, 50_000] {
            let sent: Vec<_> = (0..len).map(padded).collect();
            if world.rank() == 0 {
                world.send(&sent, 1, 7)?;
            } else {
                assert_eq!(world.probe(0, Any)?.count::<Padded<f64>>(), len);
                let (received, status) = world.recv_vec::<Padded<f64>>(Any, Any)?;
                assert_eq!((received, status.source, status.tag, status.bytes), (sent, Some(0), 7, 17 * len));
            }
        }
        Ok(())
    });
}

#[test]
fn bad_arguments_and_long_messages_are_errors() {
    test(1, |world| {
        for refused in [world.send(&[1], 1 << 32, 0), world.send(&[1], Any, 0), world.send(&[1], 0, u32::MAX)] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
        assert_eq!(world.exchange(&[1, 2], 0, &mut [0], 0, 0).unwrap_err().kind(), ErrorKind::Truncated);
        assert_eq!(world.recv(&mut [0], None, 0)?.source, None);
        Ok(())
    });
}

#[test]
fn a_forgotten_request_corrupts_nothing() {
    const LEN: usize = 4096;
    test(1, |world| {
        std::mem::forget(world.start_recv(vec![0u8; LEN], 0, 0)?);
        // Had the buffer been freed, one of these would take its place.
        let others = vec![vec![1u8; LEN]; 8];
        world.send_synchronous(&[9u8; LEN], 0, 0)?;
        assert_eq!(others, vec![vec![1; LEN]; 8]);
        Ok(())
    });
}

#[test]
#[expect(clippy::forget_non_drop, reason = "soundness must not rest on a destructor that is added later")]
fn a_scope_waits_for_a_forgotten_receive() {
    test(2, |world| {
        let (mine, mut theirs, peer) = (vec![world.rank(); 100_000], vec![9; 100_000], 1 - world.rank());
        world.scope(|scope| {
            std::mem::forget(scope.recv(&mut theirs, peer, 0)?);
            scope.send(&mine, peer, 0)
        })?;
        assert_eq!(theirs, vec![peer; 100_000]);
        Ok(())
    });
}

#[test]
fn a_failing_scope_and_a_dropped_request_withdraw_their_receives() {
    test(1, |world| {
        let mut lent = [0];
        assert!(world.scope(|scope| scope.recv(&mut lent, 0, 0).and_then(|_| scope.send(&[1], 5, 0))).is_err());
        drop(world.start_recv(vec![0], 0, 0)?);
        let sending = world.start_send(vec![3], 0, 0)?;
        assert_eq!((world.recv_one::<i32>(0, 0)?.0, sending.wait()?, lent), (3, vec![3], [0]));
        Ok(())
    });
}

#[test]
fn waiting_for_any_gives_the_one_that_is_complete() {
    test(1, |world| {
        let mut requests = vec![world.start_recv(vec![0], 0, 0)?, world.start_recv(vec![0], 0, 1)?];
        world.send(&[5], 0, 1)?;
        let (index, received) = Request::wait_any(&mut requests).unwrap();
        assert_eq!((index, received?.0, requests.len()), (1, vec![5], 1));
        Ok(())
    });
}

#[test]
fn requests_can_be_awaited_in_a_task_that_may_change_threads() {
    fn block_on<F: Future + Send>(future: F) -> F::Output {
        let mut future = pin!(future);
        loop {
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(output) => return output,
                Poll::Pending => std::thread::yield_now(),
            }
        }
    }
    let received = test(2, |world| {
        block_on(async {
            let receiving = world.start_recv(vec![0usize], Any, 0)?;
            world.start_send(vec![world.rank()], 1 - world.rank(), 0)?.await?;
            world.start_barrier()?.await?;
            Ok(receiving.await?.0[0])
        })
    });
    assert_eq!(received, [1, 0]);
}

#[test]
fn threads_share_a_communicator() {
    test(2, |world| {
        let talk = |tag: u32| {
            for round in 0..100 {
                let (mut got, peer) = ([0; 2], 1 - world.rank());
                world.exchange(&[tag, round], peer, &mut got, peer, tag).unwrap();
                assert_eq!(got, [tag, round]);
            }
        };
        std::thread::scope(|threads| (0..3).for_each(|tag| _ = threads.spawn(move || talk(tag))));
        Ok(())
    });
}

#[test]
fn a_communicator_that_outlives_its_job_refuses_to_send() {
    let comms = test(2, |world| world.duplicate());
    assert!(comms[0].send(&[1], 1, 0).is_err());
}

#[test]
fn a_synchronous_send_is_complete_only_once_a_poll_has_taken_it() {
    test(1, |world| {
        assert_eq!(world.try_recv_vec::<u8>(0, 0)?, None);
        let mut requests = vec![world.start_send_synchronous(vec![(1u8, 2.5f64, [3u16; 2])], 0, 0)?];
        assert!((0..100).all(|_| Request::test_any(&mut requests).is_none()));
        assert_eq!(world.try_recv_vec::<(u8, f64, [u16; 2])>(0, 0)?.unwrap().0, [(1u8, 2.5f64, [3u16; 2])]);
        while Request::test_any(&mut requests).is_none() {}
        assert!(requests.is_empty());
        Ok(())
    });
}
