//! A collective operation with its arguments, in its blocking, nonblocking and persistent form.

#[allow(unsafe_code, reason = "it lends its copies to a collective that it awaits")]
mod long_double;

use std::pin::pin;
use std::sync::Arc;

use railmpi_collectives::{self as coll, Area, Blocks, Call, Channel, Operands, Reduction, ShortRound, inter};
use railmpi_datatype::Buffer;

pub use railmpi_collectives::Root;

use crate::comm::{Channels, CommChannel, Form};
use crate::driver::{Rouser, Threads};
use crate::{Comm, Error, Persistent, Request, Result, Status, bail, ensure};

/// What a rank brings to a collective. `None` is `MPI_IN_PLACE`; what is insignificant on a rank is empty there.
///
/// On an intracommunicator, a root is [`Root::Remote`] also on the root itself.
#[derive(Clone)]
#[allow(missing_docs, reason = "each variant is the MPI function of that name")]
pub enum Collective {
    Barrier,
    Bcast(Buffer, Root),
    Gather(Option<Buffer>, Blocks, Root),
    Gatherv(Option<Buffer>, Blocks, Root),
    Scatter(Blocks, Option<Buffer>, Root),
    Scatterv(Blocks, Option<Buffer>, Root),
    Allgather(Option<Buffer>, Blocks),
    Allgatherv(Option<Buffer>, Blocks),
    Alltoall(Option<Blocks>, Blocks),
    Alltoallv(Option<Blocks>, Blocks),
    Reduce(Operands, Reduction, Root),
    Allreduce(Operands, Reduction),
    Scan(Operands, Reduction),
    Exscan(Operands, Reduction),
    ReduceScatter(Operands, Vec<usize>, Reduction),
    /// Any neighbourhood collective: the blocks to send, and those to receive.
    Neighbors(Blocks, Blocks),
}

