//! The origin's side of operations on a target that is not mapped here.
//!
//! Only a target with something unfinished or unflushed has a *link*, so a flush costs what the epoch has done. An
//! operation needs no task: its requests complete by themselves, and later calls reap them.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::task::{Context, Poll, ready};

use parking_lot::MutexGuard;
use railmpi_btl_api::Remote;
use railmpi_datatype::{Buffer, Datatype, LongDouble};
use railmpi_pml::OneSided;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::active_message::{Action, ActiveMessage, Claim, Elements, MOST_INLINE, malformed};
use super::active_message::{DATA, DESCRIPTION, GRANT, HEADER, REPLY};
use super::{Core, Description, Memory, Operation, Window};
use crate::comm::Owner;
use crate::driver::{NO_WAKER, Rouser};
use crate::owned::Owned;
use crate::{Error, Rank, Request, Result, SendMode, Status, Tag, ensure};

/// With so many unfinished operations on one target, the next waits for the older half.
const MOST_UNFINISHED: usize = 1024;

/// The most data of an access that is gathered with others, and the bytes with which those leave.
const LONGEST_GATHERED: usize = 256;
const MOST_GATHERED: usize = 3 << 10;

/// When a short access with no answer leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dispatch {
    Now,
    /// Ahead of the next active message. That is for epochs whose target sees nothing before they end.
    WithOthers,
}

/// An operation that was not complete at once.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    rank: usize,
    serial: u64,
}

/// What one operation waits for.
#[derive(Default)]
struct Unfinished {
    header: Option<Owned>,
    requests: SmallVec<[Request; 2]>,
    /// For a transfer by the rail itself, what to send instead if that refuses it after all.
    fallback: Option<Box<(Operation, Elements)>>,
}

#[derive(Default)]
struct Link {
    /// By their serial numbers.
    unfinished: VecDeque<(u64, Unfinished)>,
    /// The last active message and the last RDMA write that may not have taken effect yet.
    unflushed_message: Option<u64>,
    unflushed_write: Option<u64>,
    /// The first failure that nobody has heard of.
    error: Option<Error>,
    /// The active messages that have been gathered.
    outgoing: Vec<u8>,
}

/// Its lock also keeps each active message and the receive of its answer in step.
#[derive(Default)]
pub(super) struct Origin {
    links: FxHashMap<usize, Link>,
    /// The last link that was forgotten, for the sake of its memory.
    spare: Option<Link>,
    serial: u64,
    /// Where active messages are put together for a target with no link.
    bytes: Vec<u8>,
}

impl Origin {
    /// Notes that a target's operations up to `last` have taken effect.
    fn forget_flushed(&mut self, rank: usize, last: u64) {
        let Entry::Occupied(mut entry) = self.links.entry(rank) else { return };
        let link = entry.get_mut();
        link.unflushed_message.take_if(|serial| *serial <= last);
        link.unflushed_write.take_if(|serial| *serial <= last);
        if link.unfinished.is_empty() && !link.is_unflushed() && link.error.is_none() {
            self.spare = Some(entry.remove());
        }
    }
}

impl Link {
    fn is_unflushed(&self) -> bool {
        self.unflushed_message.or(self.unflushed_write).is_some()
    }
}

impl Core {
    pub fn send(&self, data: Buffer, to: usize, tag: Tag) -> Result<Request> {
        self.comm.start_send(data, Rank(to as i32), tag, SendMode::Standard)
    }

    pub fn recv(&self, into: Buffer, from: usize, tag: Tag) -> Result<Request> {
        self.comm.start_recv(into, Rank(from as i32), tag)
    }

    /// Sends an active message, behind those that have been gathered in `bytes`.
    fn post(&self, bytes: &mut Vec<u8>, rank: usize, message: &ActiveMessage) -> Result<Option<Owned>> {
        message.append_to(bytes, &[]);
        self.send_gathered(bytes, rank)
    }

    fn send_gathered(&self, bytes: &mut Vec<u8>, rank: usize) -> Result<Option<Owned>> {
        let sent = self.comm.send_copy(bytes, Rank(rank as i32), HEADER);
        bytes.clear();
        sent
    }

