//! The words of a segment besides its rings: who sends to its owner, who has which ring, and who wants to be woken.
//!
//! Whoever sets a flag and then looks for frames or room has a fence in between. Whoever publishes those and then reads
//! the flag has a light one only. The first makes up for that with a second look, when any store has long arrived.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::ring::Lone;
use crate::sync::{AtomicU32, AtomicU64, light_fence};

/// Ring 0 is open to all senders; each of the others is taken by one.
pub const RINGS: usize = 17;

/// A sender's address.
pub type Words = [u64; 7];

/// What the owner knows of one sender. The sender writes it before its first frame.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Seat {
    taken: AtomicU32,
    wants_room: AtomicU32,
    /// Its last [`Claim`](crate::ring::Claim) on the shared ring.
    pub intent: AtomicU64,
    address: [AtomicU64; size_of::<Words>() / 8],
}

impl Seat {
    /// It may be read after a frame of that sender, or after [`Seat::take_wish`].
    pub fn address(&self) -> Words {
        self.address.each_ref().map(|word| word.load(Relaxed))
    }

    pub fn vacate(&self) {
        self.wants_room.store(0, Relaxed);
        self.intent.store(0, Relaxed);
        self.taken.store(0, Release);
    }

    /// Whether its sender has asked for room since this was last called. It may not have got any frame through yet.
    pub fn take_wish(&self) -> bool {
        self.wants_room.swap(0, Acquire) != 0
    }
}

/// All zeros is its initial state. `S` is an array of seats.
#[derive(Default)]
#[repr(C)]
pub struct Lobby<S> {
    /// Set by the owner before it sleeps, and cleared by whoever rings its doorbell. Senders read it after every frame.
    asleep: Lone<AtomicU32>,
    /// Whether any seat's `wants_room` may be set.
    room_wanted: Lone<AtomicU32>,
    /// One bit for each ring that a sender has taken.
    rings_taken: AtomicU32,
    /// Whether a sender has found none left.
    rings_wanted: AtomicU32,
    seats_used: AtomicU32,
    seats: S,
}

impl<S: AsRef<[Seat]>> Lobby<S> {
    /// Asks senders to ring, and says whether that is news to them.
    pub fn fall_asleep(&self) -> bool {
        self.asleep.0.swap(1, Relaxed) == 0
    }

    pub fn wake_up(&self) {
        // Senders keep this line in their caches.
        if self.asleep.0.load(Relaxed) != 0 {
            self.asleep.0.store(0, Relaxed);
        }
    }

    /// For one who has just published a frame or room.
    #[inline(always)]
    pub fn is_asleep(&self) -> bool {
        light_fence();
        self.asleep.0.load(Relaxed) != 0
    }

    /// Whether the caller is the one to ring.
    pub fn claim_doorbell(&self) -> bool {
        self.asleep.0.swap(0, Relaxed) != 0
    }

    /// Asks the owner to ring once it has made room, and says whether that is news to it.
    pub fn ask_for_room(&self, seat: u16) -> bool {
        let is_news = self.seat(seat).wants_room.swap(1, Release) == 0;
        // A plain store would hide an earlier sender's wish from the owner, who reads only the last.
        self.room_wanted.0.swap(1, Release);
        is_news
    }

    /// For an owner that has just made room.
    #[inline(always)]
    pub fn is_room_wanted(&self) -> bool {
        light_fence();
        self.room_wanted.0.load(Relaxed) != 0
    }

    /// The seats to ask for their wishes. Who asks for room after this is heard the next time.
    pub fn hear_wishes(&self) -> std::ops::Range<u16> {
        self.room_wanted.0.swap(0, Acquire);
        self.seats_in_use()
    }

    /// Some of them may be vacant again.
    pub fn seats_in_use(&self) -> std::ops::Range<u16> {
        0..(self.seats_used.load(Acquire) as usize).min(self.seats.as_ref().len()) as u16
    }

    pub fn seat(&self, index: u16) -> &Seat {
        let seats = self.seats.as_ref();
        &seats[usize::from(index) % seats.len()]
    }

    /// Takes a seat, if one is left.
    pub fn take_seat(&self, sender: Words) -> Option<u16> {
        let take = |seat: &Seat| seat.taken.load(Relaxed) == 0 && seat.taken.swap(1, Acquire) == 0;
        let index = self.seats.as_ref().iter().position(take)? as u16;
        for (shared, word) in self.seat(index).address.iter().zip(sender) {
            shared.store(word, Relaxed);
        }
        self.seats_used.fetch_max(u32::from(index) + 1, AcqRel);
        Some(index)
    }

    /// Takes a ring for one sender, if one is left.
    pub fn take_ring(&self) -> Option<usize> {
        let first_free = |taken: u32| Some((taken | 1).trailing_ones() as usize).filter(|&index| index < RINGS);
        let before = self.rings_taken.fetch_update(Acquire, Relaxed, |taken| Some(taken | 1 << first_free(taken)?));
        if before.is_err() && self.rings_wanted.load(Relaxed) == 0 {
            self.rings_wanted.store(1, Relaxed);
        }
        first_free(before.ok()?)
    }

    /// Whether a sender has wanted a ring in vain since this was last asked.
    pub fn take_demand_for_rings(&self) -> bool {
        self.rings_wanted.load(Relaxed) != 0 && self.rings_wanted.swap(0, Relaxed) != 0
    }

    /// Frees an empty ring for another sender.
    pub fn return_ring(&self, index: usize) {
        self.rings_taken.fetch_and(!(1 << index), Release);
    }
}
