//! Several senders outrun one receiver, so that the provider holds more messages than the rail has buffers for.

mod rails;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Event, Header, Pace, Process, Sent};

const SENDERS: u32 = 6;
const FRAMES: u64 = 1500;

fn flood(job: u32, params: &[(&str, &str)], len: usize) {
    let process = |rank| Process { job: u64::from(std::process::id()) << 32 | u64::from(job), rank };
    let open = |rank| rails::open(process(rank), params).unwrap().remove(0);
    let mut receiver = open(0);
    let mut senders = Vec::from_iter((1..=SENDERS).map(|rank| {
        let mut rail = open(rank);
        (rail.connect(process(0), receiver.address()).unwrap(), 0, rail)
    }));
    let (mut counts, end) = (HashMap::new(), Instant::now() + Duration::from_secs(60));
    while counts.values().sum::<u64>() < u64::from(SENDERS) * FRAMES {
        assert!(Instant::now() < end, "only {counts:?} have arrived");
        for (to, sent, rail) in &mut senders {
            while *sent < FRAMES && rail.send(*to, Header(*sent, 0), &vec![*sent as u8; len], Pace::Now) != Sent::Full {
                *sent += 1;
            }
            rail.poll();
        }
        match receiver.poll() {
            Some(Event::Frame(frame)) => {
                let count = counts.entry(frame.from).or_insert(0);
                assert_eq!(frame.head, Header(*count, 0));
                assert_eq!(frame.body, vec![*count as u8; len]);
                *count += 1;
            }
            Some(Event::Down(_, cause)) => panic!("{cause}"),
            _ => {}
        }
    }
}

#[test]
fn shm_delivers_all_frames() {
    for (job, len) in (0..).zip([8, 4000, 16_000]) {
        flood(job, &[("provider", "shm")], len);
    }
}

#[test]
fn shm_delivers_all_frames_without_multi_receive() {
    flood(3, &[("provider", "shm"), ("multi_receive", "false")], 4000);
}

#[test]
fn tcp_delivers_all_frames() {
    flood(4, &[("provider", "tcp;ofi_rxm"), ("if_include", "lo")], 4000);
}

/// Its frames arrive in pieces, and so end in another order than they began. With TCP that takes a busy machine.
#[test]
fn rxd_delivers_all_frames() {
    flood(5, &[("provider", "udp;ofi_rxd"), ("if_include", "lo")], 4000);
}
