//! Collectives on intercommunicators.
//!
//! `local` spans this rank's group. `remote` addresses the other group, and only its size, `send` and `recv` are used.
//! Rank 0 speaks for its group where the data is short, and otherwise all ranks share the way across. MPI has no in-place form here, so `None` stands for no data.

use std::ops::Range;

use railmpi_datatype::Buffer;

use crate::partition::Cuts;
use crate::staging::Staging;
use crate::table::{DIRECT_RANKS, SPOKESMAN_BYTES};
use crate::team::{Requests, Team};
use crate::{Blocks, Channel, Error, Operands, Reduction, relay};

pub use {allgather as allgatherv, alltoall as alltoallv, gather as gatherv, scatter as scatterv};

/// A rank's part in a rooted operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// `MPI_ROOT`.
    Me,
    /// `MPI_PROC_NULL`: another rank of this group is the root.
    Bystander,
    /// This rank of the other group is the root.
    Remote(usize),
}

fn or_empty(buffer: Option<&Buffer>) -> Buffer {
    buffer.cloned().unwrap_or(Buffer::EMPTY)
}

/// Waits for the transfers that `start` starts with the other group, and gives the first error.
async fn across<C: Channel>(remote: &C, start: impl FnOnce(&Team<'_, C>) -> Requests<C>) -> Result<(), Error> {
    let team = &mut Team::remote(remote);
    let requests = start(team);
    team.wait(requests).await;
    team.outcome()
}

/// The two ranks 0 trade buffers, which must be filled.
async fn trade<C: Channel>(local: &C, remote: &C, data: Buffer, into: Buffer) -> Result<(), Error> {
    let team = &mut Team::remote(remote);
    team.demand_exact_lengths();
    if local.rank() == 0 {
        team.exchange(0, data, 0, into).await;
    }
    team.outcome()
}

/// Reduces this group's operands into `sum`, which is contiguous and counts only on rank 0.
async fn reduce_group<C: Channel>(local: &C, operands: &Operands, op: &Reduction, sum: &Buffer) -> Result<(), Error> {
    let team = &mut Team::new(local);
    let staging = Staging::new(team, operands, op, 0);
    crate::reduce::packed(team, &staging.pack().0, sum, op, 0).await;
    team.outcome()
}

/// The bytes of a whole operand on rank 0, and none elsewhere.
fn spokesman_bytes<C: Channel>(local: &C, operands: &Operands, reduction: &Reduction) -> usize {
    if local.rank() == 0 { reduction.bytes(operands.count()) } else { 0 }
}

/// Returns once every rank of both groups has entered.
pub async fn barrier<C: Channel>(local: &C, remote: &C) -> Result<(), Error> {
    let entered = crate::barrier(local).await;
    let traded = trade(local, remote, Buffer::EMPTY, Buffer::EMPTY).await;
    entered.and(traded).and(crate::bcast(local, &Buffer::EMPTY, 0).await)
}

/// Copies the root's `data` to every rank of the other group.
pub async fn bcast<C: Channel>(local: &C, remote: &C, data: &Buffer, root: Root) -> Result<(), Error> {
    match root {
        Root::Me => remote.send(0, data.clone()).await.map(drop),
        Root::Bystander => Ok(()),
        Root::Remote(root) => {
            let received = if local.rank() == 0 { remote.recv(root, data.clone()).await.map(drop) } else { Ok(()) };
            received.and(crate::bcast(local, data, 0).await)
        }
    }
}

/// Collects the other group's blocks, of any lengths, at the root.
pub async fn gather<C: Channel>(
    local: &C,
    remote: &C,
    send: Option<&Buffer>,
    recv: &Blocks,
    root: Root,
) -> Result<(), Error> {
    let (near, far) = (&mut Team::new(local), &mut Team::remote(remote));
    match root {
        Root::Me => {
            let spokesman: &[usize] = if far.size > DIRECT_RANKS { &[0] } else { &[] };
            let packet = far.swap_packets(Vec::new(), spokesman).await;
            relay::receive_rest(far, &packet, |from| recv.get(from)).await;
        }
        Root::Bystander => {}
        Root::Remote(root) if near.size > DIRECT_RANKS => {
            let (packet, has_left) = relay::collect(near, Some(&or_empty(send)), 0).await;
            if near.rank == 0 {
                far.swap_packets(vec![(root, packet)], &[]).await;
            }
            if !has_left {
                far.send(root, or_empty(send)).await;
            }
        }
        Root::Remote(root) => far.send(root, or_empty(send)).await,
    }
    near.outcome().and(far.outcome())
}

/// Deals the root's blocks, of any lengths, to the other group.
pub async fn scatter<C: Channel>(
    local: &C,
    remote: &C,
    send: &Blocks,
    recv: Option<&Buffer>,
    root: Root,
) -> Result<(), Error> {
    let (near, far) = (&mut Team::new(local), &mut Team::remote(remote));
    match root {
        Root::Me if far.size > DIRECT_RANKS => {
            let (packet, long) = relay::wrap(far, |to| send.get(to));
            far.swap_packets(vec![(0, packet)], &[]).await;
            far.wait(long.into_iter().map(|to| far.start_send(to, send.get(to))).collect::<Vec<_>>()).await;
        }
        Root::Me => far.wait((0..far.size).map(|to| far.start_send(to, send.get(to))).collect::<Vec<_>>()).await,
        Root::Bystander => {}
        Root::Remote(root) if near.size > DIRECT_RANKS => {
            let sources = [root];
            let packet = far.swap_packets(Vec::new(), if near.rank == 0 { &sources } else { &[] }).await;
            if !relay::deal(near, packet, &or_empty(recv), 0).await {
                far.recv(root, or_empty(recv)).await;
            }
        }
        Root::Remote(root) => far.recv(root, or_empty(recv)).await,
    }
    near.outcome().and(far.outcome())
}

/// Gives every rank the blocks, of any lengths, of the other group. Each rank receives an equal range of them.
pub async fn allgather<C: Channel>(local: &C, remote: &C, send: Option<&Buffer>, recv: &Blocks) -> Result<(), Error> {
    let (far, ours, theirs) = (&mut Team::remote(remote), local.size(), remote.size());
    let (packed, mut end) = (far.scratch(recv.total(0..theirs)), 0);
    let mut requests = vec![far.start_send(local.rank() * theirs / ours, or_empty(send))];
    let mut shares = Vec::with_capacity(ours);
    for rank in 0..ours {
        let start = end;
        for from in (rank * theirs).div_ceil(ours)..((rank + 1) * theirs).div_ceil(ours) {
            requests.extend((rank == local.rank()).then(|| far.start_recv(from, packed.slice(end, recv.len(from)))));
            end += recv.len(from);
        }
        shares.push(packed.slice(start, end - start));
    }
    far.wait(requests).await;
    let spread = crate::allgatherv(local, None, &Blocks::each(shares)).await;
    recv.unpack(0..theirs, &packed.all());
    far.outcome().and(spread)
}

/// Trades one block, of any length and type, with each rank of the other group.
pub async fn alltoall<C: Channel>(local: &C, remote: &C, send: Option<&Blocks>, recv: &Blocks) -> Result<(), Error> {
    let start = |far: &Team<'_, C>| {
        let peers = (0..far.size).map(|k| (local.rank() + k) % far.size);
        let data = |peer| send.map_or(Buffer::EMPTY, |send| send.get(peer));
        peers.flat_map(|peer| [far.start_recv(peer, recv.get(peer)), far.start_send(peer, data(peer))]).collect()
    };
    across(remote, start).await
}

