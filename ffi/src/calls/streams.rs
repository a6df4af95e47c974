//! MPICH's operations on GPU streams. No communicator of railmpi has a stream, and without one they are errors.

use railmpi_mpi::{Buffer, Rank, Result, Tag, bail, ensure};

use super::communicator::CommRef;
use super::requests::Handle;
use crate::kind::status::StatusRef;

pub fn enqueue(_: Buffer, _: Rank, _: Tag, comm: CommRef) -> Result<Handle> {
    bail!(Comm, "{} has no GPU stream to enqueue on; railmpi does not support GPU streams", comm.label())
}

pub fn wait_all(requests: &mut [Handle], _: StatusRef) -> Result<()> {
    ensure!(
        requests.iter().all(|request| request.is_null()),
        Request,
        "the requests were not enqueued on a GPU stream"
    );
    Ok(())
}
