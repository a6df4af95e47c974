//! Allreduce. In the algorithms `send` and `recv` are contiguous and may be the same.
//!
//! Each element is either reduced by one rank and copied, or by several with the same operands on the same sides, so
//! all ranks get the same bits.

mod butterfly;
mod ring;

use railmpi_datatype::Buffer;

use crate::area::reducing;
use crate::staging::Staging;
use crate::table::{Algorithm, Operation};
use crate::team::Team;
use crate::{Area, Channel, Error, Operands, Reduction, bcast, reduce};

/// Combines all ranks' operands on every rank.
#[inline]
pub async fn allreduce<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    if let Some(dense) = operands.dense(reduction).filter(|dense| dense.len() <= Area::SHORT && team.size > 1)
        && team.area().is_some()
        && channel.tuning().forced(Operation::Allreduce).is_none()
    {
        return reducing::short(team, dense).await;
    }
    any(team, operands, reduction).await
}

async fn any<C: Channel>(team: &mut Team<'_, C>, operands: &Operands, reduction: &Reduction) -> Result<(), Error> {
    let staging = Staging::new(team, operands, reduction, operands.count());
    let (send, recv) = staging.pack();
    match team.choose(Operation::Allreduce, send.len(), Some(reduction)) {
        Algorithm::TwoLevel => two_level(team, &send, &recv, reduction).await,
        algorithm => run(team, algorithm, &send, &recv, reduction).await,
    }
    staging.unpack();
    team.outcome()
}

async fn two_level<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction) {
    team.enter_host(0);
    reduce::one_level(team, send, recv, op, 0).await;
    if team.enter_leaders(0).is_some() {
        run(team, team.choose(Operation::Allreduce, recv.len(), Some(op)), recv, recv, op).await;
    }
    team.enter_host(0);
    bcast::one_level(team, recv, 0).await;
}

async fn run<C: Channel>(team: &mut Team<'_, C>, algorithm: Algorithm, send: &Buffer, recv: &Buffer, op: &Reduction) {
    match algorithm {
        _ if team.size == 1 => recv.copy_from(send),
        Algorithm::Shared => reducing::whole(team, send, recv, op, None).await,
        Algorithm::SharedSplit => reducing::split(team, send, recv, op, None).await,
        Algorithm::Linear => linear(team, send, recv, op).await,
        Algorithm::Ring => ring::whole(team, send, recv, op).await,
        Algorithm::SegmentedRing => ring::segmented(team, send, recv, op).await,
        Algorithm::ScatterAllgather => butterfly::scatter_allgather(team, send, recv, op).await,
        _ => butterfly::recursive_doubling(team, send, recv, op).await,
    }
}

/// Every rank gets every operand, so none depends on another's running twice.
async fn linear<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction) {
    let room = team.scratch(team.size * send.len());
    let operand = |rank: usize| room.slice(rank * send.len(), send.len());
    operand(team.rank).copy_from(send);
    team.exchange_with_all(|_| Some(send.clone()), |from| Some(operand(from))).await;
    op.fold(team.size, operand, recv);
}