/// Combines the other group's operands at the root.
pub async fn reduce<C: Channel>(
    local: &C,
    remote: &C,
    operands: &Operands,
    reduction: &Reduction,
    root: Root,
) -> Result<(), Error> {
    match root {
        Root::Me => {
            let far = &mut Team::remote(remote);
            far.demand_exact_lengths();
            far.recv(0, operands.output(operands.count(), reduction)).await;
            far.outcome()
        }
        Root::Bystander => Ok(()),
        Root::Remote(root) => {
            let sum = local.tuning().pool.take(spokesman_bytes(local, operands, reduction));
            let reduced = reduce_group(local, operands, reduction, &sum.all()).await;
            reduced.and(if local.rank() == 0 { remote.send(root, sum.all()).await.map(drop) } else { Ok(()) })
        }
    }
}

/// Combines the other group's operands on every rank.
pub async fn allreduce<C: Channel>(
    local: &C,
    remote: &C,
    operands: &Operands,
    reduction: &Reduction,
) -> Result<(), Error> {
    let output = operands.output(operands.count(), reduction);
    // Ranks pass the result on, and must do so before they have rounded it.
    let exact = local.tuning().pool.take(if reduction.converts() { output.len() } else { 0 });
    let into = if reduction.converts() { exact.all() } else { output.clone() };
    let outcome = allreduce_into(local, remote, operands, reduction, &into).await;
    output.copy_from(&exact.all());
    outcome
}

