//! Reductions straight out of shared memory, always in rank order.
//!
//! `root` is `None` when every rank receives the result.

use railmpi_datatype::Buffer;

use super::rounds::Rounds;
use crate::partition::{Cuts, segments, whole_elements};
use crate::reduction::Dense;
use crate::table::{SHARED_CHUNK, SHARED_SPLIT_CHUNK};
use crate::team::Team;
use crate::{Channel, Error, Reduction};

/// An allreduce of a few dense elements, which fit into the line of a post. It is the first round of [`whole`].
#[inline]
pub(crate) async fn short<C: Channel>(team: &Team<'_, C>, dense: Dense) -> Result<(), Error> {
    let (rounds, len) = (Rounds::new(team), dense.len());
    rounds.claim().await;
    rounds.outbox(len).unpack(0, dense.input());
    rounds.post(len);
    rounds.everyone().await;
    rounds.agree(len)?;
    dense.fold(team.size, |rank| rounds.inbox(rank, len));
    Ok(())
}

/// One round per chunk: each receiver reduces all of it.
pub(crate) async fn whole<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    reduction: &Reduction,
    root: Option<usize>,
) {
    let rounds = Rounds::new(team);
    // In place, the first partial result would overwrite this rank's operand, so that is read from its slot.
    let in_place = send.contiguous() == recv.contiguous();
    for (offset, len) in segments(send.len(), whole_elements(rounds.chunk(SHARED_CHUNK), reduction.unit())) {
        rounds.claim().await;
        if in_place || root != Some(team.rank) {
            rounds.outbox(len).copy_from(&send.slice(offset, len));
        }
        rounds.post(send.len());
        if root.is_some_and(|root| root != team.rank) {
            continue;
        }
        rounds.everyone().await;
        let agreement = rounds.agree(send.len());
        team.note(agreement);
        // A root must go on, as the others know nothing of it.
        if agreement.is_err() && root.is_none() {
            return;
        }
        let operand =
            |rank| if rank == team.rank && !in_place { send.slice(offset, len) } else { rounds.inbox(rank, len) };
        reduction.fold(team.size, operand, &recv.slice(offset, len));
    }
}

/// Two rounds per chunk: each rank reduces one part of it, and the receivers collect the parts.
pub(crate) async fn split<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    reduction: &Reduction,
    root: Option<usize>,
) {
    let (rounds, me, size) = (Rounds::new(team), team.rank, team.size);
    for (offset, len) in segments(send.len(), whole_elements(rounds.chunk(SHARED_SPLIT_CHUNK), reduction.unit())) {
        let (cuts, input) = (Cuts::even(len, reduction.unit(), size), send.slice(offset, len));
        rounds.claim().await;
        for others in [0..me, me + 1..size] {
            cuts.parts(&rounds.outbox(len), others.clone()).copy_from(&cuts.parts(&input, others));
        }
        rounds.post(send.len());
        rounds.everyone().await;
        if let Err(error) = rounds.agree(send.len()) {
            return team.note(Err(error));
        }

        rounds.claim().await;
        let operand = |rank| cuts.part(&if rank == me { input.clone() } else { rounds.inbox(rank, len) }, me);
        reduction.fold(size, operand, &rounds.outbox(cuts.len(me)));
        rounds.post(send.len());
        if root.is_none_or(|root| root == me) {
            for k in 0..size {
                let rank = team.ahead(k);
                rounds.arrival(rank).await;
                cuts.part(&recv.slice(offset, len), rank).copy_from(&rounds.inbox(rank, cuts.len(rank)));
            }
        }
    }
}
