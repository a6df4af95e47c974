//! Point-to-point communication.

mod buffered;
mod notes;
mod packing;
mod partitioned;

use std::sync::Arc;

use railmpi_datatype::Buffer;
use railmpi_pml::{
    ANY, Caller, Context, ContextId, Engine, Mode, Outcome, Prospect, Received, RequestId, Selector, Started,
};

pub use buffered::SendBuffer;
pub use partitioned::Partitioned;

use self::packing::Packing;
use crate::comm::Owner;
use crate::driver::InEngine;
use crate::owned::Owned;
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
pub struct Message(Option<railmpi_pml::Message>, Packing);

impl Message {
    /// What a probe of [`Rank::NULL`] finds.
    pub const NULL: Self = Self(None, Packing::Verbatim);

    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.0.as_ref().map_or(Status::NULL, |message| message.summary().into())
    }

    /// Its context, unless it is [`Message::NULL`].
    pub fn context(&self) -> Option<ContextId> {
        self.0.as_ref().map(railmpi_pml::Message::context)
    }

    /// Its packed bytes, if they are here. It may then be discarded instead of received.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        self.0.as_ref()?.bytes()
    }

    #[inline]
    pub(crate) fn discard(self, mpi: &Mpi) {
        self.0.into_iter().for_each(|message| mpi.engine().discard(message));
    }

    /// Starts its receive.
    pub fn start_recv(self, mpi: &Mpi, into: Buffer) -> Request {
        let Some(message) = self.0 else { return Request::Complete(Status::NULL) };
        Request::Message(mpi.driver.recv_message(message, self.1.packed(mpi, into)))
    }
}

impl Comm {
    #[inline(always)]
    pub(crate) fn destination(&self, to: Rank, tag: Tag) -> Result<Option<usize>> {
        ensure!(tag.0 >= 0, Tag, "a send needs a tag that is neither negative nor MPI_ANY_TAG");
        self.check_tag(tag)?;
        self.checked(to)
    }

    /// What a receive asks for, unless its source is [`Rank::NULL`].
    #[inline(always)]
    fn selector(&self, from: Rank, tag: Tag) -> Result<Option<Selector>> {
        ensure!(tag.0 >= ANY, Tag, "tag {} is negative", tag.0);
        self.check_tag(tag)?;
        Ok((from == Rank::ANY || self.checked(from)?.is_some()).then_some(Selector { source: from.0, tag: tag.0 }))
    }

    /// The fast path of a standard eager send of one run of bytes. With `None` nothing has happened.
    #[inline(always)]
    fn try_run(&self, bytes: &[u8], to: Rank, tag: Tag, caller: Caller) -> Option<Started> {
        let to = Some(to.0 as u32 as usize).filter(|&to| to < self.peer_count() && self.takes_fast(tag))?;
        self.mpi().driver.send_run(self.context(Owner::Program), self.address(to, tag.0), bytes, caller)
    }

    /// The fast path of [`Comm::send`]. With `None` nothing has happened.
    #[inline(always)]
    pub fn send_run(&self, bytes: &[u8], to: Rank, tag: Tag) -> Option<Result<()>> {
        Some(self.finish_send(self.try_run(bytes, to, tag, Caller::Waits)?, "MPI_Send"))
    }

    /// The same for [`Comm::start_send`]. A send that is not complete at once gives its request.
    #[inline(always)]
    pub fn start_send_run(&self, bytes: &[u8], to: Rank, tag: Tag) -> Option<Option<RequestId>> {
        Some(if let Started::Pending(id) = self.try_run(bytes, to, tag, Caller::Leaves)? { Some(id) } else { None })
    }

    /// The fast path of [`Comm::start_recv`], in which `into` makes the buffer. With `None` nothing has happened.
    #[inline(always)]
    pub fn post_recv(&self, into: impl FnOnce() -> Buffer, from: Rank, tag: Tag) -> Option<RequestId> {
        self.mpi().driver.post_recv(self.context(Owner::Program), self.plain_selector(from, tag)?, into)
    }

    /// The same for [`Comm::recv`].
    #[inline(always)]
    pub fn recv_now(&self, into: impl Fn() -> Buffer, from: Rank, tag: Tag) -> Option<Status> {
        self.recv_selected("MPI_Recv", self.plain_selector(from, tag)?, into)
    }

