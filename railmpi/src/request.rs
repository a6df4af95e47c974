//! Operations that own their buffers while they are under way.
//!
//! The engine points only into the heap memory of vectors, which a request may move but frees only once the operation
//! is complete. So forgetting a request leaks that memory, and corrupts nothing.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use railmpi_mpi::{self as mpi, SendMode};

use crate::element::view;
use crate::scalars::Scalars;
use crate::{Comm, Element, Error, Peer, Result, Status, Tag};

/// An operation that has been started, and that gives an `O` when it is complete.
///
/// It can be awaited on any executor. While it is, its task polls the transports and stays runnable.
///
/// Dropping it cancels a receive, and waits for anything else. Until then it owns its buffer:
///
/// ```compile_fail,E0382
/// fn touch(world: &railmpi::Comm, mut buffer: Vec<u8>) {
///     let request = world.start_recv(buffer, 0, 0);
///     buffer[0] = 1;
/// }
/// ```
#[must_use = "dropping a request waits for it, or cancels it"]
pub struct Request<'comm, O> {
    comm: &'comm Comm,
    /// Until the output has been handed over.
    flight: Option<(mpi::Request, O)>,
    ending: Ending<O>,
}

pub(crate) enum Ending<O> {
    Send,
    /// With what puts the status into the output, and what the elements are made of.
    Receive(fn(&mut O, Status), Scalars),
    /// With what keeps the input, and then says whether the program's own operator has failed.
    Collective(Box<dyn FnOnce() -> Result<()> + Send>),
}

impl<'comm, O> Request<'comm, O> {
    #[inline]
    pub(crate) fn new(comm: &'comm Comm, raw: mpi::Request, output: O, ending: Ending<O>) -> Self {
        Self { comm, flight: Some((raw, output)), ending }
    }

    /// Waits for the operation.
    #[inline]
    pub fn wait(mut self) -> Result<O> {
        self.finish()
    }

    /// Makes progress, and says whether [`Request::wait`] would return at once.
    pub fn test(&mut self) -> bool {
        let mpi = self.comm.raw.mpi();
        mpi.test(|| self.is_complete().then_some(())).is_some()
    }

    /// Tries to take back a receive. If no message had matched it, its status has no source. Others go on.
    pub fn cancel(&mut self) {
        if let (Some((raw, _)), Ending::Receive(..)) = (&self.flight, &self.ending) {
            raw.cancel(self.comm.raw.mpi());
        }
    }

    /// Waits until one of the requests is complete, removes it, and gives the index that it had. With no request it
    /// gives `None`.
    pub fn wait_any(requests: &mut Vec<Self>) -> Option<(usize, Result<O>)> {
        let mpi = requests.first()?.comm.raw.mpi();
        let index = mpi.wait("MPI_Waitany", || requests.iter_mut().position(Self::is_complete));
        Some((index, requests.remove(index).wait()))
    }

    /// The same if one is complete now, after making progress.
    pub fn test_any(requests: &mut Vec<Self>) -> Option<(usize, Result<O>)> {
        let index = requests.first()?.comm.raw.mpi().test(|| requests.iter_mut().position(Self::is_complete))?;
        Some((index, requests.remove(index).wait()))
    }

    fn is_complete(&mut self) -> bool {
        self.flight.as_mut().is_none_or(|(raw, _)| raw.status(self.comm.raw.mpi()).is_some())
    }

    #[inline]
    fn finish(&mut self) -> Result<O> {
        let (raw, mut output) = self.flight.take().expect("a request gives its output only once");
        let status = raw.wait(self.comm.raw.mpi(), "MPI_Wait");
        let status = match self.ending {
            Ending::Receive(_, scalars) => self.comm.received(scalars, status)?,
            _ => Status::of(status)?,
        };
        match std::mem::replace(&mut self.ending, Ending::Send) {
            Ending::Send => {}
            Ending::Receive(note, _) => note(&mut output, status),
            Ending::Collective(check) => check()?,
        }
        Ok(output)
    }
}

impl<O> Unpin for Request<'_, O> {}

impl<O> Future for Request<'_, O> {
    type Output = Result<O>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<O>> {
        if self.test() {
            return Poll::Ready(self.finish());
        }
        // No thread of ours watches the transports, so the task must come back by itself.
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<O> Drop for Request<'_, O> {
    #[inline]
    fn drop(&mut self) {
        if self.flight.is_none() {
            return;
        }
        self.cancel();
        if std::thread::panicking() {
            // The peers may never do their part, and a leak is better than a panic that hangs.
            std::mem::forget((self.flight.take(), std::mem::replace(&mut self.ending, Ending::Send)));
        } else {
            _ = self.finish();
        }
    }
}

impl<O> fmt::Debug for Request<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// # Messages that own their buffers
///
/// To lend a slice instead, use [`Comm::scope`].
impl Comm {
    /// Starts a send, which gives the vector back.
    #[inline]
    pub fn start_send<T: Element>(
        &self,
        data: Vec<T>,
        to: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Request<'_, Vec<T>>> {
        self.start_in_mode(data, to.into(), tag.into(), SendMode::Standard)
    }

    /// Starts a send that is complete only once a receive has matched it.
    pub fn start_send_synchronous<T: Element>(
        &self,
        data: Vec<T>,
        to: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Request<'_, Vec<T>>> {
        self.start_in_mode(data, to.into(), tag.into(), SendMode::Synchronous)
    }

    #[inline(always)]
    fn start_in_mode<T: Element>(
        &self,
        data: Vec<T>,
        to: Peer,
        tag: Tag,
        mode: SendMode,
    ) -> Result<Request<'_, Vec<T>>> {
        self.announce(Scalars::of::<T>(), data.len() * T::DATA_BYTES, to.0, tag.0);
        // SAFETY: the request keeps the vector until the send is complete.
        let raw = self.raw.start_send(unsafe { view(&data[..]) }, to.0, tag.0, mode);
        Ok(Request::new(self, raw.map_err(Error::of)?, data, Ending::Send))
    }

    /// Starts a receive into the elements of a vector, which it gives back with its length unchanged.
    #[inline]
    pub fn start_recv<T: Element>(
        &self,
        mut into: Vec<T>,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Request<'_, (Vec<T>, Status)>> {
        // SAFETY: the request keeps the vector until the receive is complete.
        let raw = self.raw.start_recv(unsafe { view(&raw mut into[..]) }, from.into().0, tag.into().0);
        let ending = Ending::Receive(|output: &mut (Vec<T>, Status), status| output.1 = status, Scalars::of::<T>());
        Ok(Request::new(self, raw.map_err(Error::of)?, (into, Status::default()), ending))
    }
}
