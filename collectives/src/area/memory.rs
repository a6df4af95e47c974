//! The layout of a host's shared area.
//!
//! It holds a count of sleepers, a gate, a sleep flag and a retirement for each rank, `DEPTH` posts for each rank, and a slot for each post.
//! No address is ever read from it, and lengths are checked, so a faulty peer can corrupt only data.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use railmpi_datatype::Buffer;
use rustix::mm::{Advice, madvise};

use super::flags;
use super::note::Note;
use super::residence::Residence;
use super::sync::{AtomicU32, AtomicU64};

/// The rounds after which a post and its slot are used again.
const DEPTH: u64 = 4;
/// Two lines of 64 bytes, as x86-64 fetches them in pairs.
const POST: usize = 128;
/// The longest cache line, which is that of A64FX. No two ranks have posts in the same.
const LINE: usize = 256;
/// A post is a stamp, a note, and then room for a small payload.
const HEADER: usize = 16;
/// A rank's sleep flag, and the round after which it has retired.
const SEAT: usize = 16;
/// The smallest page. The layout is the same whatever size a rank has.
const PAGE: usize = 4096;
/// The odd size keeps the slots from competing for the same cache sets.
const SLOT_STRIDE: usize = Area::SLOT + PAGE + 2 * POST;

/// One rank's view of the memory that a communicator's ranks on a host share. It serves one collective at a time,
/// and each must run to its end.
#[derive(Debug)]
pub struct Area {
    base: *mut u8,
    posts: usize,
    slots: usize,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    /// The last round that this rank posted.
    pub(super) round: AtomicU64,
    /// A round that all ranks are known to have posted.
    pub(super) horizon: AtomicU64,
    /// For each of this rank's slots, the round that all ranks must have posted before it is used again.
    free_after: [AtomicU64; DEPTH as usize],
    pub(crate) serves_long_blocks: bool,
    pub(super) residence: Residence,
}

// SAFETY: the mapping is not tied to a thread; flags are atomic, and they order all access to payloads.
unsafe impl Send for Area {}
// SAFETY: as for `Send`.
unsafe impl Sync for Area {}

/// Where the posts and the slots begin.
fn offsets(ranks: usize) -> (usize, usize) {
    let posts = (POST + ranks * SEAT).next_multiple_of(LINE);
    (posts, (posts + ranks * DEPTH as usize * POST).next_multiple_of(PAGE))
}

impl Area {
    /// The most bytes that a rank can post in one round.
    pub(crate) const SLOT: usize = 512 * 1024;

    /// The most that fit into the post itself.
    pub(crate) const SHORT: usize = POST - HEADER;

    /// The size of the mapping. Small collectives touch only its first pages.
    pub fn bytes_needed(local_ranks: usize) -> usize {
        (offsets(local_ranks).1 + local_ranks * DEPTH as usize * SLOT_STRIDE).next_multiple_of(PAGE)
    }

    /// Takes place `local_rank` in an area.
    ///
    /// # Safety
    /// `base` is a page-aligned, shared mapping of [`bytes_needed`](Self::bytes_needed) that outlives the value. It was zeroed
    /// before any rank used it, and is used only through one `Area` for each local rank.
    pub unsafe fn new(base: *mut u8, local_rank: usize, local_ranks: usize) -> Self {
        assert!(local_rank < local_ranks, "the rank is one of the host's");
        let (posts, slots) = offsets(local_ranks);
        let (round, horizon, free_after, serves_long_blocks, residence) = Default::default();
        let (rank, ranks) = (local_rank, local_ranks);
        Self { base, posts, slots, rank, ranks, round, horizon, free_after, serves_long_blocks, residence }
    }

    /// Says whether two copies through the area beat messages for the long blocks of an alltoall. All ranks must agree.
    pub fn serving_long_blocks(self, serves_long_blocks: bool) -> Self {
        Self { serves_long_blocks, ..self }
    }

    #[inline]
    pub(super) fn free_after(&self, round: u64) -> &AtomicU64 {
        &self.free_after[(round % DEPTH) as usize]
    }

    /// How long after [`Area::set_sleeping`] a sleeper must look once more, since a post may have passed its flag.
    pub const SECOND_LOOK: Duration = Duration::from_millis(1);

    /// Asks peers to wake this rank whenever they post. After setting it, poll once more before sleeping, and again after
    /// [`Area::SECOND_LOOK`].
    pub fn set_sleeping(&self, sleeping: bool) {
        flags::set_sleeping(self.sleep_flag(self.rank), self.sleepers(), sleeping);
    }