    #[inline(always)]
    fn recv_selected(&self, call: &'static str, wanted: Selector, into: impl Fn() -> Buffer) -> Option<Status> {
        Some(match self.mpi().driver.recv_now(self.context(Owner::Program), wanted, into)? {
            Received::Done(summary) => summary.into(),
            Received::Pending(id) => self.mpi().wait_message(call, id),
        })
    }

    #[inline(always)]
    fn plain_selector(&self, from: Rank, tag: Tag) -> Option<Selector> {
        let valid = tag.0 >= ANY && (from == Rank::ANY || (from.0 as u32 as usize) < self.peer_count());
        valid.then_some(Selector { source: from.0, tag: tag.0 })
    }

    /// The same where no later check would find a tag that is too high.
    #[inline(always)]
    fn checked_selector(&self, from: Rank, tag: Tag) -> Option<Selector> {
        self.plain_selector(from, tag).filter(|_| tag == Tag::ANY || self.takes_fast(tag))
    }

    #[inline(never)]
    fn begin_send(&self, data: Buffer, to: Rank, tag: Tag, mode: SendMode, caller: Caller) -> Result<Started> {
        let mode = Mode { synchronous: mode == SendMode::Synchronous, caller };
        match self.destination(to, tag)? {
            _ if self.is_revoked() => Ok(Started::Pending(self.revoked_request())),
            Some(to) => {
                Ok(self.mpi().driver.send(self.context(Owner::Program), self.address(to, tag.0), data, mode)?)
            }
            None => Ok(Started::Done),
        }
    }

    #[cold]
    fn revoked_request(&self) -> RequestId {
        self.mpi().engine().doomed(self.context(Owner::Program), Outcome::Revoked)
    }

    fn recv_from_nobody(&self) -> Request {
        if self.is_revoked() { Request::Message(self.revoked_request()) } else { Request::Complete(Status::NULL) }
    }

    #[inline(always)]
    fn finish_send(&self, started: Started, call: &'static str) -> Result<()> {
        if let Started::Pending(id) = started { self.await_send(id, call) } else { Ok(()) }
    }

    #[inline(never)]
    fn await_send(&self, id: RequestId, call: &'static str) -> Result<()> {
        self.mpi().wait_message(call, id).checked().map(drop)
    }

    /// Sends a message.
    #[inline(always)]
    pub fn send(&self, data: Buffer, to: Rank, tag: Tag, mode: SendMode) -> Result<()> {
        let call = if mode == SendMode::Synchronous { "MPI_Ssend" } else { "MPI_Send" };
        self.finish_send(self.begin_send(self.packed(data), to, tag, mode, Caller::Waits)?, call)
    }

    /// Starts sending a copy of some bytes, which needs no looking after.
    pub(crate) fn send_copy(&self, bytes: &[u8], to: Rank, tag: Tag) -> Result<Option<Owned>> {
        match self.start_send_run(bytes, to, tag) {
            Some(None) => Ok(None),
            Some(Some(id)) => Owned::start(self.mpi(), Vec::new(), |_| Ok(Request::Message(id))).map(Some),
            None => Owned::send(self, bytes.into(), to, tag).map(Some),
        }
    }

    /// Starts a send.
    #[inline(always)]
    pub fn start_send(&self, data: Buffer, to: Rank, tag: Tag, mode: SendMode) -> Result<Request> {
        self.start_send_packed(self.packed(data), to, tag, mode)
    }

    /// The same for a buffer whose packed bytes travel as they are.
    #[inline(always)]
    pub(crate) fn start_send_packed(&self, data: Buffer, to: Rank, tag: Tag, mode: SendMode) -> Result<Request> {
        self.begin_send(data, to, tag, mode, Caller::Leaves).map(Request::from)
    }

    /// Receives a message. A failure after the match is in the status.
    #[inline(always)]
    pub fn recv(&self, into: Buffer, from: Rank, tag: Tag) -> Result<Status> {
        let into = self.packed(into);
        self.recv_now(|| into.clone(), from, tag).map_or_else(|| self.recv_any(into, from, tag), Ok)
    }

