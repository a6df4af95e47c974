//! The logarithmic allreduces. Nearest seats pair first and the lower is always the left operand, which keeps the
//! order that a non-commutative operation needs.

use railmpi_datatype::Buffer;

use crate::partition::{Cuts, Seating, doublings};
use crate::team::Team;
use crate::{Channel, Reduction};

/// Whole vectors are exchanged in every step.
pub(super) async fn recursive_doubling<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
) {
    let seating = Seating::new(team.size);
    let Some(seat) = seating.seat_of(team.rank) else { return sit_out(team, send, recv).await };
    let incoming = team.scratch(send.len());
    let mut partial = send;
    if seating.shares(team.rank) {
        team.recv(team.rank - 1, incoming.all()).await;
        op.combine(&incoming.all(), send, recv);
        partial = recv;
    }
    for bit in doublings(seating.seats) {
        let peer = seating.active_rank(seat ^ bit);
        team.exchange(peer, partial.clone(), peer, incoming.all()).await;
        in_order(op, (team.rank, partial), (peer, &incoming.all()), recv);
        partial = recv;
    }
    if seating.shares(team.rank) {
        team.send(team.rank - 1, recv.clone()).await;
    }
}

/// Halves the vector in every step until each seat has reduced one part, and then retraces the steps to gather them.
pub(super) async fn scatter_allgather<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
) {
    let seating = Seating::new(team.size);
    let Some(seat) = seating.seat_of(team.rank) else { return sit_out(team, send, recv).await };
    let cuts = Cuts::even(send.len(), op.unit(), seating.seats);
    let room = team.scratch(if seating.shares(team.rank) { send.len() } else { cuts.start(seating.seats / 2) });
    let mut partial = send;
    if seating.shares(team.rank) {
        team.recv(team.rank - 1, room.all()).await;
        op.combine(&room.all(), send, recv);
        partial = recv;
    }
    let (mut first, mut width) = (0, seating.seats);
    let parts = |whole: &Buffer, first: usize, width: usize| cuts.parts(whole, first..first + width);
    for bit in doublings(seating.seats) {
        let peer = seating.active_rank(seat ^ bit);
        width /= 2;
        first += if seat & bit == 0 { 0 } else { width };
        let kept = parts(partial, first, width);
        let incoming = room.slice(0, kept.len());
        team.exchange(peer, parts(partial, first ^ width, width), peer, incoming.clone()).await;
        in_order(op, (team.rank, &kept), (peer, &incoming), &parts(recv, first, width));
        partial = recv;
    }
    for bit in doublings(seating.seats).rev() {
        let peer = seating.active_rank(seat ^ bit);
        team.exchange(peer, parts(recv, first, width), peer, parts(recv, first ^ width, width)).await;
        (first, width) = (first & !width, 2 * width);
    }
    if seating.shares(team.rank) {
        team.send(team.rank - 1, recv.clone()).await;
    }
}

async fn sit_out<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer) {
    team.send(team.rank + 1, send.clone()).await;
    team.recv(team.rank + 1, recv.clone()).await;
}

/// Combines two ranks' operands, with the lower rank's on the left.
#[inline]
fn in_order(op: &Reduction, a: (usize, &Buffer), b: (usize, &Buffer), out: &Buffer) {
    let (left, right) = if a.0 < b.0 { (a.1, b.1) } else { (b.1, a.1) };
    op.combine(left, right, out);
}