async fn allreduce_into<C: Channel>(
    local: &C,
    remote: &C,
    operands: &Operands,
    reduction: &Reduction,
    output: &Buffer,
) -> Result<(), Error> {
    if output.len() > SPOKESMAN_BYTES {
        let cuts = Cuts::even(output.len(), reduction.unit(), local.size());
        let parts = Blocks::each((0..local.size()).map(|rank| cuts.part(output, rank)).collect());
        let reduced = Box::pin(reduce_across(local, remote, operands, reduction, &parts.get(local.rank()))).await;
        return reduced.and(Box::pin(crate::allgatherv(local, None, &parts)).await);
    }
    let sum = local.tuning().pool.take(spokesman_bytes(local, operands, reduction));
    let reduced = reduce_group(local, operands, reduction, &sum.all()).await;
    let traded = trade(local, remote, sum.all(), output.clone()).await;
    reduced.and(traded).and(crate::bcast(local, output, 0).await)
}

/// Combines the other group's operands, and deals the result to this group by its own `counts`.
pub async fn reduce_scatter<C: Channel>(
    local: &C,
    remote: &C,
    operands: &Operands,
    counts: &[usize],
    reduction: &Reduction,
) -> Result<(), Error> {
    let (team, starts) = (&mut Team::new(local), crate::reduce_scatter::starts(counts, reduction));
    let (wanted, output) = (Cuts::At(&starts), operands.output(counts[team.rank], reduction));
    if reduction.bytes(operands.count()) > SPOKESMAN_BYTES {
        let cuts = Cuts::even(reduction.bytes(operands.count()), reduction.unit(), team.size);
        let (share, me) = (team.scratch(cuts.len(team.rank)), team.rank);
        team.note(Box::pin(reduce_across(local, remote, operands, reduction, &share.all())).await);
        recut(team, (&share.all(), cuts.range(me), wanted), (&output, wanted.range(me), cuts)).await;
        return team.outcome();
    }
    let len = spokesman_bytes(local, operands, reduction);
    let room = team.scratch(2 * len);
    let (ours, theirs) = (room.slice(0, len), room.slice(len, len));
    team.note(reduce_group(local, operands, reduction, &ours).await);
    team.note(trade(local, remote, ours, theirs.clone()).await);
    crate::scatter::varying(team, |rank| wanted.part(&theirs, rank), Some(&output), 0).await;
    team.outcome()
}

/// Each group shares out the reduction of its operands evenly. A rank then gets its own even `part` of the other's.
async fn reduce_across<C: Channel>(
    local: &C,
    remote: &C,
    operands: &Operands,
    op: &Reduction,
    part: &Buffer,
) -> Result<(), Error> {
    let (near, far) = (&mut Team::new(local), &mut Team::remote(remote));
    let staging = Staging::new(near, operands, op, 0);
    let send = staging.pack().0;
    let [ours, theirs] = [near.size, far.size].map(|size| Cuts::even(send.len(), op.unit(), size));
    let (sum, mine) = (far.scratch(part.len()), ours.range(near.rank));
    crate::reduce_scatter::packed(near, &send, ours, &sum.all(), op).await;
    recut(far, (&sum.all(), mine.clone(), theirs), (part, mine, theirs)).await;
    near.outcome().and(far.outcome())
}

/// A buffer, the range of a whole that it holds, and how the members with which it is traded have cut that whole.
type Held<'a> = (&'a Buffer, Range<usize>, Cuts<'a>);

/// Sends each member what it is to have of one buffer, and fills another from those who have its bytes.
async fn recut<C: Channel>(team: &mut Team<'_, C>, data: Held<'_>, into: Held<'_>) {
    let overlap = |(buffer, range, cuts): &Held<'_>, member: usize| {
        let (start, end) = (range.start.max(cuts.start(member)), range.end.min(cuts.start(member + 1)));
        (start < end).then(|| buffer.slice(start - range.start, end - start))
    };
    let mut started = Vec::new();
    for member in 0..team.size {
        match (overlap(&data, member), overlap(&into, member)) {
            (Some(data), Some(into)) if team.is_me(member) => into.copy_from(&data),
            (data, into) => {
                started.extend(data.map(|data| team.start_send(member, data)));
                started.extend(into.map(|into| team.start_recv(member, into)));
            }
        }
    }
    team.wait(started).await;
}
