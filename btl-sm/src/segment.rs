//! The layout of the one fixed segment that each process owns. All zeros is its initial state.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr::NonNull;

use railmpi_btl_api::Error;
use railmpi_btl_api::host::{SharedMemory, processor};
use rustix::mm::{Advice, madvise};

use crate::lobby::{Lobby, RINGS, Seat};
use crate::ring::{Cursors, Ring, Slot};

pub const MAX_FRAME: usize = 32 << 10;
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

#[repr(C, align(4096))]
struct RingMemory {
    slots: [Slot; SLOTS],
    data: UnsafeCell<[u8; DATA]>,
}

#[repr(C)]
pub struct Contents {
    pub lobby: Lobby<[Seat; MAX_SENDERS]>,
    cursors: [Cursors; RINGS],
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
            let before = start.addr().get() % rustix::param::page_size();
            let page = start.as_ptr().wrapping_sub(before);
            // SAFETY: the range is mapped, and this advice changes no byte. Where it fails, the pages come one by one.
            let _ = unsafe { madvise(page.cast(), before + LONG_DATA, Advice::LinuxPopulateWrite) };
        }
    }
}
