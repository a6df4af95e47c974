//! The shared-memory rail against the conformance suite, and its sleep handshake between two real threads.

use std::time::{Duration, Instant};

use railmpi_btl_api::{Btl, Event, Header, Pace, Process, Scope, Sent, Settings, Setup, Sleep, conformance_tests};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

fn open(me: Process) -> Box<dyn Btl> {
    (railmpi_btl_sm::PLUGIN.open)(&Setup::new(me, &Settings::default(), Scope::Host)).unwrap().remove(0)
}

conformance_tests!(open);

/// Goes to sleep as soon as there is no frame, so that the peer's send races with every step of the handshake.
fn sleep_until_frame(rail: &mut dyn Btl, round: u64) {
    loop {
        match rail.poll() {
            Some(Event::Frame(frame)) => {
                assert_eq!(frame.head.0, round);
                return rail.disarm();
            }
            Some(other) => panic!("round {round}: {other:?}"),
            None => {}
        }
        let (sleep, limit) = (rail.arm(Instant::now()), Duration::from_secs(30));
        let limit = match sleep {
            Sleep::Busy => continue,
            Sleep::Armed => limit,
            Sleep::Until(deadline) => deadline.saturating_duration_since(Instant::now()),
        };
        let doorbell = rail.doorbell().unwrap();
        let rung = poll(&mut [PollFd::new(&doorbell, PollFlags::IN)], Some(&Timespec::try_from(limit).unwrap()));
        assert!(rung == Ok(1) || sleep != Sleep::Armed, "the wake-up of round {round} was lost");
    }
}

/// `TEST_ROUNDS` sets the number of rounds.
#[test]
fn sleeping_and_waking_loses_no_wake_up() {
    let rounds = std::env::var("TEST_ROUNDS").map_or(30_000, |rounds| rounds.parse().unwrap());
    let [first, second] = [0, 1].map(|rank| Process { job: 1, rank });
    let (mut a, mut b) = (open(first), open(second));
    let (to_b, to_a) = (a.connect(second, b.address()).unwrap(), b.connect(first, a.address()).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..rounds {
                sleep_until_frame(&mut *b, round);
                (0..round % 97).for_each(|_| std::hint::spin_loop());
                assert_eq!(b.send(to_a, Header(round, 0), &[], Pace::Now), Sent::Done);
            }
        });
        for round in 0..rounds {
            assert_eq!(a.send(to_b, Header(round, 0), &[], Pace::Now), Sent::Done);
            sleep_until_frame(&mut *a, round);
        }
    });
}
