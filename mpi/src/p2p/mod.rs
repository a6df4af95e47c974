//! Point-to-point communication.

mod buffered;
mod partitioned;

use std::sync::Arc;
use std::task::Poll;

use railmpi_datatype::Buffer;
use railmpi_pml::{ANY, Mode, RequestId, Selector, Started};

pub use buffered::SendBuffer;
pub use partitioned::Partitioned;

use crate::comm::Traffic;
use crate::{Comm, Mpi, Persistent, Rank, Request, Result, Status, Tag, ensure};

/// When a send is complete. A ready send is a standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// When its buffer is free.
    Standard,
    /// When a receive has matched it, too.
    Synchronous,
}

/// A message that a probe has taken out of matching.
#[must_use]
pub struct Message(Option<railmpi_pml::Message>);

impl Message {
    /// What a probe of [`Rank::NULL`] finds.
    pub const NULL: Self = Self(None);

    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.0.as_ref().map_or(Status::NULL, |message| message.summary().into())
    }

    /// The number of its context, unless it is [`Message::NULL`].
    pub fn context(&self) -> Option<u32> {
        self.0.as_ref().map(railmpi_pml::Message::context)
    }

    /// Starts its receive.
    pub fn start_recv(self, mpi: &Mpi, into: Buffer) -> Request {
        self.0.map_or(Request::Complete(Status::NULL), |message| {
            Request::Message(mpi.engine().recv_message(message, into))
        })
    }
}

impl Comm {
    #[inline(always)]
    pub(crate) fn destination(&self, to: Rank, tag: Tag) -> Result<Option<usize>> {
        ensure!(tag.0 >= 0, Tag, "a send needs a tag that is neither negative nor MPI_ANY_TAG");
        self.checked(to)
    }

    /// What a receive asks for, unless its source is [`Rank::NULL`].
    #[inline(always)]
    fn selector(&self, from: Rank, tag: Tag) -> Result<Option<Selector>> {
        ensure!(tag.0 >= ANY, Tag, "tag {} is negative", tag.0);
        Ok((from == Rank::ANY || self.checked(from)?.is_some()).then_some(Selector { source: from.0, tag: tag.0 }))
    }

    #[inline(always)]
    fn try_run(&self, bytes: &[u8], to: Rank, tag: Tag, mode: Mode) -> Option<Option<RequestId>> {
        let to = Some(to.0 as u32 as usize).filter(|&to| to < self.peer_count() && tag.0 >= 0)?;
        let ((peer, envelope), mut engine) = (self.address(to, tag.0), self.mpi().unshared_engine()?);
        let started = engine.send_run(self.context(Traffic::Program), peer, envelope, bytes, mode)?;
        if mode.attended {
            engine.end_burst();
        }
        Some(if let Started::Pending(id) = started { Some(id) } else { None })
    }

    /// The short way of [`Comm::send`], for a standard eager send of one run of bytes. With `None` nothing has happened.
    #[inline(always)]
    pub fn send_run(&self, bytes: &[u8], to: Rank, tag: Tag) -> Option<Result<()>> {
        Some(self.try_run(bytes, to, tag, Mode::BLOCKING)?.map_or(Ok(()), |id| self.finish_send(id, "MPI_Send")))
    }

    /// The same for [`Comm::start_send`]. A send that is not complete at once gives its request.
    #[inline(always)]
    pub fn start_send_run(&self, bytes: &[u8], to: Rank, tag: Tag) -> Option<Option<RequestId>> {
        self.try_run(bytes, to, tag, Mode::NONBLOCKING)
    }

    /// The short way of [`Comm::start_recv`], for one run of bytes when no message waits. With `None` nothing has happened.
    ///
    /// # Safety
    /// The bytes must stay valid until the receive is complete.
    #[inline(always)]
    pub unsafe fn post_recv(&self, into: *mut [u8], from: Rank, tag: Tag) -> Option<RequestId> {
        let valid = tag.0 >= ANY && (from == Rank::ANY || (from.0 as u32 as usize) < self.peer_count());
        let wanted = valid.then_some(Selector { source: from.0, tag: tag.0 })?;
        // SAFETY: the caller vouches for the bytes.
        let into = || unsafe { Buffer::bytes(into.cast(), into.len()) };
        self.mpi().unshared_engine()?.post(self.context(Traffic::Program), wanted, into)
    }

