//! A queue of frames in shared memory, with one consumer and one or many producers.
//!
//! A frame takes one slot of 64 bytes, and a body too long for the slot takes a run of the ring's data area. Both ends
//! work out that run from the lengths alone, so no offset from a peer is ever trusted. A slot is ready when its
//! stamp is its position plus one, which spares the consumer from reading any other line.

pub mod forecast;

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, AtomicU64, UnsafeCell};

/// The longest body that fits into a slot.
pub const INLINE: usize = 40;
const LINE: u32 = 64;

#[repr(C, align(64))]
pub struct Slot {
    pub stamp: AtomicU32,
    pub content: UnsafeCell<Content>,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Content {
    pub label: Label,
    pub body: [u8; INLINE],
}

/// What a slot says about its frame.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct Label {
    pub len: u16,
    pub sender: u16,
    pub head: [u64; 2],
}

/// A word that shares no cache line. x86-64 fetches lines of 64 bytes in pairs, and A64FX has lines of 256.
#[derive(Default)]
#[repr(C, align(256))]
pub struct Lone<T>(pub T);

#[repr(C)]
pub struct Cursors {
    /// How far producers have claimed. A single producer keeps this to itself.
    pub claimed: Lone<AtomicU64>,
    /// How far the consumer has let go.
    pub released: Lone<AtomicU64>,
}

/// A place in both the slots and the data area. Both count up and wrap around.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    slot: u32,
    byte: u32,
}

impl Position {
    fn from_word(word: u64) -> Self {
        Self { slot: word as u32, byte: (word >> 32) as u32 }
    }

    fn to_word(self) -> u64 {
        u64::from(self.byte) << 32 | u64::from(self.slot)
    }
}

/// Where a ring's parts are.
#[derive(Clone, Copy)]
pub struct Ring {
    cursors: NonNull<Cursors>,
    slots: NonNull<Slot>,
    data: NonNull<u8>,
    slot_count: u32,
    data_len: u32,
}

// SAFETY: the pointers are into a shared mapping, which belongs to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// # Safety
    /// The parts must outlive every use of the ring, and start out zeroed. Both lengths must be powers of two, and no
    /// body may be longer than half of `data`.
    pub unsafe fn new(cursors: &Cursors, slots: &[Slot], data: NonNull<[u8]>) -> Self {
        let (slot_count, data_len) = (slots.len() as u32, data.len() as u32);
        Self { cursors: cursors.into(), slots: NonNull::from(slots).cast(), data: data.cast(), slot_count, data_len }
    }

    #[inline(always)]
    fn cursors(&self) -> &Cursors {
        // SAFETY: by the contract of `new`.
        unsafe { self.cursors.as_ref() }
    }

    #[inline(always)]
    fn slot(&self, position: u32) -> &Slot {
        // SAFETY: the mask keeps the index within the slots.
        unsafe { self.slots.add((position & (self.slot_count - 1)) as usize).as_ref() }
    }

    /// The position after a frame of `len` bytes. A body never wraps: it skips the end of the area instead.
    #[inline(always)]
    fn after(&self, at: Position, len: usize) -> Position {
        let slot = at.slot.wrapping_add(1);
        if len <= INLINE {
            return Position { slot, byte: at.byte };
        }
        let run = (len as u32).next_multiple_of(LINE);
        let left = self.data_len - (at.byte & (self.data_len - 1));
        Position { slot, byte: at.byte.wrapping_add(if run > left { left + run } else { run }) }
    }

    /// The body of `len` bytes that ends at `end`.
    #[inline(always)]
    fn run_before(&self, end: Position, len: usize) -> *mut u8 {
        let start = end.byte.wrapping_sub((len as u32).next_multiple_of(LINE));
        self.data.as_ptr().wrapping_add((start & (self.data_len - 1)) as usize)
    }

    #[inline(always)]
    fn fits(&self, end: Position, released: Position) -> bool {
        end.slot.wrapping_sub(released.slot) <= self.slot_count && end.byte.wrapping_sub(released.byte) <= self.data_len
    }

    fn released(&self) -> Position {
        Position::from_word(self.cursors().released.0.load(Acquire))
    }
}