    /// Starts an operation as an active message. Says too whether it takes a flush to know that it has taken effect.
    fn post_access(
        &self,
        bytes: &mut Vec<u8>,
        rank: usize,
        (operation, dispatch): (&Operation, Dispatch),
        elements: Elements,
    ) -> Result<(Unfinished, bool)> {
        let (action, data, answer): (_, &[&Buffer], _) = match operation {
            Operation::Put(data) => (Action::Put, &[data], None),
            Operation::Get(into) => (Action::Get, &[], Some(into)),
            Operation::Accumulate(op, data, old) => (Action::accumulate(*op, old.is_some()), &[data], old.as_ref()),
            Operation::CompareSwap { new, expected, old } => (Action::CompareSwap, &[new, expected], Some(old)),
        };
        let (len, mut unfinished) = (data.iter().map(|part| part.len()).sum(), Unfinished::default());
        let (inline, following) = if len <= MOST_INLINE { (data, None) } else { (&[][..], data.first()) };
        ActiveMessage::Access { action, elements, len }.append_to(bytes, inline);
        if dispatch == Dispatch::Now || answer.is_some() || len > LONGEST_GATHERED || bytes.len() >= MOST_GATHERED {
            unfinished.header = self.send_gathered(bytes, rank)?;
        }
        if let Some(into) = answer {
            unfinished.requests.push(self.recv(into.clone(), rank, REPLY)?);
        }
        if let Some(&data) = following {
            unfinished.requests.push(self.send(data.clone(), rank, DATA)?);
        }
        // Only a dynamic window's target can refuse an access, so elsewhere an answer is as good as a flush.
        Ok((unfinished, !action.is_answered() || matches!(self.memory, Memory::Attached(_))))
    }

    /// Starts a transfer by the rail itself, if it can do that for this target.
    fn start_rdma(&self, rank: usize, kind: OneSided, local: &Buffer, offset: u64) -> Result<Option<Request>> {
        let (keys, peer) = (&self.targets[rank].facts.keys, self.comm.group().peer(rank));
        if keys.is_empty() || local.contiguous().is_none() || local.is_empty() {
            return Ok(None);
        }
        let mut engine = self.comm.mpi().engine();
        let Some(&Some((address, key))) = engine.rdma_port(peer)?.and_then(|port| keys.get(port)) else {
            return Ok(None);
        };
        let (context, remote) = (self.comm.context(Owner::Library), Remote { address: address + offset, key });
        Ok(Some(Request::Message(engine.one_sided(context, peer, kind, local.clone(), remote)?)))
    }

    #[inline(never)]
    pub fn start_remote(
        &self,
        rank: usize,
        (operation, dispatch): (Operation, Dispatch),
        offset: i64,
        count: usize,
        ty: &Datatype,
    ) -> Result<Option<Ticket>> {
        let (elements, start) = (Elements::new(offset, count, ty), (offset + ty.true_lb() as i64) as u64);
        // An adapter converts nothing.
        let is_verbatim = ty.is_dense() && (!ty.has_long_double() || self.long_double_of(rank) == LongDouble::NATIVE);
        let mut origin = self.origin.lock();
        let direct = match &operation {
            Operation::Put(data) if is_verbatim => self.start_rdma(rank, OneSided::Put, data, start)?,
            Operation::Get(into) if is_verbatim => {
                self.start_rdma(rank, OneSided::Get, &into.slice(0, count * ty.size()), start)?
            }
            _ => None,
        };
        origin.serial += 1;
        let Origin { links, spare, serial, .. } = &mut *origin;
        let (link, serial) = (links.entry(rank).or_insert_with(|| spare.take().unwrap_or_default()), *serial);
        let unfinished = if let Some(request) = direct {
            let is_delivered = || self.comm.mpi().engine().puts_are_delivered(self.comm.group().peer(rank));
            if matches!(operation, Operation::Put(_)) && !is_delivered() {
                link.unflushed_write = Some(serial);
            }
            Unfinished { header: None, requests: smallvec![request], fallback: Some(Box::new((operation, elements))) }
        } else {
            let (unfinished, needs_flush) =
                self.post_access(&mut link.outgoing, rank, (&operation, dispatch), elements)?;
            link.unflushed_message = needs_flush.then_some(serial).or(link.unflushed_message);
            unfinished
        };
        if unfinished.header.is_none() && unfinished.requests.iter().all(|request| matches!(request, Request::Done)) {
            return Ok(None);
        }
        link.unfinished.push_back((serial, unfinished));
        let older_half = link.unfinished.get(MOST_UNFINISHED / 2).filter(|_| link.unfinished.len() >= MOST_UNFINISHED);
        if let Some(&(last, _)) = older_half {
            drop(origin);
            self.run("an access to a window", poll_fn(|_| self.poll_up_to(rank, last)))?;
        }
        Ok(Some(Ticket { rank, serial }))
    }

