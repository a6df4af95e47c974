//! Buffered sends. The attached memory sets the limit; the copies themselves are on the heap.

use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_datatype::Buffer;

use crate::driver::{InFlight, Rouser};
use crate::owned::Owned;
use crate::{Comm, Mpi, Rank, Request, Result, Status, Tag, bail, ensure};

#[derive(Default)]
struct Space {
    /// The address and size of what is attached. An automatic buffer has no size.
    attached: Option<(usize, Option<usize>)>,
    used: usize,
}

/// The place where a process, session or communicator can have a buffer for its buffered sends.
#[derive(Default)]
pub struct SendBuffer {
    space: Mutex<Space>,
    sends: InFlight,
}

impl SendBuffer {
    /// Attaches the memory at `address`, which is only remembered. With no size there is no limit.
    pub fn attach(&self, address: usize, size: Option<usize>) -> Result<()> {
        let mut space = self.space.lock();
        ensure!(space.attached.is_none(), Buffer, "a buffer is attached already");
        space.attached = Some((address, size));
        Ok(())
    }

    /// Whether memory is attached.
    pub fn is_attached(&self) -> bool {
        self.space.lock().attached.is_some()
    }

    /// Waits for the sends in the buffer, and returns what was attached.
    pub fn detach(&self, mpi: &Mpi) -> Option<(usize, Option<usize>)> {
        mpi.block_on("MPI_Buffer_detach", Rouser::Engine, self.sends.ended_up_to(self.sends.last()));
        self.space.lock().attached.take()
    }

    /// A request that completes once the sends that are in the buffer now have left.
    pub fn start_flush(self: &Arc<Self>, mpi: &Mpi) -> Request {
        let (buffer, last) = (Arc::clone(self), self.sends.last());
        mpi.request(async move {
            buffer.sends.ended_up_to(last).await;
            Status::EMPTY
        })
    }

    fn reserve(&self, len: usize) -> Result<u64> {
        let mut space = self.space.lock();
        let Some((_, size)) = space.attached else { bail!(Buffer, "a buffered send needs MPI_Buffer_attach first") };
        let free = size.map_or(usize::MAX, |size| size.saturating_sub(space.used));
        ensure!(len <= free, Buffer, "a buffered send of {len} bytes does not fit into the {free} that are free");
        space.used += len;
        Ok(self.sends.begin())
    }

    fn free(&self, serial: u64, len: usize) {
        self.space.lock().used -= len;
        self.sends.end(serial);
    }

    /// Copies a message, and sends the copy.
    pub fn send(self: &Arc<Self>, comm: &Comm, data: &Buffer, to: Rank, tag: Tag) -> Result<()> {
        if comm.destination(to, tag)?.is_none() {
            return Ok(());
        }
        comm.refuse_if_revoked()?;
        let (buffer, len) = (Arc::clone(self), data.len());
        let serial = self.reserve(len).or_else(|_| {
            comm.mpi().progress();
            self.reserve(len)
        })?;
        let sending =
            Owned::send(comm, comm.packed(data.clone()).to_vec(), to, tag).inspect_err(|_| self.free(serial, len))?;
        let finish = async move {
            sending.await;
            buffer.free(serial, len);
        };
        comm.mpi().spawn(finish).detach();
        Ok(())
    }
}