    /// Sends a message.
    #[inline(always)]
    pub fn send(&self, data: Buffer, to: Rank, tag: Tag, mode: SendMode) -> Result<()> {
        let base = data.contiguous().filter(|_| !data.is_empty() && mode == SendMode::Standard);
        // SAFETY: the buffer vouches for its bytes.
        let bytes = base.map(|base| unsafe { std::slice::from_raw_parts(base, data.len()) });
        bytes.and_then(|bytes| self.send_run(bytes, to, tag)).unwrap_or_else(|| self.send_any(data, to, tag, mode))
    }

    fn send_any(&self, data: Buffer, to: Rank, tag: Tag, mode: SendMode) -> Result<()> {
        let Some(to) = self.destination(to, tag)? else { return Ok(()) };
        let (mpi, (peer, envelope)) = (self.mpi(), self.address(to, tag.0));
        let mode = Mode { synchronous: mode == SendMode::Synchronous, attended: true };
        let mut engine = mpi.engine();
        match engine.send(self.context(Traffic::Program), peer, envelope, data, mode)? {
            Started::Done => {
                engine.end_burst();
                Ok(())
            }
            Started::Pending(id) => {
                drop(engine);
                self.finish_send(id, if mode.synchronous { "MPI_Ssend" } else { "MPI_Send" })
            }
        }
    }

    #[inline(never)]
    fn finish_send(&self, id: RequestId, call: &'static str) -> Result<()> {
        self.mpi().wait_message(call, id).checked().map(drop)
    }

    /// Starts a send.
    #[inline(always)]
    pub fn start_send(&self, data: Buffer, to: Rank, tag: Tag, mode: SendMode) -> Result<Request> {
        let Some(to) = self.destination(to, tag)? else { return Ok(Started::Done.into()) };
        let (peer, envelope) = self.address(to, tag.0);
        let mode = Mode { synchronous: mode == SendMode::Synchronous, attended: false };
        Ok(self.mpi().engine().send(self.context(Traffic::Program), peer, envelope, data, mode)?.into())
    }

    /// Receives a message. A failure after the match is in the status.
    #[inline(always)]
    pub fn recv(&self, into: Buffer, from: Rank, tag: Tag) -> Result<Status> {
        let Some(wanted) = self.selector(from, tag)? else { return Ok(Status::NULL) };
        Ok(match into.contiguous().map(|base| (base, into.len())) {
            Some((base, len)) => {
                // SAFETY: the buffer vouches for its bytes.
                self.mpi().receive(self.context(Traffic::Program), wanted, || unsafe { Buffer::bytes(base, len) })
            }
            None => self.recv_scattered(into, wanted),
        })
    }