/// Copies up to [`INLINE`] bytes in a few overlapping moves, which saves a call and the registers that it would take.
///
/// # Safety
/// `to` must have room for them.
#[inline(always)]
unsafe fn copy_short(bytes: &[u8], to: *mut u8) {
    let len = bytes.len();
    // SAFETY: each move lies within `len` bytes.
    let copy = |at: usize, count: usize| unsafe { to.add(at).copy_from_nonoverlapping(bytes.as_ptr().add(at), count) };
    match len {
        8..=16 => [0, len - 8].into_iter().for_each(|at| copy(at, 8)),
        17.. => [0, len / 2 - 8, len - 16].into_iter().for_each(|at| copy(at, 16)),
        4..8 => [0, len - 4].into_iter().for_each(|at| copy(at, 4)),
        1..4 => [0, len / 2, len - 1].into_iter().for_each(|at| copy(at, 1)),
        0 => {}
    }
}

/// A slot that one of many producers is about to claim, and the length of its frame. The producer notes that first, so
/// that the consumer can step over the frame if it dies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub slot: u32,
    len: u16,
}

impl Claim {
    fn to_word(self) -> u64 {
        1 << 63 | u64::from(self.len) << 32 | u64::from(self.slot)
    }

    pub fn noted_in(intent: &AtomicU64) -> Option<Self> {
        let word = intent.load(Acquire);
        (word != 0).then_some(Self { slot: word as u32, len: (word >> 32) as u16 })
    }
}

/// Whether others write to the same ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Producers {
    One,
    Many,
}

struct Intent(NonNull<AtomicU64>);

// SAFETY: as for `Ring`.
unsafe impl Send for Intent {}

pub struct Producer {
    intent: Option<Intent>,
    ring: Ring,
    producers: Producers,
    next: Position,
    /// What the consumer had released when a single producer last looked.
    released: Position,
}

impl Producer {
    /// A single producer continues where the consumer stands, so the ring must be empty.
    pub fn new(ring: Ring, producers: Producers) -> Self {
        let released = ring.released();
        Self { intent: None, ring, producers, next: released, released }
    }

    pub fn producers(&self) -> Producers {
        self.producers
    }

    /// The address of the slot that a single producer fills next.
    #[inline(always)]
    pub fn next_slot(&self) -> usize {
        std::ptr::from_ref(self.ring.slot(self.next.slot)).addr()
    }

    /// Whether the consumer has let go of all that a single producer has written.
    pub fn is_empty(&self) -> bool {
        self.ring.released() == self.next
    }

    /// Whether a frame of `len` bytes would be taken now.
    pub fn has_room(&self, len: usize) -> bool {
        let released = self.ring.released();
        let next = match self.producers {
            Producers::One => self.next,
            Producers::Many => Position::from_word(self.ring.cursors().claimed.0.load(Relaxed)),
        };
        self.ring.fits(self.ring.after(next, len), released)
    }

    /// Has one of many producers note each [`Claim`] in this word.
    ///
    /// # Safety
    /// The word must outlive the producer.
    pub unsafe fn noting_claims_in(self, intent: &AtomicU64) -> Self {
        Self { intent: Some(Intent(intent.into())), ..self }
    }

    fn note(&self, word: u64) {
        // SAFETY: by the contract of `noting_claims_in`.
        self.intent.iter().for_each(|intent| unsafe { intent.0.as_ref() }.store(word, Release));
    }

    /// Adds a frame whose body `fill` writes, unless the ring is full.
    #[inline(always)]
    pub fn push(&mut self, label: Label, fill: impl FnOnce(*mut u8)) -> bool {
        let len = usize::from(label.len);
        let Some(end) = self.claim(len) else { return false };
        let slot = self.ring.slot(end.slot.wrapping_sub(1));
        // SAFETY: the claim makes the slot and the run ours until the stamp is stored.
        slot.content.with_mut(|content| unsafe {
            fill(if len <= INLINE { (&raw mut (*content).body).cast() } else { self.ring.run_before(end, len) });
            (*content).label = label;
        });
        slot.stamp.store(end.slot, Release);
        true
    }

    /// The same for a body that fits into its slot, if this is the only producer and it knows of room.
    #[inline(always)]
    pub fn push_short(&mut self, label: Label, body: &[u8]) -> bool {
        let fits = self.next.slot.wrapping_sub(self.released.slot) < self.ring.slot_count;
        if body.len() > INLINE || !fits || self.producers == Producers::Many {
            return false;
        }
        let slot = self.ring.slot(self.next.slot);
        // SAFETY: the consumer has released the slot, and the body fits into it.
        slot.content.with_mut(|content| unsafe {
            copy_short(body, (&raw mut (*content).body).cast());
            (*content).label = label;
        });
        self.next.slot = self.next.slot.wrapping_add(1);
        slot.stamp.store(self.next.slot, Release);
        true
    }

