//! The steps of a round: claim this rank's slot, post it, await others, read theirs.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use railmpi_datatype::Buffer;

use super::memory::DEPTH;
use crate::table::CROWDED_CHUNK;
use crate::team::Team;
use crate::{Area, Channel, Error};

/// How often a post is looked at before the caller gets its turn back, where ranks have a core each.
const LOOKS: u32 = 128;

pub(super) struct Rounds<'a, C> {
    channel: &'a C,
    area: &'a Area,
}

impl<'a, C: Channel> Rounds<'a, C> {
    #[inline]
    pub fn new(team: &Team<'a, C>) -> Self {
        let area = team.area().expect("the table chose shared memory for a team that has it");
        debug_assert_eq!((area.rank, area.ranks), (team.rank, team.size));
        Self { channel: team.channel, area }
    }

    /// The bytes per round, given the best number for ranks that have a core each.
    #[inline]
    pub fn chunk(&self, spacious: usize) -> usize {
        (if self.channel.layout().is_crowded() { CROWDED_CHUNK } else { spacious }).min(Area::SLOT)
    }

    #[inline]
    fn current(&self) -> u64 {
        self.area.round.load(Relaxed)
    }

    #[inline(always)]
    fn sees_post(&self, rank: usize, round: u64) -> bool {
        let has_posted = |_| self.area.has_posted(rank, round);
        has_posted(0) || (!self.channel.layout().is_crowded() && (0..LOOKS).any(has_posted))
    }

    /// Waits until all ranks have posted `round`.
    #[inline]
    fn reach(&self, round: u64) -> impl Future<Output = ()> {
        let (area, mut next) = (self.area, 0);
        poll_fn(move |_| {
            if area.horizon.load(Relaxed) < round {
                while next < area.ranks {
                    if next != area.rank && !self.sees_post(next, round) {
                        return Poll::Pending;
                    }
                    next += 1;
                }
                area.horizon.store(round, Relaxed);
            }
            Poll::Ready(())
        })
    }

    /// Waits until this rank may post the next round.
    #[inline]
    pub fn claim(&self) -> impl Future<Output = ()> {
        self.reach((self.current() + 2).saturating_sub(DEPTH))
    }

    /// The claimed slot.
    #[inline]
    pub fn outbox(&self, len: usize) -> Buffer {
        self.area.payload(self.area.rank, self.current() + 1, len)
    }

    /// Makes the claimed round the current one, and gives up the slots of the last. The note is the collective's
    /// length in bytes.
    #[inline]
    pub fn post(&self, note: usize) {
        let round = self.current() + 1;
        self.area.round.store(round, Relaxed);
        self.area.post(round, note, |local| self.channel.wake(self.channel.layout().local(local)));
    }

    /// Waits for one rank's post of the current round, and gives its note.
    #[inline]
    pub fn arrival(&self, rank: usize) -> impl Future<Output = usize> {
        let (area, round) = (self.area, self.current());
        poll_fn(move |_| if self.sees_post(rank, round) { Poll::Ready(area.note(rank, round)) } else { Poll::Pending })
    }

    /// Waits for all posts of the current round.
    #[inline]
    pub fn everyone(&self) -> impl Future<Output = ()> {
        self.reach(self.current())
    }

    /// Compares the notes, once everyone has posted. All who ask get the same answer, so they can stop together.
    #[inline]
    pub fn agree(&self, note: usize) -> Result<(), Error> {
        let round = self.current();
        if (0..self.area.ranks).all(|rank| self.area.note(rank, round) == note) {
            Ok(())
        } else {
            Err(Error::Truncated)
        }
    }

    /// What a rank posted in the current round.
    #[inline]
    pub fn inbox(&self, rank: usize, len: usize) -> Buffer {
        self.area.payload(rank, self.current(), len)
    }
}
