//! The collectives that move data. Each function says which arguments are significant on this rank.

use railmpi_mpi::{Blocks, Buffer, Collective, Info, Result, Root, ensure};

use super::bundle::{Part, Parts, Side};
use super::communicator::CommRef;
use super::requests::Handle;
use crate::kind::pointers::Address;

#[inline(always)]
pub fn run(operation: Collective, comm: CommRef) -> Result<()> {
    comm.collective(&operation)
}

pub fn start(operation: Collective, comm: CommRef) -> Result<Handle> {
    Ok(Handle::of(comm.start_collective(operation)?, comm))
}

pub fn prepare(operation: Collective, comm: CommRef, _: Info) -> Result<Handle> {
    Ok(Handle::persistent(comm.persistent_collective(operation)?, comm))
}

/// Whether this rank is the root, and whether it has a block of its own.
pub(super) fn roles(root: Root, comm: CommRef) -> Result<(bool, bool)> {
    comm.check_root(root)?;
    Ok(match root {
        Root::Remote(rank) => (!comm.is_inter() && rank == comm.rank(), true),
        _ => (root == Root::Me, false),
    })
}

/// Refuses a send buffer that is the receive buffer, which would go wrong in ways that are hard to find.
#[inline]
pub(super) fn check_apart(send: Address, recv: Address, moves_data: bool) -> Result<()> {
    ensure!(
        send != recv || send.pointer().is_null() || !moves_data,
        Buffer,
        "the send and receive buffers are the same; use MPI_IN_PLACE"
    );
    Ok(())
}

#[inline]
pub(super) fn check_in_place(at: Address, comm: CommRef) -> Result<()> {
    ensure!(at != Address::IN_PLACE || !comm.is_inter(), Buffer, "an intercommunicator does not take MPI_IN_PLACE");
    Ok(())
}

/// A rank's own block, and the blocks of all at the root.
fn rooted(own: Part, all: impl Side, root: Root, comm: CommRef) -> Result<(Option<Buffer>, Blocks)> {
    let (is_root, has_block) = roles(root, comm)?;
    let own = match (is_root, has_block) {
        (true, true) => own.buffer_unless_in_place()?,
        (false, true) => Some(own.buffer()?),
        (_, false) => Some(Buffer::EMPTY),
    };
    let all = if is_root { all.blocks(comm.peer_count())? } else { Blocks::NONE };
    if is_root && has_block {
        check_own_block(own.as_ref(), &all, comm)?;
    }
    Ok((own, all))
}

fn check_own_block(own: Option<&Buffer>, all: &Blocks, comm: CommRef) -> Result<()> {
    match own
        .filter(|own| !comm.is_inter() && !own.is_empty())
        .and_then(Buffer::contiguous)
        .zip(all.get(comm.rank().min(comm.peer_count() - 1)).contiguous())
    {
        Some((own, place)) => check_apart(Address::new(own), Address::new(place), true),
        None => Ok(()),
    }
}

#[inline]
pub fn barrier(_: CommRef) -> Result<Collective> {
    Ok(Collective::Barrier)
}

pub fn quiesce(comm: CommRef) -> Result<()> {
    comm.quiesce()
}

pub fn bcast(data: Part, root: Root, _: CommRef) -> Result<Collective> {
    Ok(Collective::Bcast(if root == Root::Bystander { Buffer::EMPTY } else { data.buffer()? }, root))
}

pub fn gather(send: Part, recv: Part, root: Root, comm: CommRef) -> Result<Collective> {
    rooted(send, recv, root, comm).map(|(own, all)| Collective::Gather(own, all, root))
}

pub fn gatherv(send: Part, recv: Parts<'_>, root: Root, comm: CommRef) -> Result<Collective> {
    rooted(send, recv, root, comm).map(|(own, all)| Collective::Gatherv(own, all, root))
}

pub fn scatter(send: Part, recv: Part, root: Root, comm: CommRef) -> Result<Collective> {
    rooted(recv, send, root, comm).map(|(own, all)| Collective::Scatter(all, own, root))
}

pub fn scatterv(send: Parts<'_>, recv: Part, root: Root, comm: CommRef) -> Result<Collective> {
    rooted(recv, send, root, comm).map(|(own, all)| Collective::Scatterv(all, own, root))
}

fn to_all(send: Part, recv: impl Side, comm: CommRef) -> Result<(Option<Buffer>, Blocks)> {
    check_in_place(send.address(), comm)?;
    let (own, all) = (send.buffer_unless_in_place()?, recv.blocks(comm.peer_count())?);
    check_own_block(own.as_ref(), &all, comm).map(|()| (own, all))
}

pub fn allgather(send: Part, recv: Part, comm: CommRef) -> Result<Collective> {
    to_all(send, recv, comm).map(|(own, all)| Collective::Allgather(own, all))
}

pub fn allgatherv(send: Part, recv: Parts<'_>, comm: CommRef) -> Result<Collective> {
    to_all(send, recv, comm).map(|(own, all)| Collective::Allgatherv(own, all))
}

fn each_to_each<S: Side>(send: S, recv: S, comm: CommRef) -> Result<(Option<Blocks>, Blocks)> {
    check_in_place(send.address(), comm)?;
    let (send, recv) = (send.blocks_unless_in_place(comm.peer_count())?, recv.blocks(comm.peer_count())?);
    let own = send.as_ref().filter(|_| !comm.is_inter()).map(|send| send.get(comm.rank()));
    check_own_block(own.as_ref(), &recv, comm).map(|()| (send, recv))
}

pub fn alltoall(send: Part, recv: Part, comm: CommRef) -> Result<Collective> {
    each_to_each(send, recv, comm).map(|(send, recv)| Collective::Alltoall(send, recv))
}

pub fn alltoallv<S: Side>(send: S, recv: S, comm: CommRef) -> Result<Collective> {
    each_to_each(send, recv, comm).map(|(send, recv)| Collective::Alltoallv(send, recv))
}

pub fn neighbor_allgather(send: Part, recv: impl Side, comm: CommRef) -> Result<Collective> {
    let (sources, destinations) = comm.neighbor_counts()?;
    let send = if destinations == 0 { Blocks::NONE } else { Blocks::repeat(send.buffer()?) };
    Ok(Collective::Neighbors(send, recv.blocks(sources)?))
}

pub fn neighbor_alltoall<S: Side>(send: S, recv: S, comm: CommRef) -> Result<Collective> {
    let (sources, destinations) = comm.neighbor_counts()?;
    Ok(Collective::Neighbors(send.blocks(destinations)?, recv.blocks(sources)?))
}
