//! An area of the collectives: using a slot again, and freeing the pages of all.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{AtomicU32, AtomicU64, yield_now};
use crate::{Payload, explore, flags, gate, spawn};

fn on_two_ranks<T: Default + Send + Sync + 'static>(run: fn(&T, usize)) -> Arc<T> {
    let shared = Arc::new(T::default());
    let theirs = Arc::clone(&shared);
    let other = spawn(move || run(&theirs, 1));
    run(&shared, 0);
    other.join().unwrap();
    shared
}

#[derive(Default)]
struct Rounds {
    /// Two for each rank, so that the third round has the slots of the first.
    posts: [[(flags::Header, Payload); 2]; 2],
    sleepers: AtomicU32,
}

#[test]
fn a_slot_is_free_once_all_have_posted_the_round_after_its_last_use() {
    explore(2, || {
        on_two_ranks(|area: &Rounds, me| {
            for round in 1..=3 {
                let [(mine, outbox), (theirs, inbox)] = [me, 1 - me].map(|rank| &area.posts[rank][round as usize % 2]);
                outbox.0.set(10 * round);
                flags::post(mine, round, 100 * round, &area.sleepers);
                while !flags::has_posted(theirs, round) {
                    yield_now();
                }
                assert_eq!((inbox.0.get(), theirs[1].load(Relaxed)), (10 * round, 100 * round));
            }
        });
    });
}

#[derive(Default)]
struct Residence {
    gate: AtomicU32,
    notes: [AtomicU64; 2],
    slots: [Payload; 2],
}

impl Residence {
    fn use_and_retire(&self, me: usize) {
        self.slots[me].0.set(1);
        let free = |for_all| self.slots.iter().filter(|_| for_all).for_each(|slot| slot.0.set(0));
        gate::retire(&self.gate, (&self.notes[me], 1), self.notes.iter(), free);
    }
}

#[test]
fn the_last_rank_to_retire_frees_the_pages() {
    explore(3, || {
        let area = on_two_ranks(Residence::use_and_retire);
        assert!(area.slots.iter().all(|slot| slot.0.get() == 0));
    });
}

#[test]
fn no_page_is_freed_under_a_rank_that_has_come_back() {
    explore(3, || {
        let area = on_two_ranks(|area: &Residence, me| {
            area.use_and_retire(me);
            if me == 0 {
                gate::come_back(&area.gate, &area.notes[me]);
                area.slots[me].0.set(2);
            }
        });
        assert_eq!(area.slots[0].0.get(), 2);
    });
}
