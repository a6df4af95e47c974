//! The origin's side of operations on a target that is not mapped here.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use railmpi_btl_api::Remote;
use railmpi_datatype::{Buffer, Datatype};
use railmpi_pml::{Exposed, OneSided};

use super::memory::Span;
use super::order::{Action, DATA, Elements, MOST_INLINE, ORDER, Order, REPLY};
use super::{Core, Operation};
use crate::comm::Owner;
use crate::driver::InFlight;
use crate::{Comm, Rank, Request, Result, SendMode, Status, Tag, ensure};

/// What is under way to one target.
#[derive(Default)]
pub(super) struct Link {
    /// The target's address and key on each of its rails.
    keys: Vec<Option<(u64, u64)>>,
    operations: InFlight,
    /// Whether an order or an RDMA write may not have taken effect there yet.
    has_ordered: AtomicBool,
    has_written: AtomicBool,
}

/// The requests of one order, and the bytes that they need.
pub(super) struct Posted(Vec<Request>, #[expect(dead_code, reason = "a send is reading it")] Vec<u8>);

impl Link {
    /// Registers this rank's memory on the rails that have true RDMA, unless `needless`, and learns the others' keys.
    pub fn establish(comm: &Comm, own: Span, needless: bool) -> Result<(Exposed, Vec<Self>)> {
        if needless {
            return Ok((Exposed::default(), (0..comm.size()).map(|_| Self::default()).collect()));
        }
        // SAFETY: the memory is valid until the window is freed, which conceals it.
        let exposed = comm.mpi().engine().expose(&unsafe { Buffer::bytes(own.base(), own.len()) });
        let keys = comm.collectively("MPI_Win_create", async |channels| channels.local.share(&exposed.keys()).await)?;
        Ok((exposed, keys.into_iter().map(|keys| Self { keys, ..Self::default() }).collect()))
    }
}

impl Core {
    pub fn send(&self, data: Buffer, to: usize, tag: Tag) -> Result<Request> {
        self.comm.start_send(data, Rank(to as i32), tag, SendMode::Standard)
    }

    pub fn recv(&self, into: Buffer, from: usize, tag: Tag) -> Result<Request> {
        self.comm.start_recv(into, Rank(from as i32), tag)
    }

    /// Sends an order with its data, and starts the receive of its answer.
    pub fn post(&self, rank: usize, order: &Order, data: &[Buffer], answer: Option<(Buffer, Tag)>) -> Result<Posted> {
        let mut bytes = postcard::to_allocvec(order).expect("a vector takes any length");
        let inline = data.iter().map(Buffer::len).sum::<usize>() <= MOST_INLINE;
        data.iter().filter(|_| inline).for_each(|part| bytes.extend(part.to_vec()));
        let _in_step = self.posting.lock();
        let mut requests = Vec::from_iter(answer.map(|(into, tag)| self.recv(into, rank, tag)).transpose()?);
        // SAFETY: the bytes stay with the requests.
        requests.push(self.send(unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) }, rank, ORDER)?);
        requests.extend(data.first().filter(|_| !inline).map(|data| self.send(data.clone(), rank, DATA)).transpose()?);
        Ok(Posted(requests, bytes))
    }

    pub async fn completion(&self, posted: Posted) -> Result<()> {
        let mut outcome = Ok(());
        for request in posted.0 {
            outcome = outcome.and(request.completion(self.comm.mpi()).await.checked().map(drop));
        }
        outcome
    }

    fn order_access(&self, rank: usize, operation: &Operation, elements: Elements) -> Result<Posted> {
        let (action, data, answer) = match operation.clone() {
            Operation::Put(data) => (Action::Put, vec![data], None),
            Operation::Get(into) => (Action::Get, Vec::new(), Some(into)),
            Operation::Accumulate(op, data, old) => (Action::accumulate(op, old.is_some()), vec![data], old),
            Operation::CompareSwap { new, expected, old } => (Action::CompareSwap, vec![new, expected], Some(old)),
        };
        let order = Order::Access { action, elements, len: data.iter().map(Buffer::len).sum() };
        let posted = self.post(rank, &order, &data, answer.map(|into| (into, REPLY)));
        // Only a dynamic window's target can refuse an order, so elsewhere an answer is as good as a flush.
        if !action.is_answered() || matches!(self.memory, super::Memory::Attached(_)) {
            self.targets[rank].link.has_ordered.store(true, Relaxed);
        }
        posted
    }

    /// Starts a transfer by the rail itself, if it can do that for this target.
    fn start_rdma(&self, rank: usize, kind: OneSided, local: &Buffer, offset: u64) -> Result<Option<Request>> {
        let (keys, peer) = (&self.targets[rank].link.keys, self.comm.group().peer(rank));
        if keys.iter().all(Option::is_none) || local.contiguous().is_none() || local.is_empty() {
            return Ok(None);
        }
        let mut engine = self.comm.mpi().engine();
        let Some(&Some((address, key))) = engine.rdma_port(peer)?.and_then(|port| keys.get(port)) else {
            return Ok(None);
        };
        let remote = Remote { address: address + offset, key };
        Ok(Some(Request::Message(engine.one_sided(
            self.comm.context(Owner::Library),
            peer,
            kind,
            local.clone(),
            remote,
        )?)))
    }

    #[inline(never)]
    pub fn start_remote(
        self: &Arc<Self>,
        rank: usize,
        operation: Operation,
        offset: i64,
        count: usize,
        ty: &Datatype,
    ) -> Result<Request> {
        let (link, elements, start) =
            (&self.targets[rank].link, Elements::new(offset, count, ty), (offset + ty.true_lb() as i64) as u64);
        let direct = match &operation {
            Operation::Put(data) if ty.is_dense() => self.start_rdma(rank, OneSided::Put, data, start)?,
            Operation::Get(into) if ty.is_dense() => {
                self.start_rdma(rank, OneSided::Get, &into.slice(0, count * ty.size()), start)?
            }
            _ => None,
        };
        let begun = match direct {
            Some(request) => {
                link.has_written.fetch_or(matches!(operation, Operation::Put(_)), Relaxed);
                Err((request, elements))
            }
            None => Ok(self.order_access(rank, &operation, elements)?),
        };
        if begun.as_ref().is_ok_and(|posted| posted.0.iter().all(|request| matches!(request, Request::Done))) {
            return Ok(Request::Done);
        }
        let (core, number) = (Arc::clone(self), link.operations.begin());
        Ok(self.comm.mpi().request(async move {
            let finish = async {
                let posted = match begun {
                    Ok(posted) => posted,
                    Err((request, elements)) => match request.completion(core.comm.mpi()).await.checked()?.cancelled {
                        // The rail has refused it after all.
                        true => core.order_access(rank, &operation, elements)?,
                        false => return Ok(()),
                    },
                };
                core.completion(posted).await
            };
            let outcome = finish.await;
            core.targets[rank].link.operations.end(number);
            Status::of(outcome.map(|()| 0))
        }))
    }

    /// Waits until the operations that have been started on a target are complete here.
    pub async fn flush_locally(&self, rank: usize) {
        let operations = &self.targets[rank].link.operations;
        operations.ended_up_to(operations.last()).await;
    }

    /// Waits until they are complete there too. `closing` is sent in any case, and serves as the flush.
    pub async fn flush(&self, rank: usize, closing: Option<Order>) -> Result<()> {
        let (link, mut byte) = (&self.targets[rank].link, [0u8]);
        // SAFETY: every request that uses the byte is awaited here.
        let answer = unsafe { Buffer::bytes(byte.as_mut_ptr(), 1) };
        self.flush_locally(rank).await;
        // With threads, another flush that has taken the mark may not have finished yet.
        let threaded = self.comm.mpi().driver.is_shared();
        let take = |mark: &AtomicBool| if threaded { mark.load(Relaxed) } else { mark.swap(false, Relaxed) };
        if take(&link.has_written)
            && let Some(read) = self.start_rdma(rank, OneSided::Get, &answer, 0)?
        {
            read.completion(self.comm.mpi()).await.checked()?;
        }
        if let Some(order) = closing.or(take(&link.has_ordered).then_some(Order::Flush)) {
            self.completion(self.post(rank, &order, &[], Some((answer, REPLY)))?).await?;
            ensure!(byte == [0], RmaRange, "rank {rank} has refused an access to memory that is not in its window");
        }
        Ok(())
    }
}
