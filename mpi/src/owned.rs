//! Sends and receives that own their bytes, and so are safe to start.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use railmpi_datatype::Buffer;

use crate::{Comm, Mpi, Rank, Request, Result, SendMode, Status, Tag};

/// A future of the status and the bytes. If it is dropped early, the transfer goes on and keeps them.
pub(crate) struct Owned {
    mpi: Arc<Mpi>,
    request: Request,
    bytes: Vec<u8>,
}

impl Owned {
    /// `start` must give the buffer to the one request that it returns, and keep no copy.
    pub fn start(mpi: &Arc<Mpi>, mut bytes: Vec<u8>, start: impl FnOnce(Buffer) -> Result<Request>) -> Result<Self> {
        // SAFETY: the vector is neither touched nor freed until the request is complete.
        let request = start(unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) })?;
        Ok(Self { mpi: Arc::clone(mpi), request, bytes })
    }

    pub fn send(comm: &Comm, bytes: Vec<u8>, to: Rank, tag: Tag) -> Result<Self> {
        Self::start(comm.mpi(), bytes, |data| comm.start_send(data, to, tag, SendMode::Standard))
    }

    /// Ends it if it is complete, and gives its bytes. This makes no progress.
    pub fn try_finish(&mut self) -> Option<(Status, Vec<u8>)> {
        crate::driver::output_now(Pin::new(self))
    }
}

impl Future for Owned {
    type Output = (Status, Vec<u8>);

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { mpi, request, bytes } = &mut *self;
        request.poll(mpi, task).map(|status| (status, std::mem::take(bytes)))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !matches!(self.request, Request::Done | Request::Complete(_)) {
            let (mpi, bytes) = (Arc::clone(&self.mpi), std::mem::take(&mut self.bytes));
            let request = std::mem::replace(&mut self.request, Request::Done);
            self.mpi.spawn(async move { (request.completion(&mpi).await, bytes) }).detach();
        }
    }
}