    fn run<F: Future>(&self, call: &'static str, future: F) -> F::Output {
        self.comm.mpi().block_on(call, Rouser::Engine, future)
    }

    /// Polls the operation at this place of a link. It stays there, with nothing left to wait for.
    fn poll_one(&self, (rank, link): (usize, &mut Link), place: usize, task: &mut Context<'_>) -> Poll<()> {
        let (serial, unfinished) = &mut link.unfinished[place];
        while let Some(request) = unfinished.requests.last_mut() {
            let status = ready!(request.poll_last(self.comm.mpi(), task));
            unfinished.requests.pop();
            link.error = link.error.take().or(status.error);
            if let Some((operation, elements)) = unfinished.fallback.take().filter(|_| status.cancelled).map(|it| *it) {
                match self.post_access(&mut link.outgoing, rank, (&operation, Dispatch::Now), elements) {
                    Ok((again, _)) => {
                        (*unfinished, link.unflushed_message) = (again, link.unflushed_message.max(Some(*serial)))
                    }
                    Err(error) => _ = link.error.get_or_insert(error),
                }
            }
        }
        if let Some(header) = &mut unfinished.header {
            ready!(Pin::new(header).poll(task));
            unfinished.header = None;
        }
        Poll::Ready(())
    }

    /// Reaps a target's operations up to a serial number. It registers no waker, as a task may be waiting for one of them.
    fn poll_up_to(&self, rank: usize, last: u64) -> Poll<Result<()>> {
        let mut origin = self.origin.lock();
        let Some(link) = origin.links.get_mut(&rank) else { return Poll::Ready(Ok(())) };
        while link.unfinished.front().is_some_and(|(serial, _)| *serial <= last) {
            ready!(self.poll_one((rank, link), 0, &mut Context::from_waker(NO_WAKER)));
            link.unfinished.pop_front();
        }
        Poll::Ready(link.error.take().map_or(Ok(()), Err))
    }

    fn poll_ticket(&self, Ticket { rank, serial }: Ticket, task: &mut Context<'_>) -> Poll<Result<()>> {
        let mut origin = self.origin.lock();
        let Some(link) = origin.links.get_mut(&rank) else { return Poll::Ready(Ok(())) };
        if let Ok(place) = link.unfinished.binary_search_by_key(&serial, |(serial, _)| *serial) {
            ready!(self.poll_one((rank, link), place, task));
            link.unfinished.remove(place);
        }
        Poll::Ready(link.error.take().map_or(Ok(()), Err))
    }

    pub fn is_busy(&self, rank: usize) -> bool {
        self.origin.lock().links.contains_key(&rank)
    }

    /// The targets that have a link.
    pub fn busy_targets(&self) -> Vec<usize> {
        self.origin.lock().links.keys().copied().collect()
    }

    /// Waits until the operations that have been started on some targets are complete here.
    pub fn flush_locally(&self, call: &'static str, ranks: &[usize]) -> Result<()> {
        let last = self.origin.lock().serial;
        self.reap(call, ranks, last)
    }

    fn reap(&self, call: &'static str, ranks: &[usize], last: u64) -> Result<()> {
        ranks.iter().map(|&rank| self.run(call, poll_fn(|_| self.poll_up_to(rank, last)))).fold(Ok(()), Result::and)
    }

