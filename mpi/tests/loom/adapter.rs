//! A verbs ring. A thread stands for the writer's adapter, which does the reader's write before the reader's read.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::announcement::announce;
use crate::sync::{AtomicU32, fence};
use crate::{explore, spawn};

#[test]
fn a_reader_that_goes_to_sleep_is_sent_a_frame_or_knows_of_all_in_its_ring() {
    explore(4, || {
        let words = Arc::new((AtomicU32::new(0), AtomicU32::new(0), std::sync::OnceLock::new()));
        let theirs = Arc::clone(&words);
        let adapter = spawn(move || {
            let (count, flag, known) = &*theirs;
            flag.store(1, Relaxed);
            fence(SeqCst);
            known.set(count.load(Relaxed)).unwrap();
        });
        let (count, flag, known) = &*words;
        let take_ring = [1, 2].map(|frames| announce(count, frames, flag));
        adapter.join().unwrap();
        assert!(take_ring.contains(&false) || known.get() == Some(&2));
    });
}
