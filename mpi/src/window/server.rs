//! The target's side: a task that handles active messages, whenever this rank makes progress.
//!
//! Those of one origin take effect in order. Most are handled at once. One that must wait, for its payload or for the
//! lock, gets a task of its own, and its origin a queue, so that no other origin waits with it. Long puts that follow
//! each other wait for their payloads together.
//!
//! A message is checked like any bytes from a peer. One that is refused touches no memory; its data is dropped, its
//! answer is empty, and its origin hears of it at the next flush.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use railmpi_datatype::{Basic, Buffer, common_kernel, kernel};
use rustc_hash::{FxHashMap, FxHashSet};

use super::access::{Guard, Kernels};
use super::active_message::{
    Action, ActiveMessage, Claim, DATA, DESCRIPTION, Elements, GRANT, HEADER, MOST_INLINE, REPLY,
};
use super::{Core, LockKind, Operation};
use crate::owned::Owned;
use crate::{Message, Rank, Result, Tag, ensure};

/// The room for operands stays for the next accumulate, unless it has grown beyond this.
const MOST_KEPT: usize = 32 << 20;

/// Who holds this rank's lock, and who waits for it in the order of asking.
#[derive(Default)]
struct Locks {
    holders: usize,
    exclusive: bool,
    waiting: VecDeque<(usize, Claim)>,
    /// Those who have waited: the task of each, until it has heard that it has the lock.
    wakers: FxHashMap<usize, Option<Waker>>,
}

impl Locks {
    fn try_enter(&mut self, claim: Claim) -> bool {
        let exclusive = claim == Claim::Alone(LockKind::Exclusive);
        let fits = self.holders == 0 || !(self.exclusive || exclusive);
        if fits {
            (self.holders, self.exclusive) = (self.holders + 1, exclusive);
        }
        fits
    }

    /// Says whether it is granted at once. `MPI_Win_lock_all` takes its locks in any order, so it must not queue behind a
    /// writer, who may be waiting for another such caller.
    fn ask(&mut self, origin: usize, claim: Claim) -> bool {
        let granted = (self.waiting.is_empty() || claim == Claim::AmongAll) && self.try_enter(claim);
        if !granted {
            self.waiting.push_back((origin, claim));
            self.wakers.insert(origin, None);
        }
        granted
    }

    fn leave(&mut self) {
        self.holders = self.holders.saturating_sub(1);
        if self.holders == 0 {
            let mut is_first = true;
            for (origin, claim) in std::mem::take(&mut self.waiting) {
                if (is_first || claim == Claim::AmongAll) && self.try_enter(claim) {
                    self.wakers.remove(&origin).flatten().into_iter().for_each(Waker::wake);
                } else {
                    is_first = false;
                    self.waiting.push_back((origin, claim));
                }
            }
        }
    }

    fn poll_granted(&mut self, origin: usize, waker: &Waker) -> Poll<()> {
        self.wakers.get_mut(&origin).map_or(Poll::Ready(()), |known| {
            *known = Some(waker.clone());
            Poll::Pending
        })
    }
}

#[derive(Default)]
pub(super) struct Server {
    locks: Locks,
    /// The origins that have had an access refused since their last flush.
    refused: FxHashSet<usize>,
    /// For each origin that is held up, its later messages.
    queues: FxHashMap<usize, VecDeque<Message>>,
    spare_operands: Vec<u8>,
}

/// The elements that an access is on, their one predefined type, and what combines their packed bytes.
type Located = (Buffer, (Option<Basic>, Kernels));

/// What a message still waits for.
enum Delay {
    Header(Owned),
    /// Its target, unless it is refused.
    Data(Action, usize, Option<Located>),
    Lock {
        answered: bool,
    },
}

impl Core {
    pub async fn serve(self: Arc<Self>) {
        loop {
            let message = self.comm.next_message(HEADER).await;
            let origin = message.status().source.0 as usize;
            if let Some(queue) = self.server.lock().queues.get_mut(&origin) {
                queue.push_back(message);
                continue;
            }
            if let Some(delay) = self.receive(origin, message) {
                self.server.lock().queues.insert(origin, VecDeque::new());
                self.comm.mpi().spawn(Arc::clone(&self).serve_origin(origin, delay)).detach();
            }
        }
    }

    /// Serves an origin that is held up, until its queue is empty.
    async fn serve_origin(self: Arc<Self>, origin: usize, first: Delay) {
        let (mut next, mut puts) = (Some(first), VecDeque::new());
        loop {
            while let Some(delay) = next.take() {
                match delay {
                    Delay::Data(Action::Put, _, Some((target, _))) => puts.extend(self.recv(target, origin, DATA)),
                    delay => next = self.overcome(origin, delay).await,
                }
            }
            while let Some(put) = puts.pop_front_if(|_| !self.has_long_put_next(origin)) {
                put.completion(self.comm.mpi()).await.error.into_iter().for_each(|_| self.refuse(origin));
            }
            let mut server = self.server.lock();
            let Some(message) = server.queues.get_mut(&origin).and_then(VecDeque::pop_front) else {
                server.queues.remove(&origin);
                return;
            };
            drop(server);
            next = self.receive(origin, message);
        }
    }

    fn has_long_put_next(&self, origin: usize) -> bool {
        let server = self.server.lock();
        let next = server.queues.get(&origin).and_then(|queue| postcard::from_bytes(queue.front()?.bytes()?).ok());
        matches!(next, Some(ActiveMessage::Access { action: Action::Put, len, .. }) if len > MOST_INLINE)
    }