    /// Waits until they are complete there too, on all at the same time, and then gives up the lock of each that `unlocks`.
    pub fn flush(&self, call: &'static str, ranks: &[usize], unlocks: impl Fn(usize) -> bool) -> Result<()> {
        let last = self.origin.lock().serial;
        let mut outcome = self.reap(call, ranks, last);
        let mut origin = self.origin.lock();
        if ranks.iter().any(|&rank| unlocks(rank) || origin.links.get(&rank).is_some_and(Link::is_unflushed)) {
            outcome = outcome.and(MutexGuard::unlocked(&mut origin, || self.ask_targets(call, ranks, &unlocks))?);
        }
        ranks.iter().for_each(|&rank| origin.forget_flushed(rank, last));
        outcome
    }

    /// Asks the targets whether what has left has taken effect. The outer error is that of asking.
    fn ask_targets(&self, call: &'static str, ranks: &[usize], unlocks: &dyn Fn(usize) -> bool) -> Result<Result<()>> {
        let (mpi, mut outcome) = (self.comm.mpi(), Ok(()));
        let mut answers = SmallVec::<[(usize, Owned); 1]>::new();
        for &rank in ranks
            .iter()
            .filter(|rank| self.origin.lock().links.get(rank).is_some_and(|link| link.unflushed_write.is_some()))
        {
            // A read cannot pass the writes before it.
            let read = |byte| Ok(self.start_rdma(rank, OneSided::Get, &byte, 0)?.unwrap_or(Request::Done));
            answers.push((rank, Owned::start(mpi, vec![0], read)?));
        }
        for (_, read) in answers.drain(..) {
            outcome = outcome.and(self.run(call, read).0.checked().map(drop));
        }
        for &rank in ranks {
            let Origin { links, bytes, .. } = &mut *self.origin.lock();
            let answered = links.get(&rank).is_some_and(|link| link.unflushed_message.is_some());
            let message = if unlocks(rank) { ActiveMessage::Unlock { answered } } else { ActiveMessage::Flush };
            if answered || unlocks(rank) {
                self.post(links.get_mut(&rank).map_or(bytes, |link| &mut link.outgoing), rank, &message)?;
            }
            if answered {
                answers.push((rank, Owned::start(mpi, vec![0], |byte| self.recv(byte, rank, REPLY))?));
            }
        }
        for (rank, answer) in answers {
            outcome = outcome.and(check_flushed(rank, self.run(call, answer)));
        }
        Ok(outcome)
    }

    /// The same for all targets.
    pub fn flush_all(&self, call: &'static str) -> Result<()> {
        fence(SeqCst);
        self.flush(call, &self.busy_targets(), |_| false)
    }

    pub fn ask_for_description(&self, rank: usize) -> Result<Description> {
        let answer = Owned::start(self.comm.mpi(), vec![0; MOST_INLINE], |room| self.recv(room, rank, DESCRIPTION))?;
        self.post(&mut self.origin.lock().bytes, rank, &ActiveMessage::Describe)?;
        let (status, bytes) = self.run("an access to a window", answer);
        postcard::from_bytes(&bytes[..status.checked()?.len]).map_err(|_| malformed())
    }

    /// Asks a target's server for its lock, and waits for it if that is to be `answered`.
    pub fn lock(&self, call: &'static str, rank: usize, kind: Claim, answered: bool) -> Result<()> {
        self.post(&mut self.origin.lock().bytes, rank, &ActiveMessage::Lock { kind, answered })?;
        if answered {
            self.recv(Buffer::EMPTY, rank, GRANT)?.wait(self.comm.mpi(), call).checked().map(drop)
        } else {
            Ok(())
        }
    }
}

fn check_flushed(rank: usize, (status, refused): (Status, Vec<u8>)) -> Result<()> {
    status.checked()?;
    ensure!(refused == [0], RmaRange, "rank {rank} has refused an access to memory that is not in its window");
    Ok(())
}

impl Window {
    /// A request that completes once an operation is complete at the origin.
    pub fn request(&self, ticket: Ticket) -> Request {
        let core = Arc::clone(&self.core);
        self.core
            .comm
            .mpi()
            .request(poll_fn(move |task| core.poll_ticket(ticket, task).map(|outcome| Status::of(outcome.map(|()| 0)))))
    }

    /// Waits for that.
    pub fn finish(&self, ticket: Ticket) -> Result<()> {
        self.core.run("an access to a window", poll_fn(|task| self.core.poll_ticket(ticket, task)))
    }
}
