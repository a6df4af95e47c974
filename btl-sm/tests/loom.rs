//! Every interleaving of the ring's producers and consumer, on the ring's own source.

#[allow(dead_code, reason = "the tests use part of the ring")]
#[path = "../src/ring/mod.rs"]
mod ring;

mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64};
}

use std::ptr::NonNull;

use loom::thread;
use ring::{Consumer, Content, Cursors, Label, Lone, Producer, Producers, Ring, Slot};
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
