//! What a collective needs from the layer that carries its messages.

use railmpi_datatype::Buffer;

use crate::{Area, Placement, Tuning};

/// Why a collective failed on this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// More data came than the buffer holds, or the ranks disagree on a count.
    #[error("the ranks of a collective disagree on the amount of data")]
    Truncated,
    /// Less data came than an algorithm that passes it on or reduces it must have.
    #[error("a rank of the collective has given less data than this one expects, or is in another collective")]
    Short,
    /// None came.
    #[error("this collective has met a barrier on another rank, or a collective that gives no data")]
    Empty,
    /// Data came to a barrier.
    #[error("this barrier has met a collective that carries data on another rank, such as an allreduce")]
    NotABarrier,
    /// A rank of this host has posted another collective to the area.
    #[error("the ranks call their collectives in different orders: {mine} here has met {theirs} on rank {rank}")]
    Mismatch {
        /// What this rank runs.
        mine: Call,
        /// What the other runs.
        theirs: Call,
        /// The other.
        rank: u32,
    },
    /// A peer could not be reached.
    #[error("a rank of the collective cannot be reached")]
    Unreachable,
    /// A message failed, for a reason that the channel has a code for.
    #[error("a message of the collective failed with code {0}")]
    Channel(i32),
}

/// A collective that runs in an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant is the MPI function of that name")]
pub enum Call {
    #[error("MPI_Allreduce")]
    Allreduce,
    #[error("MPI_Reduce")]
    Reduce,
    #[error("MPI_Bcast")]
    Bcast,
    #[error("MPI_Allgather")]
    Allgather,
    #[error("MPI_Alltoall")]
    Alltoall,
    #[error("MPI_Alltoallv")]
    Alltoallv,
    #[error("MPI_Reduce_scatter")]
    ReduceScatter,
    #[error("MPI_Scan")]
    Scan,
    #[error("MPI_Exscan")]
    Exscan,
    #[error("MPI_Barrier")]
    Barrier,
}

/// The ranks of one collective call. Messages between two of them match in the order in which they were started.
pub trait Channel {
    /// A started transfer, which progresses whether or not it is polled. Once dropped it leaves its buffer alone.
    /// A receive gives the length of its message.
    type Request: Future<Output = Result<usize, Error>> + Unpin;

    /// This rank.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Starts a send. Neighbourhood collectives may address this rank itself.
    fn send(&self, to: usize, data: Buffer) -> Self::Request;

    /// Starts a receive, which fails with [`Error::Truncated`] if the message is longer.
    fn recv(&self, from: usize, into: Buffer) -> Self::Request;

    /// Which ranks share a host. All ranks agree on it.
    fn placement(&self) -> &Placement;

    /// The user's choices, on which all ranks agree, and scratch space.
    fn tuning(&self) -> &Tuning;

    /// This host's shared memory: only in blocking collectives, and on all ranks of the host or none.
    ///
    /// A future that waits on it registers no waker, and must be polled again and again.
    fn area(&self) -> Option<&Area>;

    /// Rouses a rank of this host that sleeps in the kernel. `rank` counts in the channel, not in the host.
    fn wake(&self, rank: usize);
}
