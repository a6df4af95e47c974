//! The fast path of the most frequent collectives: one round, with no future around it.
//!
//! It is the very round that the `shared` algorithm makes, so each rank may take it or not.

use railmpi_datatype::Buffer;

use super::note::Note;
use super::rounds::Rounds;
use crate::reduction::Dense;
use crate::table::Operation;
use crate::team::Team;
use crate::{Area, Call, Channel, Error, Operands, Reduction};

/// A barrier, or a collective on what fits into a post, that this rank has posted. It must be finished.
#[derive(Clone, Copy)]
#[must_use]
pub struct ShortRound(Rest);

/// What is left to do.
#[derive(Clone, Copy)]
enum Rest {
    Nothing,
    Meet,
    Fold(Dense, Call),
    Prefix(Dense, Call),
}

/// The rounds of a channel's area, if the table would choose it and this rank's slot is free.
#[inline(always)]
fn ready<C: Channel>(channel: &C, operation: Operation) -> Option<Rounds<'_, C>> {
    let team = Team::new(channel);
    let chosen = team.area().is_some() && channel.tuning().forced(operation).is_none();
    chosen.then(|| Rounds::new(&team)).filter(Rounds::try_claim)
}

/// Posts this rank's operands of a reduction, if they fit.
#[inline(always)]
fn contribute<C: Channel>(channel: &C, operation: Operation, call: Call, dense: Dense) -> Option<()> {
    let rounds = (dense.len() <= Area::SHORT).then(|| ready(channel, operation))??;
    rounds.outbox(dense.len()).copy_from(&dense.input());
    rounds.post(Note::new(call, dense.len()));
    Some(())
}

impl ShortRound {
    /// Begins a barrier. With `None` nothing has happened.
    #[inline(always)]
    pub fn barrier<C: Channel>(channel: &C) -> Option<Self> {
        ready(channel, Operation::Barrier)?.post_barrier();
        Some(Self(Rest::Meet))
    }

    /// The same for an allreduce.
    #[inline(always)]
    pub fn allreduce<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction) -> Option<Self> {
        let dense = operands.dense(reduction)?;
        contribute(channel, Operation::Allreduce, Call::Allreduce, dense)?;
        Some(Self(Rest::Fold(dense, Call::Allreduce)))
    }

    /// The same for a reduce.
    #[inline(always)]
    pub fn reduce<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction, root: usize) -> Option<Self> {
        let dense = operands.dense(reduction).filter(|_| root < channel.size())?;
        contribute(channel, Operation::Reduce, Call::Reduce, dense)?;
        Some(Self(if channel.rank() == root { Rest::Fold(dense, Call::Reduce) } else { Rest::Nothing }))
    }

    /// The same for a scan or an exscan, as `call` says.
    #[inline(always)]
    pub fn prefix<C: Channel>(channel: &C, call: Call, operands: &Operands, reduction: &Reduction) -> Option<Self> {
        let dense = operands.dense(reduction).filter(|_| !channel.placement().is_oversubscribed())?;
        contribute(channel, Operation::Scan, call, dense)?;
        Some(Self(Rest::Prefix(dense, call)))
    }

    /// The same for a broadcast. A receiver takes it only once the root has posted just what it expects.
    #[inline(always)]
    pub fn bcast<C: Channel>(channel: &C, data: &Buffer, root: usize) -> Option<Self> {
        let len = data.contiguous().map(|_| data.len()).filter(|len| *len <= Area::SHORT && root < channel.size())?;
        let (rounds, note) = (ready(channel, Operation::Bcast)?, Note::new(Call::Bcast, len));
        if channel.rank() == root {
            rounds.outbox(len).copy_from(data);
            rounds.post(note);
        } else {
            rounds.peek_ahead(root).filter(|posted| *posted == note)?;
            rounds.post(Note::new(Call::Bcast, 0));
            data.copy_from(&rounds.inbox(root, len));
        }
        Some(Self(Rest::Nothing))
    }

    /// Finishes it, if all ranks that it needs have posted after a little looking. A barrier sees only other barriers.
    #[inline(always)]
    pub fn try_finish<C: Channel>(self, channel: &C) -> Option<Result<(), Error>> {
        let rounds = Rounds::new(&Team::new(channel));
        match self.0 {
            Rest::Nothing => Some(Ok(())),
            Rest::Meet => rounds.has_everyone_in_barrier().then_some(Ok(())),
            Rest::Fold(dense, call) => {
                rounds.has_everyone().then_some(())?;
                let agreement = rounds.agree(Note::new(call, dense.len()));
                Some(agreement.map(|()| dense.fold(channel.size(), |rank| rounds.inbox(rank, dense.len()))))
            }
            Rest::Prefix(dense, call) => {
                let agreement = rounds.try_lower_ranks(Note::new(call, dense.len()))?;
                let operand = |rank| rounds.inbox(rank, dense.len());
                Some(agreement.map(|()| dense.fold_prefix(call, channel.rank(), operand)))
            }
        }
    }

    /// The same for a rank that has to wait, and sees whatever the others have posted.
    #[inline(always)]
    pub fn poll<C: Channel>(self, channel: &C) -> Option<Result<(), Error>> {
        self.try_finish(channel).or_else(|| {
            let rounds = Rounds::new(&Team::new(channel));
            (matches!(self.0, Rest::Meet) && rounds.has_everyone()).then(|| rounds.agree(Note::BARRIER))
        })
    }
}
