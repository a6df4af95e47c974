//! Allreduce. In the algorithms `send` and `recv` are contiguous and may be the same.
//!
//! Each element is either reduced by one rank and copied, or by several with the same operands on the same sides, so
//! all ranks get the same bits. All but the rings keep to one [`order`](crate::order).

mod butterfly;
mod ring;

use railmpi_datatype::Buffer;

use crate::area::reducing;
use crate::staging::Staging;
use crate::table::{Algorithm, Operation};
use crate::team::Team;
use crate::{Channel, Error, Operands, Reduction, bcast, reduce};

/// Combines all ranks' operands on every rank.
pub async fn allreduce<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let staging = Staging::new(team, operands, reduction, operands.count());
    let (send, recv) = staging.pack();
    packed(team, &send, &recv, reduction).await;
    staging.unpack();
    team.outcome()
}

/// Reduces over a whole channel.
#[inline(always)]
pub(crate) async fn packed<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction) {
    match team.choose(Operation::Allreduce, send.len(), Some(op)) {
        Algorithm::TwoLevel => two_level(team, send, recv, op).await,
        algorithm => run(team, algorithm, send, recv, op).await,
    }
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
        Algorithm::Star if team.rank == 0 => hub(team, send, recv, op).await,
        Algorithm::Star => team.exchange(0, send.clone(), 0, recv.clone()).await,
        Algorithm::Split => reduce::split(team, send, recv, op, None).await,
        Algorithm::Ring => ring::whole(team, send, recv, op).await,
        Algorithm::SegmentedRing => ring::segmented(team, send, recv, op).await,
        Algorithm::ScatterAllgather => butterfly::scatter_allgather(team, send, recv, op).await,
        _ => butterfly::recursive_doubling(team, send, recv, op).await,
    }
}

/// The first rank gets every operand, and sends the result to all.
async fn hub<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction) {
    let room = team.scratch(team.size * send.len());
    let operand = |rank: usize| room.slice(rank * send.len(), send.len());
    operand(0).copy_from(send);
    team.exchange_with_all(|_| None, |from| Some(operand(from))).await;
    team.fold(op, operand, recv);
    team.exchange_with_all(|_| Some(recv.clone()), |_| None).await;
}

/// Every rank gets every operand, so none depends on another's running twice.
async fn linear<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction) {
    let room = team.scratch(team.size * send.len());
    let operand = |rank: usize| room.slice(rank * send.len(), send.len());
    operand(team.rank).copy_from(send);
    team.exchange_with_all(|_| Some(send.clone()), |from| Some(operand(from))).await;
    team.fold(op, operand, recv);
}