    fn receive(&self, origin: usize, message: Message) -> Option<Delay> {
        let mpi = self.comm.mpi();
        let Some(bytes) = message.bytes() else {
            let room = vec![0; message.status().len];
            return Owned::start(mpi, room, |into| Ok(message.start_recv(mpi, into))).ok().map(Delay::Header);
        };
        let delay = self.handle(origin, bytes);
        message.discard(mpi);
        delay
    }

    /// Handles the accesses that have been gathered, and then the last active message.
    fn handle(&self, origin: usize, mut bytes: &[u8]) -> Option<Delay> {
        loop {
            match postcard::take_from_bytes(bytes) {
                Ok((ActiveMessage::Access { action, elements, len }, rest)) if len <= MOST_INLINE.min(rest.len()) => {
                    self.access(origin, action, self.locate(&elements, len).ok(), &rest[..len]);
                    bytes = Some(&rest[len..]).filter(|rest| !rest.is_empty())?;
                }
                last => return self.handle_last(origin, last.map(|(message, _)| message)),
            }
        }
    }

    fn handle_last(&self, origin: usize, message: postcard::Result<ActiveMessage>) -> Option<Delay> {
        match message {
            Ok(ActiveMessage::Access { action, elements, len }) if len > MOST_INLINE => {
                return Some(Delay::Data(action, len, self.locate(&elements, len).ok()));
            }
            Ok(ActiveMessage::Access { action, .. }) => self.access(origin, action, None, &[]),
            Ok(ActiveMessage::Lock { kind, answered }) => {
                if !self.server.lock().locks.ask(origin, kind) {
                    return Some(Delay::Lock { answered });
                }
                self.grant(origin, answered);
            }
            Ok(ActiveMessage::Flush) => self.confirm(origin),
            Ok(ActiveMessage::Unlock { answered }) => {
                self.server.lock().locks.leave();
                if answered {
                    self.confirm(origin);
                }
            }
            Ok(ActiveMessage::Describe) => {
                let facts = postcard::to_allocvec(&self.targets[self.comm.rank()].facts);
                self.answer(origin, DESCRIPTION, &facts.expect("a vector takes any length"));
            }
            Err(_) => self.refuse(origin),
        }
        None
    }

    async fn overcome(&self, origin: usize, delay: Delay) -> Option<Delay> {
        match delay {
            Delay::Header(header) => return self.handle(origin, &header.await.1),
            Delay::Lock { answered } => {
                poll_fn(|task| self.server.lock().locks.poll_granted(origin, task.waker())).await;
                self.grant(origin, answered);
            }
            Delay::Data(action, len, target) => {
                // Into no room at all, the data of a refused access is dropped.
                let (len, mut room) =
                    (if target.is_some() { len } else { 0 }, std::mem::take(&mut self.server.lock().spare_operands));
                room.resize(room.len().max(len), 0);
                let operands = Owned::start(self.comm.mpi(), room, |room| self.recv(room.slice(0, len), origin, DATA));
                let (status, room) = operands.ok()?.await;
                self.access(
                    origin,
                    action,
                    target.filter(|_| status.error.is_none() && status.len == len),
                    &room[..len],
                );
                if room.len() <= MOST_KEPT {
                    self.server.lock().spare_operands = room;
                }
            }
        }
        None
    }

    fn locate(&self, elements: &Elements, len: usize) -> Result<Located> {
        let ty = elements.datatype()?;
        let target = self.memory.view(elements.offset, elements.count, &ty)?;
        ensure!(len <= 2 * target.len(), Intern, "the data has the wrong length");
        let kernels = if ty.has_long_double() && self.comm.converts() { common_kernel } else { kernel };
        Ok((self.comm.packed(target), (ty.uniform(), kernels)))
    }

    /// Makes an access whose data is here, and answers it.
    fn access(&self, origin: usize, action: Action, target: Option<Located>, data: &[u8]) {
        let (_, control) = self.targets[self.comm.rank()].mapped.expect("a rank reaches itself");
        let old = match (target, action) {
            (Some((target, _)), Action::Get) => {
                return self
                    .send(target, origin, REPLY)
                    .into_iter()
                    .for_each(|sending| sending.release(self.comm.mpi()));
            }
            (target, _) => target.and_then(|(target, kind)| {
                Operation::serve(action, data, &target, kind, Guard(control, &self.comm)).ok()
            }),
        };
        if old.is_none() {
            self.refuse(origin);
        }
        if action.is_answered() {
            self.answer(origin, REPLY, &old.unwrap_or_default());
        }
    }

    fn refuse(&self, origin: usize) {
        self.server.lock().refused.insert(origin);
    }

    fn confirm(&self, origin: usize) {
        let refused = self.server.lock().refused.remove(&origin);
        self.answer(origin, REPLY, &[refused.into()]);
    }

    fn grant(&self, origin: usize, answered: bool) {
        if answered {
            self.answer(origin, GRANT, &[]);
        }
    }

    /// Sends bytes without waiting for their receiver. One that cannot be reached needs none.
    fn answer(&self, origin: usize, tag: Tag, bytes: &[u8]) {
        _ = self.comm.send_copy(bytes, Rank(origin as i32), tag);
    }
}
