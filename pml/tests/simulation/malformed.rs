//! Frames that are damaged on their way. They may fail their sender, but never the engine or its memory.

use railmpi_btl_api::testkit::fabric::Config;
use railmpi_btl_api::{Features, Header};
use railmpi_pml::{Caller, ContextId, Envelope, Mode, Outcome, PeerId};

use crate::cluster::{Cluster, PROTOCOLS, each_seed};
use crate::memory::Memory;

#[test]
fn a_malformed_frame_fails_its_peer_and_says_why() {
    type Damage = fn(&mut Header, &mut Vec<u8>);
    let cases: [(usize, Damage, &str); 4] = [
        (1, |head, _| head.0 |= 0xff, "an unknown kind"),
        (1, |_, body| body.truncate(5), "the wrong length"),
        (1, |head, _| head.0 |= u64::from(head.0 as u8 != 2) << 50, "outside the receive buffer"),
        (0, |_, body| body[16..24].fill(0xff), "outside the message"),
    ];
    for (victim, damage, reason) in cases {
        let mut cluster = Cluster::new(1, 2, 1, Config { features: Features::empty(), ..Config::default() }, &[]);
        cluster.ranks[victim].controls.lock().unwrap().watcher = Some(Box::new(damage));
        let (mut data, mut into) = (Memory::blank(5000, 1), Memory::blank(5000, 1));
        let (send, _) = (cluster.send(0, &mut data, Mode::BLOCKING), cluster.recv(0, &mut into));
        assert_eq!(cluster.wait(0, send.unwrap()).outcome, Outcome::Failed);
        let failure = cluster.ranks[victim].engine.failure().unwrap().to_string();
        assert!(failure.contains(reason) && failure.contains(&format!("lost rank {}", 1 - victim)), "{failure}");
    }
}

fn damage(rng: &mut fastrand::Rng, head: &mut Header, body: &mut Vec<u8>) {
    let len = body.len();
    match rng.u8(..40) {
        0 => head.0 = head.0 & !0xff | rng.u64(..27),
        1 => head.0 ^= 1 << rng.u32(8..64),
        2 => head.0 ^= 1 << rng.u32(8..20),
        3 => head.1 ^= 1 << rng.u32(..3),
        4 => body.resize(rng.usize(..256), 0),
        5 if len > 0 => body[rng.usize(..len)] ^= 1 << rng.u32(..8),
        _ => {}
    }
}

#[test]
fn damaged_frames_never_panic_or_write_out_of_bounds() {
    each_seed(|seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let params =
            [("pml_rendezvous_protocol", PROTOCOLS[rng.usize(..PROTOCOLS.len())]), ("pml_eager_allowance", "100")];
        let features = if rng.bool() { Features::PUT | Features::GET } else { Features::empty() };
        let mut cluster = Cluster::new(seed, 2, rng.usize(1..3), Config { features, ..Config::default() }, &params);
        for rank in &cluster.ranks {
            let (mut controls, mut rng) = (rank.controls.lock().unwrap(), rng.fork());
            // The fabric would panic at a bad address or key, where hardware reports an error.
            controls.refuse_transfers = true;
            controls.watcher = Some(Box::new(move |head, body| damage(&mut rng, head, body)));
        }
        let mut buffers = Vec::new();
        for _ in 0..40 {
            let mut memory = Memory::blank(rng.usize(..2000) >> rng.u32(..6), rng.usize(1..3));
            if rng.bool() {
                let (mode, sender) = (Mode { synchronous: rng.bool(), caller: Caller::Waits }, &mut cluster.ranks[0]);
                let envelope = Envelope { context: ContextId(0), source: 0, tag: 0 };
                // Once the peer has failed, a send may be refused.
                _ = sender.engine.send(sender.contexts[0], PeerId(1), envelope, memory.buffer(), mode);
            } else {
                cluster.recv(0, &mut memory);
            }
            buffers.push(memory);
            (0..rng.usize(..30)).for_each(|_| cluster.step());
        }
        assert!(buffers.iter().all(Memory::is_intact));
    });
}