impl Collective {
    fn call(&self) -> &'static str {
        match self {
            Self::Barrier => "MPI_Barrier",
            Self::Bcast(..) => "MPI_Bcast",
            Self::Gather(..) => "MPI_Gather",
            Self::Gatherv(..) => "MPI_Gatherv",
            Self::Scatter(..) => "MPI_Scatter",
            Self::Scatterv(..) => "MPI_Scatterv",
            Self::Allgather(..) => "MPI_Allgather",
            Self::Allgatherv(..) => "MPI_Allgatherv",
            Self::Alltoall(..) => "MPI_Alltoall",
            Self::Alltoallv(..) => "MPI_Alltoallv",
            Self::Reduce(..) => "MPI_Reduce",
            Self::Allreduce(..) => "MPI_Allreduce",
            Self::Scan(..) => "MPI_Scan",
            Self::Exscan(..) => "MPI_Exscan",
            Self::ReduceScatter(..) => "MPI_Reduce_scatter",
            Self::Neighbors(..) => "a neighbourhood collective",
        }
    }

    fn calls_program(&self) -> bool {
        match self {
            Self::Reduce(_, op, _) | Self::Allreduce(_, op) | Self::ReduceScatter(.., op) => op.is_users(),
            Self::Scan(_, op) | Self::Exscan(_, op) => op.is_users(),
            _ => false,
        }
    }

    #[inline]
    fn check(&self, comm: &Comm) -> Result<()> {
        match self {
            Self::Bcast(.., root) | Self::Gather(.., root) | Self::Gatherv(.., root) => comm.check_root(*root),
            Self::Scatter(.., root) | Self::Scatterv(.., root) | Self::Reduce(.., root) => comm.check_root(*root),
            Self::Scan(..) | Self::Exscan(..) => comm.require_intra(),
            Self::Neighbors(..) => comm.neighbor_counts().map(drop),
            _ => Ok(()),
        }
    }

    async fn run(&self, comm: &Comm, channels: &Channels<'_>) -> Result<()> {
        if self.depends_on_processor() {
            return Box::pin(self.run_converting(comm, channels)).await;
        }
        self.run_packed(comm, channels).await
    }

    async fn run_packed(&self, comm: &Comm, channels: &Channels<'_>) -> Result<()> {
        let channel = &channels.local;
        if let Some(remote) = &channels.remote {
            // On the heap, so that the common case keeps a small future.
            return Ok(Box::pin(self.run_between(channel, remote)).await?);
        }
        let rank = |root: &Root| if let Root::Remote(rank) = root { *rank } else { channel.rank() };
        Ok(match self {
            Self::Barrier => coll::barrier(channel).await,
            Self::Bcast(data, root) => coll::bcast(channel, data, rank(root)).await,
            Self::Gather(send, recv, root) => coll::gather(channel, send.as_ref(), recv, rank(root)).await,
            Self::Gatherv(send, recv, root) => coll::gatherv(channel, send.as_ref(), recv, rank(root)).await,
            Self::Scatter(send, recv, root) => coll::scatter(channel, send, recv.as_ref(), rank(root)).await,
            Self::Scatterv(send, recv, root) => coll::scatterv(channel, send, recv.as_ref(), rank(root)).await,
            Self::Allgather(send, recv) => coll::allgather(channel, send.as_ref(), recv).await,
            Self::Allgatherv(send, recv) => coll::allgatherv(channel, send.as_ref(), recv).await,
            Self::Alltoall(send, recv) => coll::alltoall(channel, send.as_ref(), recv).await,
            Self::Alltoallv(send, recv) => coll::alltoallv(channel, send.as_ref(), recv).await,
            Self::Reduce(operands, op, root) => coll::reduce(channel, operands, op, rank(root)).await,
            Self::Allreduce(operands, op) => coll::allreduce(channel, operands, op).await,
            Self::Scan(operands, op) => coll::scan(channel, operands, op).await,
            Self::Exscan(operands, op) => coll::exscan(channel, operands, op).await,
            Self::ReduceScatter(operands, counts, op) => coll::reduce_scatter(channel, operands, counts, op).await,
            Self::Neighbors(send, recv) => {
                let around = comm.neighborhood()?;
                coll::neighbor::exchange(channel, &around.sources, &around.destinations, send, recv, around.cartesian)
                    .await
            }
        }?)
    }

    async fn run_between(&self, near: &CommChannel<'_>, far: &CommChannel<'_>) -> Result<(), coll::Error> {
        match self {
            Self::Barrier => inter::barrier(near, far).await,
            Self::Bcast(data, root) => inter::bcast(near, far, data, *root).await,
            Self::Gather(send, recv, root) | Self::Gatherv(send, recv, root) => {
                inter::gather(near, far, send.as_ref(), recv, *root).await
            }
            Self::Scatter(send, recv, root) | Self::Scatterv(send, recv, root) => {
                inter::scatter(near, far, send, recv.as_ref(), *root).await
            }
            Self::Allgather(send, recv) | Self::Allgatherv(send, recv) => {
                inter::allgather(near, far, send.as_ref(), recv).await
            }
            Self::Alltoall(send, recv) | Self::Alltoallv(send, recv) => {
                inter::alltoall(near, far, send.as_ref(), recv).await
            }
            Self::Reduce(operands, op, root) => inter::reduce(near, far, operands, op, *root).await,
            Self::Allreduce(operands, op) => inter::allreduce(near, far, operands, op).await,
            Self::ReduceScatter(operands, counts, op) => inter::reduce_scatter(near, far, operands, counts, op).await,
            Self::Scan(..) | Self::Exscan(..) | Self::Neighbors(..) => unreachable!("they are refused beforehand"),
        }
    }
}

impl Comm {
    /// Checks the root of a collective.
    #[inline]
    pub fn check_root(&self, root: Root) -> Result<()> {
        match root {
            Root::Remote(rank) => ensure!(
                rank < self.peer_count(),
                Root,
                "root {rank} is not in {}, which has {} ranks",
                self.label(),
                self.peer_count()
            ),
            _ if self.is_inter() => {}
            _ => bail!(Root, "MPI_ROOT and MPI_PROC_NULL are roots only on an intercommunicator"),
        }
        Ok(())
    }

