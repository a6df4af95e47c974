//! Paths that lose packets or die, and peers that are merely away.

use std::process::Command;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Header, Pace, Sent, Sleep};
use railmpi_btl_verbs::wire;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::pair::{Options, Pair, Side, resources, skip, turn};

const EAGER: Options<'_> = &[("use_eager_rdma", "on")];

/// A path that is dead after 4 s.
const BRISK: Options<'_> = &[("timeout", "17")];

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
        skip("`rxe-vm --wire`");
        return None;
    }
    let ends = [format!("rail{link}"), format!("peer{link}")];
    let [near, far] = ends.each_ref().map(|end| [options, &[("if_include", end)]].concat());
    Some(Pair::new([&near, &far]))
}

#[test]
fn handshake_and_stream_survive_loss() {
    let _turn = turn();
    let Some(mut pair) = across(0, &[EAGER[0], ("timeout", "13"), ("retry_count", "7"), ("connect_timeout", "60")])
    else {
        return;
    };
    let heavy = Fault::loss(50);
    pair.stream(1);
    drop(heavy);
    let _light = Fault::loss(3);
    pair.stream(1000);
}

#[test]
fn a_silent_path_ends_in_down_even_for_a_side_that_sends_nothing() {
    let _turn = turn();
    let Some(mut pair) = across(0, BRISK) else { return };
    pair.stream(200);
    let _silence = Fault::loss(100);
    assert_eq!(pair.0[0].try_send(), Sent::Done);
    pair.until(30, |sides| sides.iter().all(|side| side.down.is_some()));
    let cause = pair.0[0].down.clone().unwrap();
    assert!(["rxe0:1", "rail0", "rank 1", "cables"].iter().all(|word| cause.contains(word)), "{cause}");
    assert_eq!(pair.0[0].try_send(), Sent::Down);
}

#[test]
fn a_call_over_a_dead_path_ends_in_down() {
    let _turn = turn();
    let Some(mut pair) = across(0, &[("connect_timeout", "1")]) else { return };
    let _silence = Fault::loss(100);
    assert_eq!(pair.0[0].try_send(), Sent::Done);
    pair.until(30, |[caller, _]| caller.down.as_ref().is_some_and(|cause| cause.contains("does not answer")));
}

#[test]
fn a_link_that_goes_down_is_named_as_the_cause() {
    let _turn = turn();
    let Some(mut pair) = across(1, BRISK) else { return };
    pair.stream(200);
    let _cut = Fault::new("ip link set rail1 down", "ip link set rail1 up; sleep 2");
    pair.until(30, |sides| sides.iter().all(|side| side.down.is_some()));
    let cause = pair.0[0].down.clone().unwrap();
    assert!(cause.contains("rail1") && cause.contains("link has gone down"), "{cause}");
}

#[test]
fn a_peer_that_computes_is_not_taken_for_dead() {
    let _turn = turn();
    let impatient: Options<'_> = &[("connect_timeout", "2"), ("timeout", "14"), ("receive_buffers", "32")];
    let mut pair = Pair::new([impatient; 2]);
    // It is away first during the handshake, and then with all its buffers full.
    for _ in 0..2 {
        let (sender, back) = (&mut pair.0[0], Instant::now() + Duration::from_millis(3000));
        while Instant::now() < back {
            assert_ne!(sender.try_send(), Sent::Down, "{:?}", sender.down);
            sender.poll();
        }
        pair.until(30, |[sender, receiver]| receiver.received == sender.sent);
        pair.stream(pair.0[0].sent + 50);
    }
}

#[test]
fn a_rail_with_a_ring_sleeps_with_no_deadline_and_its_next_frame_wakes_it() {
    let _turn = turn();
    let mut pair = Pair::new([EAGER; 2]);
    let rings = |side: &Side, seconds| {
        let doorbell = side.rail.doorbell().unwrap();
        poll(&mut [PollFd::new(&doorbell, PollFlags::IN)], Some(&Timespec { tv_sec: seconds, tv_nsec: 0 })) == Ok(1)
    };
    let before = resources("mr").len();
    for round in 1..=20 {
        pair.stream(round * 100);
        pair.until(30, |[sleeper, _]| sleeper.rail.arm(Instant::now()) == Sleep::Armed && !rings(sleeper, 0));
        assert_eq!(pair.0[1].try_send(), Sent::Done);
        assert!(rings(&pair.0[0], 30));
    }
    assert_eq!(resources("mr").len(), before + 2, "each side has made a ring");
}

#[test]
fn a_dead_host_holds_up_no_other_peer() {
    let _turn = turn();
    let Some(mut pair) = across(0, &[("connect_timeout", "4")]) else { return };
    // These are on the link's subnet, and nobody has them. Each takes the kernel a second to give up on.
    let (address, caller) = (wire::Address::parse(pair.0[1].rail.address()).unwrap(), &mut pair.0[0].rail);
    for host in 100..116 {
        let mut dead = wire::Address { token: host.into(), ..address };
        dead.location.gid[15] = host;
        let to = caller.connect(crate::pair::process(host.into()), bytemuck::bytes_of(&dead)).unwrap();
        assert_eq!(caller.send(to, Header::default(), &[], Pace::Now), Sent::Done);
    }
    pair.stream(100);
}

#[test]
fn a_subnet_with_no_route_is_refused_with_the_remedy() {
    let _turn = turn();
    let Some([Pair([mut near, _]), Pair([_, far])]) = across(0, &[]).zip(across(1, &[])).map(<[Pair; 2]>::from) else {
        return;
    };
    let error = near.rail.connect(crate::pair::process(2), far.rail.address()).unwrap_err().to_string();
    assert!(error.contains("no route to 198.51.100.2") && error.contains("rail0"), "{error}");
    let mut elsewhere = wire::Address::parse(far.rail.address()).unwrap();
    elsewhere.location.gid[12..].copy_from_slice(&[203, 0, 113, 1]);
    let _route = Fault::new("ip route add 203.0.113.0/24 via 192.0.2.9", "ip route del 203.0.113.0/24");
    near.rail.connect(crate::pair::process(2), bytemuck::bytes_of(&elsewhere)).unwrap();
}

#[test]
fn frames_that_were_done_outlive_their_rail() {
    let _turn = turn();
    let mut pair = Pair::new([&[("receive_buffers", "32")]; 2]);
    pair.stream(100);
    let Pair([mut sender, mut receiver]) = pair;
    while sender.try_send() == Sent::Done {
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
