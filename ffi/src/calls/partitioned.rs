//! Partitioned sends and receives.

use std::sync::Arc;

use railmpi_mpi::{Buffer, Info, Partitioned, Persistent, Rank, Restartable, Result, Tag, bail};

use super::communicator::CommRef;
use super::requests::{Handle, Nature, Pending};
use crate::handle::Object;
use crate::handler::Failure;
use crate::state::mpi;

fn prepared(operation: Arc<Partitioned>, comm: CommRef) -> Result<Handle> {
    let partitions = Arc::clone(&operation);
    let request = Restartable::new(Persistent::new(move || Ok(operation.start())));
    Ok(Pending::publish(Nature::Operation(request, Some(partitions)), Some(comm.into())))
}

pub fn prepare_send((data, partitions): (Buffer, usize), to: Rank, tag: Tag, comm: CommRef, _: Info) -> Result<Handle> {
    prepared(Partitioned::sender(comm, data, partitions, to, tag)?, comm)
}

pub fn prepare_recv(
    (into, partitions): (Buffer, usize),
    from: Rank,
    tag: Tag,
    comm: CommRef,
    _: Info,
) -> Result<Handle> {
    prepared(Partitioned::receiver(comm, into, partitions, from, tag)?, comm)
}

fn operation(pending: &Object<Pending>) -> Result<&Partitioned> {
    let Nature::Operation(_, Some(operation)) = &pending.nature else {
        bail!(Request, "the request is not a partitioned one")
    };
    Ok(operation)
}

pub fn ready_list(partitions: impl IntoIterator<Item = i32>, request: Handle) -> Result<(), Failure> {
    let pending = request.pending()?;
    operation(pending).and_then(|operation| operation.mark_ready(partitions)).map_err(|error| pending.blame(error))
}

pub fn ready(partition: i32, request: Handle) -> Result<(), Failure> {
    ready_list([partition], request)
}

pub fn ready_range(first: i32, last: i32, request: Handle) -> Result<(), Failure> {
    ready_list(first..=last, request)
}

pub fn arrived(request: Handle, partition: i32) -> Result<bool, Failure> {
    let check = |pending| {
        let operation = operation(pending)?;
        let look = || operation.has_arrived(partition).map(|arrived| (arrived || pending.is_settled()).then_some(()));
        Ok(mpi()?.test(|| look().transpose()).transpose()?.is_some())
    };
    if request.is_null() {
        return Ok(true);
    }
    let pending = request.pending()?;
    check(pending).map_err(|error| pending.blame(error))
}