    /// Runs a collective to its end.
    #[inline(always)]
    pub fn collective(&self, operation: &Collective) -> Result<()> {
        match operation {
            Collective::Barrier => self.short_round("MPI_Barrier", |channel| ShortRound::barrier(channel)),
            Collective::Allreduce(operands, op) => {
                self.short_round("MPI_Allreduce", |channel| ShortRound::allreduce(channel, operands, op))
            }
            Collective::Reduce(..) | Collective::Bcast(..) | Collective::Scan(..) | Collective::Exscan(..) => {
                self.rarer_short_round(operation)
            }
            _ => None,
        }
        .unwrap_or_else(|| self.any_collective(operation))
    }

    #[inline(never)]
    fn rarer_short_round(&self, operation: &Collective) -> Option<Result<()>> {
        match operation {
            Collective::Reduce(operands, op, Root::Remote(root)) => {
                self.short_round("MPI_Reduce", |channel| ShortRound::reduce(channel, operands, op, *root))
            }
            Collective::Bcast(data, Root::Remote(root)) => {
                self.short_round("MPI_Bcast", |channel| ShortRound::bcast(channel, data, *root))
            }
            Collective::Scan(operands, op) | Collective::Exscan(operands, op) => {
                let call = if matches!(operation, Collective::Scan(..)) { Call::Scan } else { Call::Exscan };
                self.short_round(operation.call(), |channel| ShortRound::prefix(channel, call, operands, op))
            }
            _ => None,
        }
    }

    /// The fast path of the most frequent. With `None` nothing has happened.
    #[inline(always)]
    fn short_round(
        &self,
        call: &'static str,
        post: impl FnOnce(&CommChannel<'_>) -> Option<ShortRound>,
    ) -> Option<Result<()>> {
        let (channel, area) = self.channel_in_area().filter(|_| self.is_healthy())?;
        let round = post(&channel)?;
        self.next_tag(Form::Blocking);
        self.mpi().end_burst();
        let outcome = round.try_finish(&channel);
        Some(outcome.map_or_else(|| self.await_round(call, area, round), |outcome| outcome.map_err(Error::from)))
    }

    #[inline(never)]
    fn await_round(&self, call: &'static str, area: &Area, round: ShortRound) -> Result<()> {
        let ended = || Some(round.poll(&self.channel_in_area()?.0)?.map_err(Error::from));
        self.mpi().wait_for(call, Rouser::Area(area), || ended().or_else(|| self.obstacle().map(Err)))
    }

    fn any_collective(&self, operation: &Collective) -> Result<()> {
        operation.check(self)?;
        let outcome = self.collectively(operation.call(), async |channels| operation.run(self, channels).await);
        outcome.map_err(|error| self.mpi().explain(error))
    }

    /// Returns once all ranks have called it.
    pub fn barrier(&self) -> Result<()> {
        self.collective(&Collective::Barrier)
    }

    fn start_tagged(self: &Arc<Self>, operation: Collective, tag: i32) -> Request {
        let comm = Arc::clone(self);
        let threads = if operation.calls_program() { self.mpi().threads_for_callbacks() } else { Threads::Any };
        let steps = async move {
            let channels = comm.channels(tag);
            Status::of(comm.guarded(pin!(operation.run(&comm, &channels))).await.map(|()| 0))
        };
        Request::Task(self.mpi().driver.spawn(threads, steps))
    }

    /// Starts a collective.
    pub fn start_collective(self: &Arc<Self>, operation: Collective) -> Result<Request> {
        operation.check(self)?;
        Ok(self.start_tagged(operation, self.next_tag(Form::Nonblocking)))
    }

    /// Prepares a collective that can be started again and again. It takes its tag now, since ranks may start such
    /// collectives in different orders.
    pub fn persistent_collective(self: &Arc<Self>, operation: Collective) -> Result<Persistent> {
        operation.check(self)?;
        let (comm, tag) = (Arc::clone(self), self.next_tag(Form::Persistent));
        Ok(Persistent::new(move || Ok(comm.start_tagged(operation.clone(), tag))))
    }
}
