//! The target's side: a task that obeys orders one after another, whenever this rank makes progress.
//!
//! An order is checked like any bytes from a peer. One that is refused touches no memory; its data is dropped, its
//! answer is empty, and its origin hears of it at the next flush.

use std::collections::VecDeque;
use std::sync::Arc;

use railmpi_datatype::{Buffer, Op};
use rustc_hash::FxHashSet;

use super::order::{Action, DATA, Elements, GRANT, MOST_INLINE, ORDER, Order, REPLY, malformed};
use super::{Core, LockKind, Operation};
use crate::{Result, Tag, ensure};

/// The room for operands stays for the next accumulate, unless it has grown beyond this.
const MOST_KEPT: usize = 32 << 20;

/// Who holds this rank's lock, and who waits for it in the order of asking.
#[derive(Default)]
struct Locks {
    holders: usize,
    exclusive: bool,
    waiting: VecDeque<(usize, LockKind)>,
}

impl Locks {
    fn next_grant(&mut self) -> Option<usize> {
        let fits =
            |(_, kind): &mut (usize, LockKind)| self.holders == 0 || (!self.exclusive && *kind == LockKind::Shared);
        let (origin, kind) = self.waiting.pop_front_if(fits)?;
        (self.holders, self.exclusive) = (self.holders + 1, kind == LockKind::Exclusive);
        Some(origin)
    }
}

/// The bytes of a vector.
///
/// # Safety
/// The vector must be neither dropped nor resized while the buffer is in use.
unsafe fn view(bytes: &mut [u8]) -> Buffer {
    // SAFETY: the caller vouches for it.
    unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) }
}

impl Core {
    pub async fn serve(self: Arc<Self>) {
        let (mut locks, mut refused) = (Locks::default(), FxHashSet::default());
        let (mut bytes, mut operands) = (Vec::new(), Vec::new());
        loop {
            let message = self.comm.next_message(ORDER).await;
            let origin = message.status().source.0 as usize;
            bytes.resize(message.status().len, 0);
            // SAFETY: the receive is awaited at once.
            message.start_recv(self.comm.mpi(), unsafe { view(&mut bytes) }).completion(self.comm.mpi()).await;
            match postcard::take_from_bytes(&bytes) {
                Ok((Order::Access { action, elements, len }, inline)) => {
                    if self.obey(origin, action, &elements, len, inline, &mut operands).await.is_err() {
                        refused.insert(origin);
                    }
                    if operands.len() > MOST_KEPT {
                        operands = Vec::new();
                    }
                }
                Ok((Order::Lock(kind), _)) => locks.waiting.push_back((origin, kind)),
                Ok((order @ (Order::Flush | Order::Unlock(_)), _)) => {
                    locks.holders = locks.holders.saturating_sub(matches!(order, Order::Unlock(_)).into());
                    self.answer(origin, REPLY, vec![refused.remove(&origin).into()]);
                }
                Err(_) => _ = refused.insert(origin),
            }
            while let Some(origin) = locks.next_grant() {
                self.answer(origin, GRANT, Vec::new());
            }
        }
    }

    /// Sends bytes without waiting for their receiver.
    fn answer(&self, origin: usize, tag: Tag, mut bytes: Vec<u8>) {
        // SAFETY: the task keeps the bytes until the send is complete.
        let Ok(sending) = self.send(unsafe { view(&mut bytes) }, origin, tag) else { return };
        let mpi = Arc::clone(self.comm.mpi());
        let finish = async move {
            sending.completion(&mpi).await;
            drop(bytes);
        };
        self.comm.mpi().spawn(finish).detach();
    }

    /// Receives the data that follows an order. Into an empty buffer, that drops it.
    async fn take_data(&self, origin: usize, into: Buffer) -> Result<()> {
        self.recv(into, origin, DATA)?.completion(self.comm.mpi()).await.checked().map(drop)
    }

    async fn obey(
        &self,
        origin: usize,
        action: Action,
        elements: &Elements,
        len: usize,
        inline: &[u8],
        operands: &mut Vec<u8>,
    ) -> Result<()> {
        let follows = len > MOST_INLINE;
        let located = elements.datatype().and_then(|ty| {
            let target = self.memory.view(elements.offset, elements.count, &ty)?;
            ensure!(
                len <= 2 * target.len() && (follows || inline.len() == len),
                Intern,
                "the order's data has the wrong length"
            );
            Ok((target, ty.uniform()))
        });
        let outcome = match (located, action) {
            (Ok((target, _)), Action::Put) if follows => return self.take_data(origin, target).await,
            (Ok((target, _)), Action::Get) => {
                return self.send(target, origin, REPLY).map(|sending| sending.release(self.comm.mpi()));
            }
            (Ok((target, uniform)), _) => {
                operands.resize(operands.len().max(len), 0);
                // SAFETY: the vector is left alone until the order has been obeyed.
                let data = unsafe { view(&mut operands[..len]) };
                data.unpack(0, if follows { &[] } else { inline });
                let arrived = if follows { self.take_data(origin, data.clone()).await } else { Ok(()) };
                arrived.and_then(|()| self.change(&target, uniform, action, data))
            }
            (Err(cause), _) if follows => self.take_data(origin, Buffer::EMPTY).await.and(Err(cause)),
            (Err(cause), _) => Err(cause),
        };
        let verdict = outcome.as_ref().map(drop).map_err(Clone::clone);
        if action.is_answered() {
            self.answer(origin, REPLY, outcome.unwrap_or_default());
        }
        verdict
    }

    /// Changes the target, and returns its old bytes if they are wanted.
    fn change(
        &self,
        target: &Buffer,
        uniform: Option<railmpi_datatype::Basic>,
        action: Action,
        data: Buffer,
    ) -> Result<Vec<u8>> {
        let mut before = vec![0; if action.is_answered() { target.len() } else { 0 }];
        // SAFETY: the operation is over before `before` moves.
        let (old, half) = (unsafe { view(&mut before) }, data.len() / 2);
        let operation = match action {
            Action::Accumulate(op, fetches) => Operation::Accumulate(
                *Op::ALL.get(usize::from(op)).ok_or_else(malformed)?,
                data,
                fetches.then_some(old),
            ),
            Action::CompareSwap => {
                Operation::CompareSwap { new: data.slice(0, half), expected: data.slice(half, half), old }
            }
            Action::Put | Action::Get => Operation::Put(data),
        };
        let (_, control) = self.targets[self.comm.rank()].mapped.expect("a rank reaches itself");
        operation.apply(target, operation.check(target.len(), uniform)?, control);
        Ok(before)
    }
}
