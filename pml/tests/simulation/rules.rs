//! Single promises of the engine, each on the smallest cluster that shows it.

use std::time::{Duration, Instant};

use railmpi_btl_api::Features;
use railmpi_btl_api::testkit::fabric::Config;
use railmpi_pml::{ANY, ContextId, Envelope, Mode, Outcome, PeerId, Selector, Started};

use crate::cluster::{Cluster, PROTOCOLS};
use crate::memory::{Memory, payload};

#[test]
fn probe_never_sees_a_message_owed_to_a_posted_receive() {
    for (seed, len) in (0..60).zip([0, 100, 20_000].into_iter().cycle()) {
        let mut cluster = Cluster::new(seed, 2, 2, Config { queue_depth: 1, ..Config::default() }, &[]);
        let mut buffers: Vec<_> = (0..5).map(|_| (Memory::blank(len, 1), Memory::blank(len, 1))).collect();
        let receives: Vec<_> = buffers.iter_mut().map(|(_, into)| cluster.recv(7, into)).collect();
        buffers.iter_mut().for_each(|(data, _)| _ = cluster.send(7, data, Mode::NONBLOCKING));
        cluster.until(|cluster| {
            let receiver = &mut cluster.ranks[1];
            assert_eq!(receiver.engine.probe(receiver.contexts[0], Selector { source: ANY, tag: ANY }), None);
            receives.iter().all(|id| receiver.engine.peek(*id).is_some())
        });
    }
}

#[test]
fn a_truncated_receive_writes_nothing_past_its_buffer() {
    for protocol in PROTOCOLS {
        let mut cluster = Cluster::new(1, 2, 1, Config::default(), &[("pml_rendezvous_protocol", protocol)]);
        for (len, room) in [(1, 0), (40, 39), (100, 41), (500, 0), (500, 499), (5000, 1), (5000, 4097)] {
            for stride in [1, 2] {
                let (mut data, mut into) = (Memory::holding(&payload(1, len), 1), Memory::blank(room, stride));
                let (send, receive) = (cluster.send(0, &mut data, Mode::BLOCKING), cluster.recv(0, &mut into));
                let report = cluster.wait(1, receive);
                assert_eq!((report.outcome, report.len), (Outcome::Truncated, room));
                assert!(send.is_none_or(|send| cluster.wait(0, send).outcome == Outcome::Done));
                cluster.assert_nothing_is_left();
                assert!(into.holds(&payload(1, room)), "{protocol}: {len} bytes into {room}");
            }
        }
    }
}

#[test]
fn payloads_go_ahead_while_receives_are_ready_and_are_asked_for_again_when_not() {
    const LEN: usize = 3000;
    let mut cluster = Cluster::new(1, 2, 1, Config::default(), &[("pml_rendezvous_protocol", "copy")]);
    let copied = |cluster: &Cluster| cluster.ranks[0].engine.rail_use().map(|lane| lane.traffic.copied.bytes).sum();
    // Each case is the room of a receive that is posted in time, and how many times the payload then travels.
    let ready = [(Some(LEN), 1); 6];
    let cases = [&ready[..], &[(None, 2), (None, 1)], &ready, &[(Some(LEN - 1), 2)], &ready].concat();
    for (serial, (room, journeys)) in (0..).zip(cases) {
        let fits = room.unwrap_or(LEN);
        let (before, mut data, mut into): (u64, _, _) =
            (copied(&cluster), Memory::holding(&payload(serial, LEN), 1), Memory::blank(fits, 1));
        let posted = room.map(|_| cluster.recv(0, &mut into));
        let send = cluster.send(0, &mut data, Mode::BLOCKING).unwrap();
        let receive = posted.unwrap_or_else(|| {
            cluster.until(|cluster| cluster.is_quiet());
            assert!(cluster.ranks[0].engine.peek(send).is_none());
            cluster.recv(0, &mut into)
        });
        assert_eq!((cluster.wait(1, receive).len, cluster.wait(0, send).outcome), (fits, Outcome::Done));
        cluster.assert_nothing_is_left();
        assert!(into.holds(&payload(serial, fits)));
        assert_eq!(copied(&cluster) - before, ((journeys - 1) * LEN + fits) as u64, "message {serial}");
    }
}

/// Sends one message, and returns the bytes that were put on each of three rails for it.
fn bytes_put(cluster: &mut Cluster, len: usize) -> Vec<u64> {
    let totals = |cluster: &Cluster| -> Vec<_> {
        cluster.ranks[0].engine.rail_use().map(|lane| lane.traffic.put.bytes).chain([0; 3]).take(3).collect()
    };
    let (before, mut data, mut into) = (totals(cluster), Memory::holding(&payload(2, len), 1), Memory::blank(len, 1));
    let (send, receive) = (cluster.send(0, &mut data, Mode::BLOCKING), cluster.recv(0, &mut into));
    cluster.wait(1, receive);
    cluster.wait(0, send.unwrap());
    assert!(into.holds(&payload(2, len)));
    totals(cluster).iter().zip(before).map(|(after, before)| after - before).collect()
}

#[test]
fn striping_loads_all_rails_and_rotates_the_first() {
    let mut cluster = Cluster::new(1, 2, 3, Config::default(), &[]);
    let shares = bytes_put(&mut cluster, 300_000);
    assert!(shares.iter().all(|share| (60_000..140_000).contains(share)), "{shares:?}");
    let mut rails: Vec<_> = (0..3).map(|_| bytes_put(&mut cluster, 400).iter().position(|put| *put == 400)).collect();
    rails.sort();
    assert_eq!(rails, [Some(0), Some(1), Some(2)]);
    cluster.assert_nothing_is_left();
}

