//! Every interleaving of a segment's owner and its senders, on the source of the ring and the lobby.

#[allow(dead_code, reason = "the tests use part of the lobby")]
#[path = "../src/lobby.rs"]
mod lobby;
#[allow(dead_code, reason = "the tests use part of the ring")]
#[path = "../src/ring/mod.rs"]
mod ring;

mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64};

    /// With the second look it promises what a full fence does.
    pub fn light_fence() {
        loom::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }
}

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use lobby::{Lobby, Seat};
use loom::sync::atomic::fence;
use loom::thread;
use ring::{Claim, Consumer, Content, Cursors, Label, Lone, Producer, Producers, Ring, Slot};
use sync::{AtomicU32, AtomicU64, UnsafeCell};

/// Explores `scenario` on a ring of two slots, so that frames wrap around and meet a full ring.
fn explore(scenario: fn(Ring)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.max_duration = Some(std::time::Duration::from_secs(60));
    model.check(move || {
        let cursors = Cursors { claimed: Lone(AtomicU64::new(0)), released: Lone(AtomicU64::new(0)) };
        let empty = Content { label: Label::default(), body: [0; ring::INLINE] };
        let slots = [(); 2].map(|()| Slot { stamp: AtomicU32::new(0), content: UnsafeCell::new(empty) });
        let mut data = [0u8; 256];
        // SAFETY: every scenario joins its threads before the parts go.
        scenario(unsafe { Ring::new(&cursors, &slots, NonNull::from(&mut data[..])) });
    });
}

/// Sends one frame of each length, numbered, and filled with its length.
fn produce(ring: Ring, producers: Producers, sender: u16, lens: &'static [u16]) -> thread::JoinHandle<()> {
    let mut producer = Producer::new(ring, producers);
    thread::spawn(move || {
        for (number, &len) in lens.iter().enumerate() {
            // SAFETY: the ring gives room for `len` bytes.
            let fill = |room: *mut u8| unsafe { room.write_bytes(len as u8, len.into()) };
            while !producer.push(Label { len, sender, head: [number as u64, 0] }, fill) {
                thread::yield_now();
            }
        }
    })
}

fn consume(ring: Ring, frames: usize) {
    let (mut consumer, mut next) = (Consumer::new(ring), [0; 2]);
    while next.iter().sum::<u64>() < frames as u64 {
        let Some(label) = consumer.peek() else {
            thread::yield_now();
            continue;
        };
        // SAFETY: the body is read before the release.
        assert_eq!(unsafe { &*consumer.take(label) }, vec![label.len as u8; label.len.into()]);
        assert_eq!({ label.head }[0], next[usize::from(label.sender)]);
        next[usize::from(label.sender)] += 1;
        consumer.release();
    }
}

#[test]
fn one_producer_keeps_order_and_bytes_across_laps() {
    explore(|ring| {
        let producer = produce(ring, Producers::One, 0, &[8, 100, 50, 120]);
        consume(ring, 4);
        producer.join().unwrap();
    });
}

#[test]
fn two_producers_never_share_a_slot_or_a_run() {
    explore(|ring| {
        let producers = [produce(ring, Producers::Many, 0, &[100]), produce(ring, Producers::Many, 1, &[50])];
        consume(ring, 2);
        producers.into_iter().for_each(|producer| producer.join().unwrap());
    });
}

fn lobby() -> Arc<Lobby<[Seat; 2]>> {
    Arc::default()
}

#[test]
fn the_next_holder_of_a_ring_continues_where_the_last_has_stopped() {
    explore(|ring| {
        let lobby = lobby();
        assert_eq!(lobby.take_ring(), Some(1));
        let (theirs, mut first) = (Arc::clone(&lobby), Producer::new(ring, Producers::One));
        let mut consumer = Consumer::new(ring);
        assert!(first.push_short(Label::default(), &[]));
        let next = thread::spawn(move || {
            let label = Label { sender: 1, ..Label::default() };
            theirs.take_ring() == Some(1) && Producer::new(ring, Producers::One).push_short(label, &[])
        });
        consumer.take(consumer.peek().unwrap());
        consumer.release();
        lobby.return_ring(1);
        let has_sent = next.join().unwrap();
        assert_eq!(Consumer::new(ring).peek().map(|label| label.sender), has_sent.then_some(1));
    });
}

#[test]
fn an_owner_that_falls_asleep_sees_a_frame_or_is_rung_for_it() {
    explore(|ring| {
        let lobby = lobby();
        let (theirs, mut producer) = (Arc::clone(&lobby), Producer::new(ring, Producers::Many));
        let sender = thread::spawn(move || {
            let seat = theirs.take_seat([7; 7]).unwrap();
            assert!(producer.push(Label { sender: seat, ..Label::default() }, |_| {}));
            theirs.is_asleep() && theirs.claim_doorbell()
        });
        lobby.fall_asleep();
        fence(SeqCst);
        let seen = Consumer::new(ring).peek().inspect(|label| assert_eq!(lobby.seat(label.sender).address(), [7; 7]));
        assert!(sender.join().unwrap() || seen.is_some());
    });
}

/// Neither sender has got a frame through, so the owner learns who they are by their wishes alone.
#[test]
fn senders_that_find_a_ring_full_see_room_or_are_woken_at_their_own_address() {
    explore(|ring| {
        let (lobby, mut consumer) = (lobby(), Consumer::new(ring));
        let mut earlier = Producer::new(ring, Producers::Many);
        while earlier.push(Label::default(), |_| {}) {}
        let senders = [1, 2].map(|address| {
            let (lobby, producer) = (Arc::clone(&lobby), Producer::new(ring, Producers::Many));
            let sees_room = thread::spawn(move || {
                lobby.ask_for_room(lobby.take_seat([address; 7]).unwrap());
                fence(SeqCst);
                producer.has_room(0)
            });
            ([address; 7], sees_room)
        });
        consumer.take(consumer.peek().unwrap());
        consumer.release();
        let seats = if lobby.is_room_wanted() { lobby.hear_wishes() } else { 0..0 };
        let wishing = seats.map(|seat| lobby.seat(seat)).filter(|seat| seat.take_wish());
        let woken: Vec<_> = wishing.map(Seat::address).collect();
        assert!(woken.iter().all(|address| senders.iter().any(|sender| sender.0 == *address)), "{woken:?}");
        for (address, sees_room) in senders {
            assert!(sees_room.join().unwrap() || woken.contains(&address));
        }
    });
}

/// The dead sender has noted its claim, and has lost the slot. These are the reads by which a burial decides.
#[test]
fn a_slot_that_a_living_sender_has_won_never_passes_for_that_of_a_dead_one() {
    explore(|ring| {
        let (consumer, intent) = (Consumer::new(ring), Arc::new(AtomicU64::new(0)));
        let dead = Claim::noted_in(&AtomicU64::new(1 << 63)).unwrap();
        let theirs = Arc::clone(&intent);
        let living = thread::spawn(move || {
            // SAFETY: the word is dropped after the producer.
            let mut producer = unsafe { Producer::new(ring, Producers::Many).noting_claims_in(&theirs) };
            (0..2).for_each(|_| assert!(producer.push(Label::default(), |_| {})));
        });
        let has_no_rival = || Claim::noted_in(&intent).is_none_or(|its| its.slot != dead.slot);
        assert!(!(consumer.awaits(dead) && has_no_rival() && consumer.awaits(dead)));
        living.join().unwrap();
    });
}