    #[inline]
    fn sleepers(&self) -> &AtomicU32 {
        // SAFETY: the first word of the mapping is only used atomically.
        unsafe { AtomicU32::from_ptr(self.base.cast()) }
    }

    fn sleep_flag(&self, rank: usize) -> &AtomicU32 {
        assert!(rank < self.ranks);
        // SAFETY: an aligned word for each rank follows the first lines, and is only used atomically.
        unsafe { AtomicU32::from_ptr(self.base.add(POST + rank * SEAT).cast()) }
    }

    pub(super) fn gate(&self) -> &AtomicU32 {
        // SAFETY: the second line of the mapping begins with a word that is only used atomically.
        unsafe { AtomicU32::from_ptr(self.base.add(POST / 2).cast()) }
    }

    pub(super) fn retired_after(&self, rank: usize) -> &AtomicU64 {
        assert!(rank < self.ranks);
        // SAFETY: it is the aligned second half of the rank's seat, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.base.add(POST + rank * SEAT + SEAT / 2).cast()) }
    }

    /// What one rank's slots take once they have held payloads of this length.
    pub(super) fn bytes_for_slots(longest: usize) -> usize {
        DEPTH as usize * longest.next_multiple_of(rustix::param::page_size())
    }

    /// Unmaps the pages of all slots, which keeps their bytes, or frees them for all ranks, which does not.
    pub(super) fn drop_slots(&self, for_all: bool) {
        let (page, end) = (rustix::param::page_size(), Self::bytes_needed(self.ranks));
        let pages = self.slots.next_multiple_of(page)..end - end % page;
        let advice = if for_all { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        // SAFETY: the pages lie in the shared mapping and hold only payloads. A failure leaves them as they are.
        _ = unsafe { madvise(self.base.add(pages.start).cast(), pages.len(), advice) };
    }

    #[inline]
    fn index(&self, rank: usize, round: u64) -> usize {
        assert!(rank < self.ranks);
        rank * DEPTH as usize + (round % DEPTH) as usize
    }

    /// The stamp and the note of a post.
    #[inline]
    fn header(&self, rank: usize, round: u64) -> &[AtomicU64; 2] {
        // SAFETY: the post lies in the mapping and is aligned, and its header is only used atomically.
        unsafe { &*self.base.add(self.posts + self.index(rank, round) * POST).cast() }
    }

    /// Where a payload of `len` bytes lies. The protocol of rounds says who may use it when.
    #[inline]
    pub(super) fn payload(&self, rank: usize, round: u64, len: usize) -> Buffer {
        assert!(len <= Self::SLOT);
        let index = self.index(rank, round);
        let offset = if len <= Self::SHORT {
            self.posts + index * POST + HEADER
        } else {
            self.occupy(len);
            self.slots + index * SLOT_STRIDE
        };
        // SAFETY: the bytes lie in the mapping, and views do not outlive the collective that borrows the area.
        unsafe { Buffer::bytes(self.base.add(offset), len) }
    }

    /// Whether another rank of the host has yet to post the round that this one has.
    pub fn is_ahead_of(&self, rank: usize) -> bool {
        let round = self.round.load(Relaxed);
        !self.has_posted(rank, round, round)
    }

    /// Whether `rank` has posted `round` with at least this stamp. If so, its payload and note are visible.
    #[inline]
    pub(super) fn has_posted(&self, rank: usize, round: u64, stamp: u64) -> bool {
        flags::has_posted(self.header(rank, round), stamp)
    }

    #[inline]
    pub(super) fn note(&self, rank: usize, round: u64) -> Note {
        Note(self.header(rank, round)[1].load(Relaxed))
    }

    /// Publishes this rank's payload, and calls `wake` on each local rank that sleeps.
    #[inline(always)]
    pub(super) fn post(&self, round: u64, stamp: u64, note: Note, wake: impl Fn(usize)) {
        let has_sleepers = flags::post(self.header(self.rank, round), stamp, note.0, self.sleepers());
        railmpi_btl_api::host::prefetch_for_writing(self.header(self.rank, round + 1));
        if has_sleepers {
            self.wake_sleepers(wake);
        }
    }

    #[cold]
    fn wake_sleepers(&self, wake: impl Fn(usize)) {
        (0..self.ranks).filter(|&rank| rank != self.rank && flags::is_sleeping(self.sleep_flag(rank))).for_each(wake);
    }
}
