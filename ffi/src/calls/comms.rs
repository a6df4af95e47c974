//! Making, describing and freeing communicators.

use std::sync::Arc;

use railmpi_mpi::{Class, Comm, Group, Info, Likeness, RESOURCE_KEY, Rank, Result, SplitType, bail};

use super::attributes;
use super::communicator::{CommRef, Communicator, NewComm};
use super::groups::GroupRef;
use super::infos::InfoRef;
use super::requests::Handle;
use super::tools::events::Event;
use super::tools::registrations::raise;
use crate::abi::Abi;
use crate::handler::{Errhandler, Failure, Holder, Subject, check_suits};
use crate::kind::pointers::Text;
use crate::state::shared;
use crate::strings::with_length;

#[inline(always)]
pub fn size(comm: CommRef) -> Result<usize> {
    Ok(comm.size())
}

#[inline(always)]
pub fn rank(comm: CommRef) -> Result<usize> {
    Ok(comm.rank())
}

pub fn group(comm: CommRef) -> Result<Group> {
    Ok(comm.group().clone())
}

pub fn is_inter(comm: CommRef) -> Result<bool> {
    Ok(comm.is_inter())
}

pub fn remote_size(comm: CommRef) -> Result<usize> {
    comm.remote_group().map(Group::size)
}

pub fn remote_group(comm: CommRef) -> Result<Group> {
    comm.remote_group().cloned()
}

pub fn compare(one: CommRef, other: CommRef) -> Result<Likeness> {
    Ok(one.compare(other))
}

pub fn name<A: Abi>(comm: Option<CommRef>) -> Result<(String, usize)> {
    with_length(comm.map_or("MPI_COMM_NULL".into(), |comm| comm.name()), A::MAX_OBJECT_NAME)
}

pub fn set_name(comm: CommRef, name: Text) -> Result<()> {
    comm.set_name(&crate::strings::checked_name(&name));
    Ok(())
}

pub fn hints(comm: CommRef) -> Result<Info> {
    Ok(comm.hints())
}

pub fn set_hints(comm: CommRef, hints: Info) -> Result<()> {
    comm.set_hints(&hints);
    Ok(())
}

fn copy_of(comm: CommRef, twin: Arc<Comm>, hints: &Info) -> Result<NewComm> {
    twin.set_hints(hints);
    let copy = comm.child(twin);
    attributes::copy_all(comm, &copy).map(|()| copy)
}

pub fn duplicate(comm: CommRef) -> Result<NewComm> {
    duplicate_with(comm, Info::default())
}

pub fn duplicate_with(comm: CommRef, hints: Info) -> Result<NewComm> {
    copy_of(comm, comm.duplicate()?, &hints)
}

pub fn start_duplicate(comm: CommRef) -> Result<(NewComm, Handle)> {
    start_duplicate_with(comm, Info::default())
}

pub fn start_duplicate_with(comm: CommRef, hints: Info) -> Result<(NewComm, Handle)> {
    let (twin, request) = comm.start_duplicate();
    match copy_of(comm, twin, &hints) {
        Ok(copy) => Ok((copy, Handle::of(request, comm))),
        Err(error) => {
            request.release(comm.mpi());
            Err(error)
        }
    }
}

pub fn split(comm: CommRef, color: Option<usize>, key: i32) -> Result<Option<NewComm>> {
    comm.maybe_child(comm.split(color.map(|color| color as u64), key))
}

/// Open MPI has a type of split for each kind of hardware.
fn resource_of_split<A: Abi>(kind: i32) -> Option<&'static str> {
    let splits = [
        (A::COMM_TYPE_HWTHREAD, "hwthread"),
        (A::COMM_TYPE_CORE, "core"),
        (A::COMM_TYPE_L1CACHE, "l1cache"),
        (A::COMM_TYPE_L2CACHE, "l2cache"),
        (A::COMM_TYPE_L3CACHE, "l3cache"),
        (A::COMM_TYPE_SOCKET, "socket"),
        (A::COMM_TYPE_NUMA, "numa"),
        (A::COMM_TYPE_BOARD, "host"),
        (A::COMM_TYPE_HOST, "host"),
        (A::COMM_TYPE_CU, "mpi://world"),
        (A::COMM_TYPE_CLUSTER, "mpi://world"),
    ];
    splits.into_iter().find(|(known, _)| *known == Some(kind)).map(|(_, resource)| resource)
}