    #[inline(never)]
    fn recv_any(&self, into: Buffer, from: Rank, tag: Tag) -> Result<Status> {
        Ok(self.start_recv_packed(into, from, tag)?.wait(self.mpi(), "MPI_Recv"))
    }

    #[inline(always)]
    fn begin_recv(&self, wanted: Selector, into: Buffer) -> RequestId {
        self.mpi().driver.recv(self.context(Owner::Program), wanted, || self.peer_at(wanted.source), || into)
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn start_recv(&self, into: Buffer, from: Rank, tag: Tag) -> Result<Request> {
        self.start_recv_packed(self.packed(into), from, tag)
    }

    /// The same for a buffer whose packed bytes travel as they are.
    #[inline(always)]
    pub(crate) fn start_recv_packed(&self, into: Buffer, from: Rank, tag: Tag) -> Result<Request> {
        let Some(wanted) = self.selector(from, tag)? else { return Ok(self.recv_from_nobody()) };
        Ok(Request::Message(self.begin_recv(wanted, into)))
    }

    /// The fast path of [`Comm::exchange`], for two runs of bytes. They may be the same, since an eager send has finished
    /// with its own. With `None` nothing has happened.
    #[inline(never)]
    pub fn exchange_runs(
        &self,
        call: &'static str,
        (data, to, send_tag): (&Buffer, Rank, Tag),
        (into, from, tag): (&Buffer, Rank, Tag),
    ) -> Option<Result<Status>> {
        let wanted = into.contiguous().and(self.checked_selector(from, tag))?;
        let sending = self.try_run(data.as_bytes()?, to, send_tag, Caller::Waits)?;
        let post_and_wait = || self.mpi().wait_message(call, self.begin_recv(wanted, into.clone()));
        let received = self.recv_selected(call, wanted, || into.clone()).unwrap_or_else(post_and_wait);
        Some(self.finish_send(sending, call).map(|()| received))
    }

    /// Sends and receives at the same time. Neither is started unless both can be.
    pub fn exchange(&self, send: (Buffer, Rank, Tag), recv: (Buffer, Rank, Tag)) -> Result<Status> {
        const CALL: &str = "MPI_Sendrecv";
        self.selector(recv.1, recv.2)?;
        let sending = self.begin_send(self.packed(send.0), send.1, send.2, SendMode::Standard, Caller::Waits)?;
        let received = self.start_recv(recv.0, recv.1, recv.2)?.wait(self.mpi(), CALL);
        self.finish_send(sending, CALL).map(|()| received)
    }

    /// Starts that.
    pub fn start_exchange(&self, send: (Buffer, Rank, Tag), recv: (Buffer, Rank, Tag)) -> Result<Request> {
        self.selector(recv.1, recv.2)?;
        let (sending, mpi) = (self.start_send(send.0, send.1, send.2, SendMode::Standard)?, Arc::clone(self.mpi()));
        self.along_with(async move { sending.completion(&mpi).await }, recv)
    }

    /// Starts sending what a buffer holds now, and receiving into it.
    pub fn start_replace(&self, (data, to, send_tag): (Buffer, Rank, Tag), from: Rank, tag: Tag) -> Result<Request> {
        self.selector(from, tag)?;
        let sending = Owned::send(self, self.packed(data.clone()).to_vec(), to, send_tag)?;
        self.along_with(async move { sending.await.0 }, (data, from, tag))
    }

    /// Starts a receive whose request also waits for a send.
    fn along_with(
        &self,
        sending: impl Future<Output = Status> + Send + 'static,
        recv: (Buffer, Rank, Tag),
    ) -> Result<Request> {
        let (receiving, mpi) = (self.start_recv(recv.0, recv.1, recv.2)?, Arc::clone(self.mpi()));
        Ok(self.mpi().request(async move {
            let (sent, received) = (sending.await, receiving.completion(&mpi).await);
            if sent.error.is_some() { sent } else { received }
        }))
    }

    /// Prepares a send that can be started again and again.
    pub fn persistent_send(self: &Arc<Self>, data: Buffer, to: Rank, tag: Tag, mode: SendMode) -> Result<Persistent> {
        self.destination(to, tag)?;
        let (comm, data) = (Arc::clone(self), Kept::new(self.mpi(), data));
        Ok(Persistent::new(move || {
            let bytes = data.1.as_bytes().filter(|_| mode == SendMode::Standard);
            match bytes.and_then(|bytes| comm.try_run(bytes, to, tag, Caller::Leaves)) {
                Some(started) => Ok(started.into()),
                None => comm.start_send(data.buffer(), to, tag, mode),
            }
        }))
    }

    /// Prepares a receive that can be started again and again.
    pub fn persistent_recv(self: &Arc<Self>, into: Buffer, from: Rank, tag: Tag) -> Result<Persistent> {
        self.selector(from, tag)?;
        let (comm, into) = (Arc::clone(self), Kept::new(self.mpi(), into));
        Ok(Persistent::new(move || {
            match into.1.contiguous().and_then(|_| comm.post_recv(|| into.buffer(), from, tag)) {
                Some(id) => Ok(Request::Message(id)),
                None => comm.start_recv(into.buffer(), from, tag),
            }
        }))
    }

    /// Looks for a message, and waits for one if `call` names the wait.
    #[inline(always)]
    fn search<T>(
        &self,
        wanted: Selector,
        call: Option<&'static str>,
        look: impl Fn(&mut Engine, Context) -> Option<T>,
    ) -> Result<Option<T>> {
        let context = self.context(Owner::Program);
        let is_futile = |engine: &mut Engine| !self.is_healthy() && engine.prospect(context, wanted) != Prospect::Fine;
        let goal = InEngine::<_>(|engine: &mut Engine| {
            look(engine, context).map(Some).or_else(|| is_futile(engine).then_some(None))
        });
        match self.mpi().drive(self.mpi().persistence(call), goal) {
            Some(None) => Err(self.ailment()),
            found => Ok(found.flatten()),
        }
    }

    #[inline(always)]
    fn find(&self, from: Rank, tag: Tag, call: Option<&'static str>) -> Result<Option<Status>> {
        let Some(wanted) = self.selector(from, tag)? else { return Ok(Some(Status::NULL)) };
        Ok(self.search(wanted, call, |engine, context| engine.probe(context, wanted))?.map(Status::from))
    }

    fn take(&self, from: Rank, tag: Tag, call: Option<&'static str>) -> Result<Option<Message>> {
        let Some(wanted) = self.selector(from, tag)? else { return Ok(Some(Message::NULL)) };
        let found = self.search(wanted, call, |engine, context| engine.claim(context, wanted))?;
        Ok(found.map(|message| Message(Some(message), self.packing())))
    }

    /// Waits for a message that a receive would get.
    pub fn probe(&self, from: Rank, tag: Tag) -> Result<Status> {
        Ok(self.find(from, tag, Some("MPI_Probe"))?.expect("the search has waited"))
    }

    /// The fast path of [`Comm::try_probe`]. With `false` that must be asked.
    #[inline(always)]
    pub fn probes_in_vain(&self, from: Rank, tag: Tag) -> bool {
        let Some(wanted) = self.checked_selector(from, tag) else { return false };
        self.mpi().driver.turns_in_vain(|engine| engine.probe(self.context(Owner::Program), wanted).is_none())
            && self.is_healthy()
    }

    /// The message that a receive would get now.
    pub fn try_probe(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        self.find(from, tag, None)
    }

    /// Waits for a message, and takes it out of matching.
    pub fn claim(&self, from: Rank, tag: Tag) -> Result<Message> {
        Ok(self.take(from, tag, Some("MPI_Mprobe"))?.expect("the search has waited"))
    }

    /// The same within a task, for a message of plain bytes from any rank.
    pub(crate) async fn next_message(&self, tag: Tag) -> Message {
        let (context, wanted) = (self.context(Owner::Program), Selector { source: ANY, tag: tag.0 });
        let message = std::future::poll_fn(|task| self.mpi().driver.poll_claim(context, wanted, task)).await;
        Message(Some(message), Packing::Verbatim)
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
        self.1.clone().verbatim().contiguous().zip(Some(self.1.len()).filter(|&len| len >= Self::LEAST))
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