#[test]
fn the_loss_of_the_last_rail_names_both_ends() {
    let mut cluster = Cluster::new(1, 2, 2, Config::default(), &[]);
    cluster.fabric.kill(0);
    assert_eq!(bytes_put(&mut cluster, 5000)[..2], [0, 5000]);
    cluster.assert_nothing_is_left();
    cluster.fabric.kill(1);
    cluster.until(|cluster| cluster.ranks[0].engine.failure().is_some());
    let failure = cluster.ranks[0].engine.failure().unwrap().to_string();
    assert!(failure.starts_with("rank 0 on sim has lost rank 1 on sim (sim rail sim1)"), "{failure}");
}

#[test]
fn an_echo_shows_that_all_before_its_marker_has_arrived() {
    for seed in 0..100 {
        let mut cluster = Cluster::new(seed, 2, 1 + seed as usize % 2, Config::default(), &[]);
        let mut messages: Vec<_> = (0..20).map(|number| Memory::blank(number * 20, 1)).collect();
        messages.iter_mut().for_each(|data| _ = cluster.send(0, data, Mode::NONBLOCKING));
        cluster.ranks[0].engine.send_markers(|_| true);
        cluster.until(|cluster| !cluster.ranks[0].engine.awaits_echoes());
        assert_eq!((cluster.ranks[1].engine.counters().unexpected, cluster.fabric.in_flight()), (20, 0));
    }
}

#[test]
fn a_flood_stays_within_the_budget() {
    const BUDGET: usize = 16 << 10;
    let config = Config { features: Features::empty(), ..Config::default() };
    let mut cluster = Cluster::new(1, 2, 1, config, &[("pml_eager_budget", &BUDGET.to_string())]);
    let mut flood: Vec<_> = (0..2000).map(|number| Memory::holding(&payload(number, 128), 1)).collect();
    let sends: Vec<_> = flood.iter_mut().filter_map(|data| cluster.send(0, data, Mode::NONBLOCKING)).collect();
    cluster.until(|cluster| cluster.ranks[1].engine.counters().unexpected == 2000);
    // Beyond the budget comes only what the sender had credit for.
    let buffered = cluster.ranks[1].engine.counters().buffered_bytes;
    assert!((BUDGET / 2..=BUDGET + BUDGET / 4).contains(&buffered), "{buffered} bytes are buffered");
    for number in 0..2000 {
        let mut into = Memory::blank(128, 1);
        let receive = cluster.recv(0, &mut into);
        cluster.wait(1, receive);
        assert!(into.holds(&payload(number, 128)));
    }
    sends.into_iter().for_each(|send| _ = cluster.wait(0, send));
    cluster.assert_nothing_is_left();
}

#[test]
fn a_receive_finishes_while_the_nonblocking_sender_is_away() {
    let features = Features::PUT | Features::GET | Features::CPU_COPY;
    // What a rail holds back is for the progress thread of its sender.
    let config = Config { features, max_transfer: 1000, full_chance: 0.0, held_chance: 0.0, ..Config::default() };
    let (mut cluster, mut clock) = (Cluster::new(1, 2, 1, config, &[]), Instant::now());
    // So many that the contest tries every protocol.
    for serial in 0..2000 {
        let len = if serial % 5 == 0 { 1010 } else { 900 };
        let (mut data, mut into) = (Memory::holding(&payload(serial, len), 1), Memory::blank(len, 1));
        let (send, receive) = (cluster.send(0, &mut data, Mode::NONBLOCKING), cluster.recv(0, &mut into));
        // The first message makes the connection, and later senders leave at any point.
        (0..if serial == 0 { 1000 } else { serial % 7 }).for_each(|_| cluster.step());
        let receiver = &mut cluster.ranks[1].engine;
        let finishes = (0..10_000).any(|_| {
            clock += Duration::from_micros(1);
            _ = receiver.step() || receiver.take_over(|| clock);
            receiver.collect(receive).is_some()
        });
        assert!(finishes && into.holds(&payload(serial, len)), "message {serial}");
        cluster.wait(0, send.unwrap());
        cluster.until(|cluster| cluster.is_quiet());
    }
    cluster.assert_nothing_is_left();
}

#[test]
fn eager_credit_follows_the_senders_that_are_busy_now() {
    // Each of the 32 ranks begins with 64 bytes, and the reserve is enough for two busy ones.
    let params = [("pml_eager_budget", "16K"), ("pml_eager_allowance", "1K")];
    let mut cluster = Cluster::new(1, 32, 1, Config::default(), &params);
    for source in (1..32).chain(1..4) {
        let mut exchange = || {
            let (mut data, mut into) = (Memory::holding(&payload(source, 100), 1), Memory::blank(100, 1));
            let (sender, label) = (&mut cluster.ranks[source], Selector { source: source as i32, tag: 0 });
            let envelope = Envelope { context: ContextId(0), source: label.source, tag: 0 };
            let started = sender.engine.send(sender.contexts[0], PeerId(0), envelope, data.buffer(), Mode::BLOCKING);
            let receiver = &mut cluster.ranks[0];
            let receive = receiver.engine.recv(receiver.contexts[0], label, || into.buffer());
            cluster.wait(0, receive);
            if let Ok(Started::Pending(send)) = started {
                cluster.wait(source, send);
            }
            cluster.until(|cluster| cluster.is_quiet());
            assert!(into.holds(&payload(source, 100)));
            cluster.ranks[source].engine.rail_use().map(|lane| lane.traffic.eager.count).sum::<u64>()
        };
        let eager: Vec<u64> = (0..25).map(|_| exchange()).collect();
        assert_eq!(eager[24] - eager[4], 20, "rank {source} sent eagerly only {eager:?}");
    }
}