    #[inline(always)]
    fn claim(&mut self, len: usize) -> Option<Position> {
        if self.producers == Producers::Many {
            return self.claim_among_many(len);
        }
        let end = self.ring.after(self.next, len);
        if !self.ring.fits(end, self.released) {
            self.released = self.ring.released();
            if !self.ring.fits(end, self.released) {
                return None;
            }
        }
        self.next = end;
        Some(end)
    }

    fn claim_among_many(&self, len: usize) -> Option<Position> {
        let claimed = &self.ring.cursors().claimed.0;
        loop {
            // In this order, so that what was released is never ahead of what was claimed.
            let released = self.ring.released();
            let at = claimed.load(Relaxed);
            let end = self.ring.after(Position::from_word(at), len);
            if !self.ring.fits(end, released) {
                self.note(0);
                return None;
            }
            self.note(Claim { slot: at as u32, len: len as u16 }.to_word());
            if claimed.compare_exchange(at, end.to_word(), Release, Relaxed).is_ok() {
                return Some(end);
            }
        }
    }
}

pub struct Consumer {
    ring: Ring,
    next: Position,
    /// The slot of `next`.
    slot: NonNull<Slot>,
    released: Position,
}

// SAFETY: as for `Ring`.
unsafe impl Send for Consumer {}

impl Consumer {
    pub fn new(ring: Ring) -> Self {
        let released = ring.released();
        Self { ring, next: released, slot: ring.slot(released.slot).into(), released }
    }

    #[inline(always)]
    fn slot<'a>(&self) -> &'a Slot {
        // SAFETY: it is one of the ring's, and no reference to it outlives the call that asks.
        unsafe { self.slot.as_ref() }
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.slot().stamp.load(Acquire) == self.next.slot.wrapping_add(1)
    }

    /// The label of the next frame, if it is there.
    #[inline(always)]
    pub fn peek(&self) -> Option<Label> {
        // SAFETY: the stamp says that the producer has finished with the slot.
        let read = |content: *const Content| unsafe { (*content).label };
        self.has_frame().then(|| self.slot().content.with(read))
    }

    /// Steps over the frame that [`Consumer::peek`] showed. Its body stays in place until the next release.
    #[inline(always)]
    pub fn take(&mut self, label: Label) -> *const [u8] {
        let len = usize::from(label.len);
        let slot = self.slot();
        self.next = self.ring.after(self.next, len);
        self.slot = self.ring.slot(self.next.slot).into();
        let body = if len <= INLINE {
            // SAFETY: the pointer is to a whole `Content`.
            slot.content.with(|content| unsafe { (&raw const (*content).body).cast() })
        } else {
            self.ring.run_before(self.next, len).cast_const()
        };
        std::ptr::slice_from_raw_parts(body, len)
    }

    /// Whether somebody has made this claim, and has not filled its slot.
    pub fn awaits(&self, claim: Claim) -> bool {
        let claimed = Position::from_word(self.ring.cursors().claimed.0.load(Acquire));
        claim.slot.wrapping_sub(self.next.slot) < claimed.slot.wrapping_sub(self.next.slot)
            && self.ring.slot(claim.slot).stamp.load(Acquire) != claim.slot.wrapping_add(1)
    }

    /// Fills such a slot in the name of a producer that has died.
    pub fn fill(&mut self, claim: Claim, sender: u16) {
        let slot = self.ring.slot(claim.slot);
        // SAFETY: the slot was that producer's alone.
        slot.content.with_mut(|content| unsafe { (*content).label = Label { len: claim.len, sender, head: [0; 2] } });
        slot.stamp.store(claim.slot.wrapping_add(1), Release);
    }

    /// How many frames have been taken. It wraps around.
    pub fn delivered(&self) -> u32 {
        self.next.slot
    }

    /// Whether any taken frame still holds its room.
    #[inline(always)]
    pub fn holds_room(&self) -> bool {
        self.next.slot != self.released.slot
    }

    /// Whether enough room is held to be worth a write to the line that producers read.
    #[inline(always)]
    pub fn holds_much_room(&self) -> bool {
        self.next.slot.wrapping_sub(self.released.slot) >= self.ring.slot_count / 4
            || self.next.byte.wrapping_sub(self.released.byte) >= self.ring.data_len / 16
    }

    /// Gives the room of all taken frames back.
    #[inline(always)]
    pub fn release(&mut self) {
        self.released = self.next;
        self.ring.cursors().released.0.store(self.next.to_word(), Release);
    }
}
