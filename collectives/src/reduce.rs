//! Reduce. In the algorithms `send` and `recv` are contiguous and may be the same; `recv` counts only at the root.

use std::ops::Range;

use railmpi_datatype::Buffer;

use crate::area::reducing;
use crate::partition::{Cuts, segments, whole_elements};
use crate::staging::Staging;
use crate::table::{Algorithm, Operation, PIPELINE_SEGMENT, RING_SEGMENT};
use crate::team::Team;
use crate::{Channel, Error, Operands, Reduction, gather, order, reduce_scatter};

/// Combines all ranks' operands at the root.
pub async fn reduce<C: Channel>(
    channel: &C,
    operands: &Operands,
    reduction: &Reduction,
    root: usize,
) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let received = if team.rank == root { operands.count() } else { 0 };
    let staging = Staging::new(team, operands, reduction, received);
    let (send, recv) = staging.pack();
    packed(team, &send, &recv, reduction, root).await;
    staging.unpack();
    team.outcome()
}

/// Reduces over a whole channel.
pub(crate) async fn packed<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    root: usize,
) {
    match team.choose(Operation::Reduce, send.len(), Some(op)) {
        Algorithm::TwoLevel => two_level(team, send, recv, op, root).await,
        algorithm => run(team, algorithm, send, recv, op, root).await,
    }
}

async fn two_level<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction, root: usize) {
    let is_root = team.rank == root;
    let leader = team.enter_host(root);
    let room = team.scratch(if team.rank == leader && !is_root { send.len() } else { 0 });
    let partial = if is_root { recv.clone() } else { room.all() };
    one_level(team, send, &partial, op, leader).await;
    if let Some(root) = team.enter_leaders(root) {
        one_level(team, &partial, recv, op, root).await;
    }
}

/// Reduces within a host or among leaders.
pub(crate) fn one_level<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    root: usize,
) -> impl Future<Output = ()> {
    run(team, team.choose(Operation::Reduce, send.len(), Some(op)), send, recv, op, root)
}

async fn run<C: Channel>(
    team: &mut Team<'_, C>,
    algorithm: Algorithm,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    root: usize,
) {
    match algorithm {
        _ if team.size == 1 => recv.copy_from(send),
        Algorithm::Shared => reducing::whole(team, send, recv, op, Some(root)).await,
        Algorithm::SharedSplit => reducing::split(team, send, recv, op, Some(root)).await,
        Algorithm::Pipeline => pipeline(team, send, recv, op, root).await,
        Algorithm::ScatterGather => scatter_gather(team, send, recv, op, root).await,
        Algorithm::Split => split(team, send, recv, op, Some(root)).await,
        _ => binomial(team, send, recv, op, root).await,
    }
}

/// Each partial result goes to the root if that is among its ranks, and otherwise to the first of them.
async fn binomial<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction, root: usize) {
    let (me, len) = (team.rank, send.len());
    let holder = |ranks: Range<usize>| if ranks.contains(&root) { root } else { ranks.start };
    let merges = order::merges(me, team.size);
    let held = merges.clone().take_while(|[left, right]| holder(left.start..right.end) == me).count();
    // Operands arrive in the two halves by turns, and each is combined where it lies.
    let room = team.scratch(held.min(2) * len);
    let mut partial = send.clone();
    for (turn, [left, right]) in merges.enumerate() {
        if turn == held {
            return team.send(holder(left.start..right.end), partial).await;
        }
        let (incoming, is_left) = (room.slice(turn % 2 * len, len), left.contains(&me));
        let out = if left.len() + right.len() == team.size { recv } else { &incoming };
        team.recv(holder(if is_left { right } else { left }), incoming.clone()).await;
        let (left, right) = if is_left { (&partial, &incoming) } else { (&incoming, &partial) };
        op.combine(left, right, out);
        partial = out.clone();
    }
}

/// Each rank gets one part of every operand straight from its owner, and hands its result to the root, or to all.
pub(crate) async fn split<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    root: Option<usize>,
) {
    let (me, size) = (team.rank, team.size);
    let receives = |rank| root.is_none_or(|root| root == rank);
    for (offset, len) in segments(send.len(), size * whole_elements(RING_SEGMENT, op.unit())) {
        let (cuts, input) = (Cuts::even(len, op.unit(), size), send.slice(offset, len));
        let room = team.scratch(size * cuts.len(me));
        let slot = |rank| room.slice(rank * cuts.len(me), cuts.len(me));
        team.exchange_with_all(|to| Some(cuts.part(&input, to)), |from| Some(slot(from))).await;
        let output = |rank| cuts.part(&recv.slice(offset, len), rank);
        // In place, a partial result would overwrite this rank's operand.
        let is_direct = receives(me) && send.contiguous() != recv.contiguous();
        let result = if is_direct { output(me) } else { slot(size - 1) };
        team.fold(op, |rank| if rank == me { cuts.part(&input, me) } else { slot(rank) }, &result);
        let started =
            team.start_with_all(|to| receives(to).then(|| result.clone()), |from| receives(me).then(|| output(from)));
        if receives(me) && !is_direct {
            output(me).copy_from(&result);
        }
        team.wait(started).await;
    }
}

/// A chain towards the root, in which each rank forwards one segment while it receives the next.
async fn pipeline<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction, root: usize) {
    let most = whole_elements(PIPELINE_SEGMENT, op.unit()).min(send.len().max(1));
    let room = team.scratch(2 * most);
    let mut sending = None;
    for (turn, (offset, len)) in segments(send.len(), most).enumerate() {
        let mut partial = send.slice(offset, len);
        if team.ahead(1) != root {
            let incoming = room.slice(turn % 2 * most, len);
            team.recv(team.ahead(1), incoming.clone()).await;
            let out = if team.rank == root { recv.slice(offset, len) } else { incoming.clone() };
            op.combine(&partial, &incoming, &out);
            partial = out;
        }
        let next = (team.rank != root).then(|| team.start_send(team.behind(1), partial));
        team.wait(std::mem::replace(&mut sending, next)).await;
    }
    team.wait(sending).await;
}

/// Each rank reduces one part round a ring, and the root collects them.
async fn scatter_gather<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction, root: usize) {
    let cuts = Cuts::even(send.len(), op.unit(), team.size);
    let mine = team.scratch(cuts.len(team.rank));
    reduce_scatter::ring(team, send, cuts, &mine.all(), op).await;
    gather::linear(team, Some(&mine.all()), |rank| cuts.part(recv, rank), root).await;
}
