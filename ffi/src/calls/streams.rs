//! GPUs and MPICH's streams. No communicator of railmpi has a stream, and without one they are errors.

use railmpi_mpi::{Buffer, Class, Error, Rank, Result, Tag, bail, ensure};

use super::communicator::CommRef;
use super::requests::Handle;
use crate::abi::Abi;
use crate::kind::status::StatusRef;

pub fn takes_gpu_buffers() -> i32 {
    0
}

pub fn supports_gpu<A: Abi>(kind: i32) -> Result<bool> {
    ensure!(
        [A::GPU_SUPPORT_CUDA, A::GPU_SUPPORT_ZE, A::GPU_SUPPORT_HIP].contains(&kind),
        Arg,
        "{kind} is no kind of GPU"
    );
    Ok(takes_gpu_buffers() != 0)
}

/// No call makes a communicator whose ranks are threads.
pub fn is_of_threads(_: CommRef) -> Result<bool> {
    Ok(false)
}

#[cold]
pub fn lacking() -> Error {
    let cause = "railmpi lacks this extension of MPICH; turn it off in the program, or build that with railmpi's mpicc";
    Error::new(Class::UnsupportedOperation, cause)
}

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
