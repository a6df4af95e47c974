//! Paths that lose packets or die, and peers that are merely away.

use std::process::Command;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Sent, Sleep};

use crate::pair::{Options, Pair, Side, turn};

const EAGER: Options<'_> = &[("use_eager_rdma", "on")];

/// A change to one of the guest's links, which is undone on drop.
struct Fault(String);

fn run(line: &str) -> bool {
    Command::new("sh").args(["-c", line]).env("PATH", "/usr/sbin:/usr/bin").status().unwrap().success()
}

impl Fault {
    fn new(cause: &str, undo: &str) -> Self {
        assert!(run(cause), "{cause}");
        Self(undo.into())
    }

    fn loss(percent: u32) -> Self {
        Self::new(&format!("tc qdisc add dev rail0 root netem loss {percent}%"), "tc qdisc del dev rail0 root")
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        run(&self.0);
    }
}

/// Rails at the two ends of one of the guest's links.
fn across(link: u8, options: Options<'_>) -> Option<Pair> {
    if std::env::var("RXE_VM_WIRE").as_deref() != Ok("1") {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs `rxe-vm --wire`");
        eprintln!("SKIPPED: this test needs `rxe-vm --wire`");
        return None;
    }
    let ends = [format!("rail{link}"), format!("peer{link}")];
    let [near, far] = ends.each_ref().map(|end| [options, &[("if_include", end)]].concat());
    Some(Pair::new([&near, &far]))
}

#[test]
fn handshake_and_stream_survive_loss() {
    let _turn = turn();
    let Some(mut pair) = across(0, &[EAGER[0], ("timeout", "13"), ("retry_count", "7")]) else { return };
    let heavy = Fault::loss(50);
    pair.stream(1);
    drop(heavy);
    let _light = Fault::loss(3);
    pair.stream(1000);
}

#[test]
fn a_silent_path_ends_in_down_even_for_a_side_that_sends_nothing() {
    let _turn = turn();
    let Some(mut pair) = across(0, &[]) else { return };
    pair.stream(20);
    let _silence = Fault::loss(100);
    assert_eq!(pair.0[0].offer(), Sent::Done);
    pair.until(10, |sides| sides.iter().all(|side| side.down.is_some()));
    let cause = pair.0[0].down.clone().unwrap();
    assert!(["rxe0:1", "rail0", "rank 1", "cables"].iter().all(|word| cause.contains(word)), "{cause}");
    assert_eq!(pair.0[0].offer(), Sent::Down);
}

#[test]
fn a_call_over_a_dead_path_ends_in_down() {
    let _turn = turn();
    let Some(mut pair) = across(0, &[("connect_timeout", "1")]) else { return };
    let _silence = Fault::loss(100);
    assert_eq!(pair.0[0].offer(), Sent::Held);
    pair.until(10, |[caller, _]| caller.down.as_ref().is_some_and(|cause| cause.contains("does not answer")));
}

#[test]
fn a_link_that_goes_down_is_named_as_the_cause() {
    let _turn = turn();
    let Some(mut pair) = across(1, &[]) else { return };
    pair.stream(20);
    let _cut = Fault::new("ip link set rail1 down", "ip link set rail1 up; sleep 2");
    pair.until(10, |sides| sides.iter().all(|side| side.down.is_some()));
    let cause = pair.0[0].down.clone().unwrap();
    assert!(cause.contains("rail1") && cause.contains("link has gone down"), "{cause}");
}

#[test]
fn a_peer_that_computes_is_not_taken_for_dead() {
    let _turn = turn();
    let impatient: Options<'_> = &[("connect_timeout", "1"), ("timeout", "14"), ("receive_buffers", "32")];
    let mut pair = Pair::new([impatient; 2]);
    // It is away first during the handshake, and then with all its buffers full.
    for _ in 0..2 {
        let (sender, back) = (&mut pair.0[0], Instant::now() + Duration::from_millis(2500));
        while Instant::now() < back {
            assert_ne!(sender.offer(), Sent::Down, "{:?}", sender.down);
            sender.poll();
        }
        pair.until(30, |[sender, receiver]| receiver.received == sender.sent);
    }
}

#[test]
fn only_a_busy_peer_is_given_a_ring() {
    let _turn = turn();
    let mut pair = Pair::new([EAGER, &[("use_eager_rdma", "off")]]);
    let naps = |side: &mut Side| loop {
        match side.rail.arm(Instant::now()) {
            Sleep::Busy => side.poll(),
            sleep => break sleep != Sleep::Armed,
        }
    };
    pair.stream(5);
    assert_eq!(pair.0.each_mut().map(naps), [false, false]);
    pair.stream(2000);
    assert_eq!(pair.0.each_mut().map(naps), [true, false]);
}

#[test]
fn frames_that_were_done_outlive_their_rail() {
    let _turn = turn();
    let mut pair = Pair::new([&[("receive_buffers", "32")]; 2]);
    pair.stream(1);
    let Pair([mut sender, mut receiver]) = pair;
    while sender.offer() == Sent::Done {
        sender.poll();
    }
    let (sent, limit) = (sender.sent, Instant::now() + Duration::from_secs(30));
    let leaving = std::thread::spawn(move || drop(sender));
    while receiver.received < sent {
        assert!(Instant::now() < limit, "{} of {sent} frames have come", receiver.received);
        receiver.poll();
    }
    leaving.join().unwrap();
}
