//! The steps of a round: claim this rank's slot, post it, await others, read theirs.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use railmpi_btl_api::host::{self, processor};
use railmpi_datatype::Buffer;

use super::note::Note;
use crate::table::OVERSUBSCRIBED_CHUNK;
use crate::team::Team;
use crate::{Area, Channel, Error, Placement};

/// How often a post is looked at before the caller gets its turn back, where ranks have a core each.
const LOOKS: u32 = 128;
/// Asking for more than this ahead would take longer than the wait for a post.
const PREPARED_BYTES: usize = 2048;

pub(super) struct Rounds<'a, C> {
    channel: &'a C,
    area: &'a Area,
}

impl<'a, C: Channel> Rounds<'a, C> {
    #[inline(always)]
    pub fn new(team: &Team<'a, C>) -> Self {
        let area = team.area().expect("the table chose shared memory for a team that has it");
        debug_assert_eq!((area.rank, area.ranks), (team.rank, team.size));
        Self { channel: team.channel, area }
    }

    /// The bytes per round, given the best number for ranks that have a core each.
    #[inline]
    pub fn chunk(&self, spacious: usize) -> usize {
        (if self.channel.placement().is_oversubscribed() { OVERSUBSCRIBED_CHUNK } else { spacious }).min(Area::SLOT)
    }

    #[inline]
    fn current(&self) -> u64 {
        self.area.round.load(Relaxed)
    }

    #[inline(always)]
    fn sees_post(&self, rank: usize, round: u64, stamp: u64) -> bool {
        let has_posted = || self.area.has_posted(rank, round, stamp);
        let look_again = |_| {
            processor::relax();
            has_posted()
        };
        has_posted() || (!self.channel.placement().is_oversubscribed() && (0..LOOKS).any(look_again))
    }

    #[inline(always)]
    fn note_of(&self, rank: usize, round: u64) -> Option<Note> {
        self.sees_post(rank, round, round).then(|| self.area.note(rank, round))
    }

    /// Whether all ranks have posted `round`. Those below `next` are known to have.
    #[inline(always)]
    fn has_reached(&self, round: u64, stamp: u64, next: &mut usize) -> bool {
        if self.area.horizon.load(Relaxed) < round {
            while *next < self.area.ranks {
                if *next != self.area.rank && !self.sees_post(*next, round, stamp) {
                    return false;
                }
                *next += 1;
            }
            self.area.horizon.store(round, Relaxed);
        }
        true
    }

    #[inline]
    fn reach(&self, round: u64) -> impl Future<Output = ()> {
        let mut next = 0;
        poll_fn(move |_| if self.has_reached(round, round, &mut next) { Poll::Ready(()) } else { Poll::Pending })
    }

    /// Whether [`Rounds::claim`] would not wait.
    #[inline(always)]
    pub fn try_claim(&self) -> bool {
        let round = self.area.free_after(self.current() + 1).load(Relaxed);
        self.has_reached(round, round, &mut 0)
    }

    /// The note of a rank's post of the next round, if it is that far ahead.
    #[inline(always)]
    pub fn peek_ahead(&self, rank: usize) -> Option<Note> {
        self.note_of(rank, self.current() + 1)
    }

    /// Whether [`Rounds::everyone`] would not wait.
    #[inline(always)]
    pub fn has_everyone(&self) -> bool {
        self.has_reached(self.current(), self.current(), &mut 0)
    }

    /// The same, and all of them have posted a barrier.
    #[inline(always)]
    pub fn has_everyone_in_barrier(&self) -> bool {
        self.has_reached(self.current(), self.current() + 1, &mut 0)
    }

    /// Waits until this rank may post the next round.
    #[inline]
    pub fn claim(&self) -> impl Future<Output = ()> {
        self.reach(self.area.free_after(self.current() + 1).load(Relaxed))
    }

    /// Keeps the current round's slots, of `len` bytes each, through the next one, and gives each rank's.
    #[inline]
    pub fn keep(&self, len: usize) -> impl Fn(usize) -> Buffer {
        let (area, round) = (self.area, self.current());
        area.free_after(round).store(round + 2, Relaxed);
        move |rank| area.payload(rank, round, len)
    }

