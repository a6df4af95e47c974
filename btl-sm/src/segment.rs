//! The layout of the one fixed segment that each process owns. All zeros is its initial state.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use railmpi_btl_api::Error;
use railmpi_btl_api::host::{SharedMemory, processor};
use rustix::mm::{Advice, madvise};

use crate::address::Address;
use crate::ring::{Cursors, Lone, Ring, Slot};

pub const MAX_FRAME: usize = 32 << 10;
/// Ring 0 is open to all senders; each of the others is taken by one.
pub const RINGS: usize = 17;
pub const MAX_SENDERS: usize = 4096;
const SLOTS: usize = 512;
const DATA: usize = 256 << 10;
/// A data area that outgrows the owner's cache, so that a line has left it by the time that it is written again.
const LONG_DATA: usize = 2 << 20;
/// The rings that may have such an area, behind the layout. More senders push each other's lines out anyway.
const LONG_RINGS: Range<usize> = 1..3;
const LONG_SEGMENT: usize = size_of::<Contents>() + (LONG_RINGS.end - LONG_RINGS.start) * LONG_DATA;

// The length in a label, whatever a peer puts there, stays within the data area.
const _: () = assert!(size_of::<Slot>() == 64 && u16::MAX as usize <= DATA / 2 && MAX_FRAME < u16::MAX as usize);

/// What senders read after every frame. It changes only when the owner goes to sleep.
#[repr(C)]
pub struct Presence {
    /// Set by the owner before it sleeps, and cleared by whoever rings its doorbell.
    pub asleep: AtomicU32,
}

/// What the owner knows of one sender. The sender writes it before its first frame.
#[repr(C, align(128))]
pub struct Seat {
    taken: AtomicU32,
    pub wants_room: AtomicU32,
    address: [AtomicU64; Address::WORDS],
}

impl Seat {
    pub fn address(&self) -> Address {
        bytemuck::cast(self.address.each_ref().map(|word| word.load(Relaxed)))
    }

    pub fn vacate(&self) {
        self.wants_room.store(0, Relaxed);
        self.taken.store(0, Release);
    }
}

#[repr(C, align(4096))]
struct RingMemory {
    slots: [Slot; SLOTS],
    data: UnsafeCell<[u8; DATA]>,
}

#[repr(C)]
pub struct Contents {
    pub presence: Lone<Presence>,
    /// Whether any seat's `wants_room` may be set.
    pub room_wanted: Lone<AtomicU32>,
    /// One bit for each ring that a sender has taken.
    rings_taken: AtomicU32,
    /// Whether a sender has found none left.
    rings_wanted: AtomicU32,
    seats_used: AtomicU32,
    cursors: [Cursors; RINGS],
    seats: [Seat; MAX_SENDERS],
    rings: [RingMemory; RINGS],
}

/// A mapping of this process's segment, or of a peer's.
pub struct Segment(SharedMemory);

impl std::ops::Deref for Segment {
    type Target = Contents;

    #[inline(always)]
    fn deref(&self) -> &Contents {
        // SAFETY: the mapping is large enough and page-aligned, every bit pattern is a valid `Contents`, and all of it
        // is atomics and cells.
        unsafe { &*self.0.base().cast() }
    }
}

impl Segment {
    pub fn create() -> Result<Self, Error> {
        SharedMemory::create(if processor::invalidates_slowly() { LONG_SEGMENT } else { size_of::<Contents>() })
            .map(Self)
    }

    pub fn of_peer(memory: SharedMemory) -> Result<Self, Error> {
        if [size_of::<Contents>(), LONG_SEGMENT].contains(&memory.size()) {
            Ok(Self(memory))
        } else {
            Err(Error::new("the peer's shared memory is laid out by another version of railmpi"))
        }
    }

    pub fn memory(&self) -> &SharedMemory {
        &self.0
    }

    /// # Safety
    /// The ring must not be used after the segment is dropped.
    pub unsafe fn ring(&self, index: usize) -> Ring {
        let memory = &self.rings[index];
        let data = match self.long_data(index) {
            Some(start) => NonNull::slice_from_raw_parts(start, LONG_DATA),
            None => NonNull::slice_from_raw_parts(NonNull::from(&memory.data).cast(), DATA),
        };
        // SAFETY: the lengths are checked above, and the caller vouches for the lifetime.
        unsafe { Ring::new(&self.cursors[index], &memory.slots, data) }
    }

    fn long_data(&self, index: usize) -> Option<NonNull<u8>> {
        let place = LONG_RINGS.into_iter().position(|long| long == index).filter(|_| self.0.size() == LONG_SEGMENT)?;
        NonNull::new(self.0.base().wrapping_add(size_of::<Contents>() + place * LONG_DATA))
    }

    /// Maps the pages of a long ring in one go. Otherwise thousands of messages would each wait for a fault.
    pub fn populate(&self, index: usize) {
        if let Some(start) = self.long_data(index) {
            // SAFETY: the range is mapped, and this advice changes no byte. Where it fails, the pages come one by one.
            let _ = unsafe { madvise(start.as_ptr().cast(), LONG_DATA, Advice::LinuxPopulateWrite) };
        }
    }

    /// The seats that have ever been taken.
    pub fn seats(&self) -> &[Seat] {
        &self.seats[..(self.seats_used.load(Acquire) as usize).min(MAX_SENDERS)]
    }

    pub fn seat(&self, index: u16) -> &Seat {
        &self.seats[usize::from(index) % MAX_SENDERS]
    }

    pub fn take_seat(&self, sender: &Address) -> Result<u16, Error> {
        let take = |seat: &Seat| seat.taken.load(Relaxed) == 0 && seat.taken.swap(1, Acquire) == 0;
        let index = self.seats.iter().position(take).ok_or_else(|| {
            Error::new(format!("the peer's shared memory already serves {MAX_SENDERS} processes, which is its limit"))
        })?;
        for (shared, word) in self.seats[index].address.iter().zip(sender.to_words()) {
            shared.store(word, Relaxed);
        }
        self.seats_used.fetch_max(index as u32 + 1, AcqRel);
        Ok(index as u16)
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
