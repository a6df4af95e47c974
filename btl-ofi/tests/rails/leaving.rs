//! Dropping a rail while frames are on their way to it and from it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use railmpi_btl_api::{Btl, Endpoint, Event, Header, Pace, Process, Sent, host};

const ROUNDS: u32 = 3;

/// Sends and receives numbered frames until `is_enough` says so of the number received.
fn chat(rail: &mut dyn Btl, to: Endpoint, is_enough: impl Fn(u64) -> bool) {
    let (mut sent, mut received, end) = (0, 0, Instant::now() + Duration::from_secs(60));
    while !is_enough(received) {
        assert!(Instant::now() < end, "only {received} frames have arrived");
        sent += u64::from(matches!(rail.send(to, Header(sent, 0), b"chat", Pace::Now), Sent::Done | Sent::Held));
        if let Some(Event::Frame(frame)) = rail.poll() {
            assert_eq!((frame.head, frame.body), (Header(received, 0), &b"chat"[..]));
            received += 1;
        }
    }
}

/// Neither side crashes, and the one that stays gets only whole frames.
pub fn amid_traffic(params: &[(&str, &str)]) {
    let open = |me| super::open(me, params).unwrap().remove(0);
    for _ in 0..ROUNDS {
        let job = host::secret();
        let [first, second] = [0, 1].map(|rank| Process { job, rank });
        let (mut stayer, mut leaver, has_left) = (open(first), open(second), AtomicBool::new(false));
        let to_leaver = stayer.connect(second, leaver.address()).unwrap();
        let to_stayer = leaver.connect(first, stayer.address()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| chat(&mut *stayer, to_leaver, |_| has_left.load(Relaxed)));
            chat(&mut *leaver, to_stayer, |received| received == 20);
            drop(leaver);
            has_left.store(true, Relaxed);
        });
        // Providers look for a lost connection only now and then.
        let end = Instant::now() + Duration::from_millis(50);
        while Instant::now() < end {
            stayer.poll();
        }
    }
}