    /// Asks for the lines of the next slot while this rank has nothing to do but wait, since the next round is often
    /// like this one.
    #[inline]
    pub fn prepare_next(&self, len: usize) {
        if len > Area::SHORT {
            let next = self.outbox(len).contiguous().expect("a slot is plain bytes");
            (0..len.min(PREPARED_BYTES))
                .step_by(processor::line())
                .for_each(|at| host::prefetch_for_writing(next.wrapping_add(at)));
        }
    }

    /// The claimed slot.
    #[inline]
    pub fn outbox(&self, len: usize) -> Buffer {
        self.area.payload(self.area.rank, self.current() + 1, len)
    }

    /// Makes the claimed round the current one, and gives up the slots of the last.
    #[inline(always)]
    pub fn post(&self, note: Note) {
        self.post_stamped(0, note);
    }

    /// The same for a barrier. Its stamp is one above its round, and so tells other barriers all they need to know.
    /// That is still below the next round of the same post.
    #[inline(always)]
    pub fn post_barrier(&self) {
        self.post_stamped(1, Note::BARRIER);
    }

    #[inline(always)]
    fn post_stamped(&self, above: u64, note: Note) {
        let round = self.current() + 1;
        self.area.round.store(round, Relaxed);
        self.area.free_after(round).store(round + 1, Relaxed);
        self.area.post(round, round + above, note, |local| self.channel.wake(self.channel.placement().local(local)));
    }

    /// The note of one rank's post of the current round, if that has come.
    #[inline(always)]
    pub fn try_arrival(&self, rank: usize) -> Option<Note> {
        self.note_of(rank, self.current())
    }

    /// Waits for that.
    #[inline]
    pub fn arrival(&self, rank: usize) -> impl Future<Output = Note> {
        poll_fn(move |_| self.try_arrival(rank).map_or(Poll::Pending, Poll::Ready))
    }

    /// Whether the lower ranks' posts of the current round are of this rank's collective, if they have all come.
    #[inline(always)]
    pub fn try_lower_ranks(&self, note: Note) -> Option<Result<(), Error>> {
        let (lower, mut agree) = (0..self.area.rank, true);
        for rank in lower.clone() {
            agree &= self.try_arrival(rank)? == note;
        }
        Some(if agree { Ok(()) } else { Err(disagreement(self.area, self.channel.placement(), note, lower)) })
    }

    /// Waits for that.
    #[inline]
    pub fn lower_ranks(&self, note: Note) -> impl Future<Output = Result<(), Error>> {
        poll_fn(move |_| self.try_lower_ranks(note).map_or(Poll::Pending, Poll::Ready))
    }

    /// Waits for all posts of the current round.
    #[inline]
    pub fn everyone(&self) -> impl Future<Output = ()> {
        self.reach(self.current())
    }

    /// Compares the notes, once everyone has posted. All who ask get the same answer, so they can stop together.
    #[inline]
    pub fn agree(&self, note: Note) -> Result<(), Error> {
        let round = self.current();
        if (0..self.area.ranks).all(|rank| self.area.note(rank, round) == note) {
            Ok(())
        } else {
            Err(disagreement(self.area, self.channel.placement(), note, 0..self.area.ranks))
        }
    }

    /// Why the post of `rank`, which has arrived, is not one of this rank's collective.
    pub fn disagreement_with(&self, rank: usize, note: Note) -> Error {
        disagreement(self.area, self.channel.placement(), note, rank..rank + 1)
    }

    /// What a rank posted in the current round.
    #[inline]
    pub fn inbox(&self, rank: usize, len: usize) -> Buffer {
        self.area.payload(rank, self.current(), len)
    }
}

#[cold]
fn disagreement(area: &Area, placement: &Placement, note: Note, mut ranks: Range<usize>) -> Error {
    let (mine, call_of) = (note.call(), |rank| area.note(rank, area.round.load(Relaxed)).call());
    let mismatch = |rank| Error::Mismatch { mine, theirs: call_of(rank), rank: placement.local(rank) as u32 };
    ranks.find(|&rank| call_of(rank) != mine).map_or(Error::Truncated, mismatch)
}
