//! Buffered sends. The attached memory sets the limit; the copies themselves are on the heap.

use std::collections::BTreeSet;
use std::sync::Arc;

use railmpi_datatype::Buffer;

use crate::progress::{Rouser, Signal};
use crate::{Comm, Mpi, Rank, Request, Result, SendMode, Status, Tag, bail, ensure};

#[derive(Default)]
struct Ledger {
    /// The address and size of what is attached. An automatic buffer has no size.
    attached: Option<(usize, Option<usize>)>,
    used: usize,
    /// The serial numbers of the sends that have not ended.
    pending: BTreeSet<u64>,
    serial: u64,
}

/// The place where a process, session or communicator can have a buffer for its buffered sends.
#[derive(Default)]
pub struct SendBuffer(Signal<Ledger>);

impl SendBuffer {
    /// Attaches the memory at `address`, which is only remembered. With no size there is no limit.
    pub fn attach(&self, address: usize, size: Option<usize>) -> Result<()> {
        self.0.update(|ledger| {
            ensure!(ledger.attached.is_none(), Buffer, "a buffer is attached already");
            ledger.attached = Some((address, size));
            Ok(())
        })
    }

    /// Whether memory is attached.
    pub fn is_attached(&self) -> bool {
        self.0.read(|ledger| ledger.attached.is_some())
    }

    /// Waits for the sends in the buffer, and returns what was attached.
    pub fn detach(self: &Arc<Self>, mpi: &Mpi) -> Option<(usize, Option<usize>)> {
        mpi.block_on("MPI_Buffer_detach", Rouser::Engine, self.emptied());
        self.0.update(|ledger| ledger.attached.take())
    }

    /// A request that completes once the sends that are in the buffer now have left.
    pub fn start_flush(self: &Arc<Self>, mpi: &Mpi) -> Request {
        mpi.request(self.emptied())
    }

    fn emptied(self: &Arc<Self>) -> impl Future<Output = Status> + use<> {
        let (buffer, last) = (Arc::clone(self), self.0.read(|ledger| ledger.serial));
        async move {
            buffer
                .0
                .until(|ledger| ledger.pending.first().is_none_or(|&oldest| oldest > last).then_some(Status::EMPTY))
                .await
        }
    }

    fn reserve(&self, len: usize) -> Result<u64> {
        self.0.update(|ledger| {
            let Some((_, size)) = ledger.attached else {
                bail!(Buffer, "a buffered send needs MPI_Buffer_attach first")
            };
            let free = size.map_or(usize::MAX, |size| size - ledger.used);
            ensure!(len <= free, Buffer, "a buffered send of {len} bytes does not fit into the {free} that are free");
            (ledger.used, ledger.serial) = (ledger.used + len, ledger.serial + 1);
            ledger.pending.insert(ledger.serial);
            Ok(ledger.serial)
        })
    }

    fn free(&self, serial: u64, len: usize) {
        self.0.update(|ledger| {
            ledger.used -= len;
            ledger.pending.remove(&serial);
        });
    }

    /// Copies a message, and sends the copy.
    pub fn send(self: &Arc<Self>, comm: &Comm, data: &Buffer, to: Rank, tag: Tag) -> Result<()> {
        if comm.destination(to, tag)?.is_none() {
            return Ok(());
        }
        let (buffer, mpi, len) = (Arc::clone(self), Arc::clone(comm.mpi()), data.len());
        let serial = self.reserve(len).or_else(|_| {
            mpi.progress();
            self.reserve(len)
        })?;
        let mut copy = data.to_vec();
        // SAFETY: the task keeps the copy until the send is complete.
        let sending = comm.start_send(unsafe { Buffer::bytes(copy.as_mut_ptr(), len) }, to, tag, SendMode::Standard);
        let sending = sending.inspect_err(|_| self.free(serial, len))?;
        let finish = async move {
            sending.completion(&mpi).await;
            drop(copy);
            buffer.free(serial, len);
        };
        comm.mpi().spawn(finish).detach();
        Ok(())
    }
}
