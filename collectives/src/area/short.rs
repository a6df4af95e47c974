//! The fast path of the two most frequent collectives: one round, with no future around it.
//!
//! It is the very round that the `shared` algorithm makes, so each rank may take it or not.

use super::note::Note;
use super::rounds::Rounds;
use crate::reduction::Dense;
use crate::table::Operation;
use crate::team::Team;
use crate::{Area, Call, Channel, Error, Operands, Reduction};

/// A barrier, or an allreduce of what fits into a post, that this rank has posted. It must be finished.
#[derive(Clone, Copy)]
#[must_use]
pub struct ShortRound(Option<Dense>);

/// The rounds of a channel's area, if the table would choose it and this rank's slot is free.
#[inline(always)]
fn ready<C: Channel>(channel: &C, operation: Operation) -> Option<Rounds<'_, C>> {
    let team = Team::new(channel);
    let chosen = team.area().is_some() && channel.tuning().forced(operation).is_none();
    chosen.then(|| Rounds::new(&team)).filter(Rounds::may_post)
}

impl ShortRound {
    /// Begins a barrier. With `None` nothing has happened.
    #[inline(always)]
    pub fn barrier<C: Channel>(channel: &C) -> Option<Self> {
        ready(channel, Operation::Barrier)?.post_barrier();
        Some(Self(None))
    }

    /// The same for an allreduce.
    #[inline(always)]
    pub fn allreduce<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction) -> Option<Self> {
        let dense = operands.dense(reduction).filter(|dense| dense.len() <= Area::SHORT)?;
        let rounds = ready(channel, Operation::Allreduce)?;
        rounds.outbox(dense.len()).copy_from(&dense.input());
        rounds.post(Note::new(Call::Allreduce, dense.len()));
        Some(Self(Some(dense)))
    }

    /// Finishes it, if all ranks have posted after a little looking. A barrier sees only other barriers.
    #[inline(always)]
    pub fn try_finish<C: Channel>(self, channel: &C) -> Option<Result<(), Error>> {
        let rounds = Rounds::new(&Team::new(channel));
        let Some(dense) = self.0 else { return rounds.has_everyone_in_barrier().then_some(Ok(())) };
        rounds.has_everyone().then_some(())?;
        let agreement = rounds.agree(Note::new(Call::Allreduce, dense.len()));
        Some(agreement.map(|()| dense.fold(channel.size(), |rank| rounds.inbox(rank, dense.len()))))
    }

    /// The same for a rank that has to wait, and sees whatever the others have posted.
    #[inline(always)]
    pub fn poll<C: Channel>(self, channel: &C) -> Option<Result<(), Error>> {
        self.try_finish(channel).or_else(|| {
            let rounds = Rounds::new(&Team::new(channel));
            (self.0.is_none() && rounds.has_everyone()).then(|| rounds.agree(Note::BARRIER))
        })
    }
}
