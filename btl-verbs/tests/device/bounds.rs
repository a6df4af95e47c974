//! Queue pairs are bounded, and order holds while peers gain and lose them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Btl, Endpoint, Event, Header, Pace, Sent};

use crate::pair::{Options, Pair, open, process, resources, turn};

/// This host's reliable queue pairs, by the kernel's count.
fn queue_pairs() -> usize {
    resources("qp").iter().filter(|line| line.contains("type RC")).count()
}

/// A rail that talks to several others, and checks the order of each.
struct Talker {
    rail: Box<dyn Btl>,
    /// For each peer, its endpoint and the frames that were sent and received.
    peers: Vec<(Endpoint, u64, u64)>,
}

impl Talker {
    /// One hub, and `count` rails that talk only to it.
    fn star(count: u32, hub: Options<'_>, spoke: Options<'_>) -> (Self, Vec<Self>) {
        let mut hub = Self { rail: open(process(0), hub), peers: Vec::new() };
        let join = |rank| {
            let mut rail = open(process(rank), spoke);
            hub.peers.push((hub.rail.connect(process(rank), rail.address()).unwrap(), 0, 0));
            Self { peers: vec![(rail.connect(process(0), hub.rail.address()).unwrap(), 0, 0)], rail }
        };
        let spokes = (1..=count).map(join).collect();
        (hub, spokes)
    }

    fn send(&mut self, peer: usize, len: usize, pace: Pace) -> bool {
        let (to, sent, _) = &mut self.peers[peer];
        let outcome = self.rail.send(*to, Header(*sent, len as u64), &vec![*sent as u8; len], pace);
        assert_ne!(outcome, Sent::Down);
        *sent += u64::from(outcome != Sent::Full);
        outcome != Sent::Full
    }

    fn poll(&mut self) {
        match self.rail.poll() {
            Some(Event::Frame(frame)) => {
                let (.., received) = self.peers.iter_mut().find(|(from, ..)| *from == frame.from).unwrap();
                assert_eq!(frame.head, Header(*received, frame.body.len() as u64));
                assert!(frame.body.iter().all(|byte| *byte == *received as u8));
                *received += 1;
            }
            Some(Event::Down(_, cause)) => panic!("{cause}"),
            _ => {}
        }
    }
}

/// Both directions between the hub and one spoke are busy for a while, and all others are polled.
fn converse(hub: &mut Talker, spokes: &mut [Talker], busy: usize, frames: u64) {
    let (limit, goal) = (Instant::now() + Duration::from_secs(60), hub.peers[busy].1 + frames);
    while hub.peers[busy].2 < goal || spokes[busy].peers[0].2 < goal {
        assert!(Instant::now() < limit, "a stall at {:?} and {:?}", hub.peers, spokes[busy].peers);
        let len = [8, 0, 5000, 300][hub.peers[busy].1 as usize % 4];
        _ = hub.peers[busy].1 < goal && hub.send(busy, len, Pace::Now);
        _ = spokes[busy].peers[0].1 < goal && spokes[busy].send(0, 40, Pace::MoreMayFollow);
        hub.poll();
        spokes.iter_mut().for_each(Talker::poll);
    }
}

#[test]
fn order_holds_while_peers_take_turns_at_two_queue_pairs() {
    let _turn = turn();
    let quick =
        [("connect_threshold", "4"), ("idle_timeout", "5"), ("receive_buffers", "64"), ("use_eager_rdma", "on")];
    let (mut hub, mut spokes) = Talker::star(4, &[&quick[..], &[("max_connections", "2")]].concat(), &quick);
    // Each end of a connection registers a ring, or on iWARP its buffers.
    let (mut seen, limit) = (HashSet::<_>::from_iter(resources("mr")), Instant::now() + Duration::from_secs(100));
    let goal = seen.len() + 2 * 10;
    for busy in (0..4).cycle() {
        converse(&mut hub, &mut spokes, busy, 200);
        seen.extend(resources("mr"));
        // Each spoke may have one that the hub has just declined or retired.
        assert!(queue_pairs() <= 2 + 4);
        assert!(Instant::now() < limit, "the queue pairs have not changed hands");
        if seen.len() >= goal {
            return;
        }
    }
}

#[test]
fn peers_beyond_the_bound_have_no_queue_pair() {
    let _turn = turn();
    let small = [("receive_buffers", "32"), ("idle_timeout", "1G")];
    let (mut hub, mut spokes) =
        Talker::star(6, &[&small[..], &[("max_connections", "2")]].concat(), &[small[0], ("connect_threshold", "1G")]);
    (0..6).for_each(|busy| converse(&mut hub, &mut spokes, busy, 100));
    assert_eq!(queue_pairs(), 2 * 2);
}

#[test]
fn peers_that_compute_cannot_hold_every_send_buffer() {
    let _turn = turn();
    let small: Options<'_> = &[("receive_buffers", "32"), ("connect_threshold", "1")];
    let (mut hub, mut spokes) = Talker::star(7, &[small, &[("max_connections", "7")]].concat(), small);
    (0..7).for_each(|busy| converse(&mut hub, &mut spokes, busy, 40));
    for away in 1..7 {
        for _ in 0..500 {
            hub.send(away, 9000, Pace::Now);
            hub.poll();
        }
    }
    converse(&mut hub, &mut spokes[..1], 0, 100);
}

#[test]
fn a_burst_of_small_frames_takes_few_packets() {
    let _turn = turn();
    let packets = || std::fs::read_to_string("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts");
    let packets = || packets().ok().and_then(|count| count.trim().parse::<u64>().ok());
    let (mut hub, mut spokes) = Talker::star(1, &[], &[]);
    converse(&mut hub, &mut spokes, 0, 100);
    // The kernel refreshes the counters only this often.
    let settle = || std::thread::sleep(Duration::from_millis(50));
    settle();
    let Some(before) = packets() else { return crate::pair::skip("the counters of Soft-RoCE") };
    assert!((0..100).all(|_| hub.send(0, 8, Pace::MoreMayFollow)));
    let limit = Instant::now() + Duration::from_secs(60);
    while spokes[0].peers[0].2 < 200 {
        assert!(Instant::now() < limit, "a burst that is never flushed must still leave");
        spokes[0].poll();
    }
    settle();
    assert!(packets().unwrap() - before < 40);
}

#[test]
fn an_endpoint_that_was_closed_begins_afresh() {
    let _turn = turn();
    let mut pair = Pair::new([&[("receive_buffers", "32")]; 2]);
    for _ in 0..3 {
        pair.stream(100);
        pair.0[0].rail.close(pair.0[0].to);
        pair.until(30, |[_, far]| far.down.as_ref().is_some_and(|cause| cause.contains("closed")));
        pair.0[1].rail.close(pair.0[1].to);
        pair = Pair::of(pair.0.map(|side| side.rail));
    }
}