    #[inline(never)]
    fn recv_scattered(&self, into: Buffer, wanted: Selector) -> Status {
        let mut engine = self.mpi().engine();
        let id = engine.recv(self.context(Traffic::Program), wanted, into);
        self.mpi().finish("MPI_Recv", engine, id).into()
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn start_recv(&self, into: Buffer, from: Rank, tag: Tag) -> Result<Request> {
        let Some(wanted) = self.selector(from, tag)? else { return Ok(Request::Complete(Status::NULL)) };
        Ok(Request::Message(self.mpi().engine().recv(self.context(Traffic::Program), wanted, into)))
    }

    /// Starts a send and a receive. Neither is started unless both can be.
    fn start_both(&self, send: (Buffer, Rank, Tag), recv: (Buffer, Rank, Tag)) -> Result<[Request; 2]> {
        self.selector(recv.1, recv.2)?;
        Ok([self.start_send(send.0, send.1, send.2, SendMode::Standard)?, self.start_recv(recv.0, recv.1, recv.2)?])
    }

    /// Sends and receives at the same time.
    pub fn exchange(&self, send: (Buffer, Rank, Tag), recv: (Buffer, Rank, Tag)) -> Result<Status> {
        let [sent, received] = self.start_both(send, recv)?.map(|request| request.wait(self.mpi(), "MPI_Sendrecv"));
        sent.checked().map(|_| received)
    }

    /// Starts that.
    pub fn start_exchange(&self, send: (Buffer, Rank, Tag), recv: (Buffer, Rank, Tag)) -> Result<Request> {
        Ok(self.both_of(self.start_both(send, recv)?, Vec::new()))
    }

    /// Starts sending what a buffer holds now, and receiving into it.
    pub fn start_replace(&self, (data, to, send_tag): (Buffer, Rank, Tag), from: Rank, tag: Tag) -> Result<Request> {
        let mut copy = data.to_vec();
        // SAFETY: the request keeps the copy until the send is complete.
        let copied = unsafe { Buffer::bytes(copy.as_mut_ptr(), copy.len()) };
        Ok(self.both_of(self.start_both((copied, to, send_tag), (data, from, tag))?, copy))
    }

    fn both_of(&self, [sending, receiving]: [Request; 2], kept: Vec<u8>) -> Request {
        let mpi = Arc::clone(self.mpi());
        self.mpi().request(async move {
            let (sent, received) = (sending.completion(&mpi).await, receiving.completion(&mpi).await);
            drop(kept);
            if sent.error.is_some() { sent } else { received }
        })
    }

    /// Prepares a send that can be started again and again.
    pub fn persistent_send(self: &Arc<Self>, data: Buffer, to: Rank, tag: Tag, mode: SendMode) -> Result<Persistent> {
        self.destination(to, tag)?;
        let (comm, data) = (Arc::clone(self), Kept::new(self.mpi(), data));
        Ok(Persistent::new(move || comm.start_send(data.buffer(), to, tag, mode)))
    }

    /// Prepares a receive that can be started again and again.
    pub fn persistent_recv(self: &Arc<Self>, into: Buffer, from: Rank, tag: Tag) -> Result<Persistent> {
        self.selector(from, tag)?;
        let (comm, into) = (Arc::clone(self), Kept::new(self.mpi(), into));
        Ok(Persistent::new(move || comm.start_recv(into.buffer(), from, tag)))
    }

    /// Looks for a message, and waits for one if `call` names the wait.
    fn search<T>(&self, call: Option<&'static str>, look: impl FnMut() -> Option<T>) -> Option<T> {
        self.mpi().end_burst();
        match call {
            Some(call) => Some(self.mpi().wait(call, look)),
            None => self.mpi().test(look),
        }
    }

    fn find(&self, from: Rank, tag: Tag, call: Option<&'static str>) -> Result<Option<Status>> {
        let Some(wanted) = self.selector(from, tag)? else { return Ok(Some(Status::NULL)) };
        Ok(self.search(call, || self.mpi().engine().probe(self.context(Traffic::Program), wanted)).map(Status::from))
    }

    fn take(&self, from: Rank, tag: Tag, call: Option<&'static str>) -> Result<Option<Message>> {
        let Some(wanted) = self.selector(from, tag)? else { return Ok(Some(Message::NULL)) };
        let claimed = self.search(call, || self.mpi().engine().claim(self.context(Traffic::Program), wanted));
        Ok(claimed.map(|message| Message(Some(message))))
    }

    /// Waits for a message that a receive would get.
    pub fn probe(&self, from: Rank, tag: Tag) -> Result<Status> {
        Ok(self.find(from, tag, Some("MPI_Probe"))?.expect("the search has waited"))
    }

    /// The message that a receive would get now.
    pub fn try_probe(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        self.find(from, tag, None)
    }

    /// Waits for a message, and takes it out of matching.
    pub fn claim(&self, from: Rank, tag: Tag) -> Result<Message> {
        Ok(self.take(from, tag, Some("MPI_Mprobe"))?.expect("the search has waited"))
    }

    /// The same within a task, for a message from any rank.
    pub(crate) async fn next_message(&self, tag: Tag) -> Message {
        let (context, wanted) = (self.context(Traffic::Program), Selector { source: ANY, tag: tag.0 });
        let claim = |task: &mut std::task::Context<'_>| {
            let mut engine = self.mpi().engine();
            let claimed = engine.claim(context, wanted);
            if claimed.is_none() {
                engine.wake_on_arrival(context, task.waker());
            }
            claimed.map_or(Poll::Pending, Poll::Ready)
        };
        Message(Some(std::future::poll_fn(claim).await))
    }

    /// The same, if there is one now.
    pub fn try_claim(&self, from: Rank, tag: Tag) -> Result<Option<Message>> {
        self.take(from, tag, None)
    }
}

/// The buffer of a persistent request, which rails may keep registered.
struct Kept(Arc<Mpi>, Buffer);

impl Kept {
    /// Shorter buffers are never registered.
    const LEAST: usize = 8 << 10;

    fn new(mpi: &Arc<Mpi>, buffer: Buffer) -> Self {
        let kept = Self(Arc::clone(mpi), buffer);
        kept.run().into_iter().for_each(|(base, len)| mpi.keep_memory(base, len));
        kept
    }

    fn run(&self) -> Option<(*mut u8, usize)> {
        self.1.contiguous().zip(Some(self.1.len()).filter(|&len| len >= Self::LEAST))
    }

    fn buffer(&self) -> Buffer {
        self.1.clone()
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.run().into_iter().for_each(|(base, len)| self.0.release_memory(base, len));
    }
}