pub fn split_by_type<A: Abi>(comm: CommRef, kind: i32, key: i32, info: Option<InfoRef>) -> Result<Option<NewComm>> {
    let mut hints = info.map(|info| info.0.lock().clone()).unwrap_or_default();
    let resource = resource_of_split::<A>(kind).inspect(|resource| hints.set(RESOURCE_KEY, resource));
    let kind = match kind {
        _ if resource.is_some() => Some(SplitType::Guided),
        _ if kind == A::UNDEFINED => None,
        _ if kind == A::COMM_TYPE_SHARED => Some(SplitType::Shared),
        _ if kind == A::COMM_TYPE_HW_UNGUIDED => Some(SplitType::Unguided),
        _ if kind == A::COMM_TYPE_HW_GUIDED || kind == A::COMM_TYPE_RESOURCE_GUIDED => Some(SplitType::Guided),
        _ => bail!(Arg, "{kind} is not a way to split"),
    };
    let part = comm.split_by_type(kind, key, &hints)?;
    if let (Some(SplitType::Unguided), Some(info), Some(part)) = (kind, info, &part) {
        part.hints().get(RESOURCE_KEY).into_iter().for_each(|resource| info.0.lock().set(RESOURCE_KEY, resource));
    }
    comm.maybe_child(Ok(part))
}

pub fn create(comm: CommRef, group: GroupRef) -> Result<Option<NewComm>> {
    comm.maybe_child(comm.create(&group.0))
}

pub fn create_for_group(comm: CommRef, group: GroupRef, tag: i32) -> Result<Option<NewComm>> {
    comm.maybe_child(comm.create_for_group(&group.0, tag))
}

/// A communicator with no parent, whose errors go to `handler` from the start.
fn orphan(comm: Result<Option<Arc<Comm>>>, hints: &Info, handler: Errhandler) -> Result<Option<NewComm>, Failure> {
    check_suits(&handler, Holder::Comm)?;
    let comm = comm.map_err(|error| Failure::on(Some(Subject::Unborn(Holder::Comm, handler.clone())), error))?;
    Ok(comm.inspect(|comm| comm.set_hints(hints)).map(|comm| Communicator::orphan(comm, handler)))
}

pub fn from_group(group: GroupRef, label: Text, hints: Info, handler: Errhandler) -> Result<Option<NewComm>, Failure> {
    orphan(shared().and_then(|mpi| Comm::from_group(mpi, &group.0, &label.string())), &hints, handler)
}

pub fn inter_from_groups(
    local: (&Group, Rank),
    remote: (&Group, Rank),
    label: Text,
    hints: Info,
    handler: Errhandler,
) -> Result<Option<NewComm>, Failure> {
    let make = |mpi| {
        (local.0.size() != 0 && remote.0.size() != 0)
            .then(|| Comm::inter_from_groups(mpi, local, remote, &label.string()))
            .transpose()
    };
    orphan(shared().and_then(make), &hints, handler)
}

pub fn create_inter(
    comm: CommRef,
    leader: Rank,
    peers: Result<CommRef>,
    other: Result<Rank>,
    tag: i32,
) -> Result<NewComm> {
    let through = peers.and_then(|peers| Ok((&****peers, other?)));
    Ok(comm.child(comm.create_inter(leader, through, tag)?))
}

pub fn merge(comm: CommRef, high: bool) -> Result<NewComm> {
    Ok(comm.child(comm.merge(high)?))
}

pub fn free(comm: CommRef) -> Result<()> {
    if comm.users() != 0 {
        attributes::delete_all(comm)?;
        raise(Event::CommFreed, comm.handle(), comm.size() as i64);
        super::world::forget_parent(comm);
        comm.send_buffer().detach(comm.mpi());
    }
    comm.take_back(Class::Comm).map(drop)
}
