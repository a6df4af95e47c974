//! Collectives on intercommunicators.
//!
//! `local` spans this rank's group. `remote` addresses the other group, and only its size, `send` and `recv` are used.
//! Rank 0 speaks for its group. MPI has no in-place form here, so `None` stands for no data.

use railmpi_datatype::Buffer;

use crate::partition::Cuts;
use crate::staging::Staging;
use crate::team::{Requests, Team};
use crate::{Blocks, Channel, Error, Operands, Reduction};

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
    let team = &mut Team::new(remote);
    let requests = start(team);
    team.wait(requests).await;
    team.outcome()
}

/// The two ranks 0 trade buffers, which must be filled.
async fn trade<C: Channel>(local: &C, remote: &C, data: Buffer, into: Buffer) -> Result<(), Error> {
    let team = &mut Team::new(remote);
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
    _local: &C,
    remote: &C,
    send: Option<&Buffer>,
    recv: &Blocks,
    root: Root,
) -> Result<(), Error> {
    match root {
        Root::Me => {
            across(remote, |far| (0..far.size).map(|from| far.start_recv(from, recv.get(from))).collect()).await
        }
        Root::Bystander => Ok(()),
        Root::Remote(root) => remote.send(root, or_empty(send)).await.map(drop),
    }
}

/// Deals the root's blocks, of any lengths, to the other group.
pub async fn scatter<C: Channel>(
    _local: &C,
    remote: &C,
    send: &Blocks,
    recv: Option<&Buffer>,
    root: Root,
) -> Result<(), Error> {
    match root {
        Root::Me => across(remote, |far| (0..far.size).map(|to| far.start_send(to, send.get(to))).collect()).await,
        Root::Bystander => Ok(()),
        Root::Remote(root) => remote.recv(root, or_empty(recv)).await.map(drop),
    }
}

/// Gives every rank the blocks, of any lengths, of the other group.
pub async fn allgather<C: Channel>(local: &C, remote: &C, send: Option<&Buffer>, recv: &Blocks) -> Result<(), Error> {
    let far = &mut Team::new(remote);
    let (packed, mut requests) = (far.scratch(recv.total(0..remote.size())), Requests::<C>::new());
    if local.rank() == 0 {
        let mut offset = 0;
        for from in 0..remote.size() {
            requests.push(far.start_recv(from, packed.slice(offset, recv.len(from))));
            offset += recv.len(from);
        }
    }
    requests.push(far.start_send(0, or_empty(send)));
    far.wait(requests).await;
    let spread = crate::bcast(local, &packed.all(), 0).await;
    recv.unpack(0..remote.size(), &packed.all());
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
            let far = &mut Team::new(remote);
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
    let sum = local.tuning().pool.take(spokesman_bytes(local, operands, reduction));
    let output = operands.output(operands.count(), reduction);
    let reduced = reduce_group(local, operands, reduction, &sum.all()).await;
    let traded = trade(local, remote, sum.all(), output.clone()).await;
    reduced.and(traded).and(crate::bcast(local, &output, 0).await)
}

/// Combines the other group's operands, and deals the result to this group by its own `counts`.
pub async fn reduce_scatter<C: Channel>(
    local: &C,
    remote: &C,
    operands: &Operands,
    counts: &[usize],
    reduction: &Reduction,
) -> Result<(), Error> {
    let (team, len) = (&mut Team::new(local), spokesman_bytes(local, operands, reduction));
    let room = team.scratch(2 * len);
    let (ours, theirs) = (room.slice(0, len), room.slice(len, len));
    team.note(reduce_group(local, operands, reduction, &ours).await);
    team.note(trade(local, remote, ours, theirs.clone()).await);
    let (starts, output) =
        (crate::reduce_scatter::starts(counts, reduction), operands.output(counts[team.rank], reduction));
    crate::scatter::linear(team, |rank| Cuts::At(&starts).part(&theirs, rank), Some(&output), 0).await;
    team.outcome()
}
