//! Slices that are lent to the engine for one call. Each operation here has finished with them when it returns.

use std::marker::PhantomData;
use std::sync::Arc;

use railmpi_datatype::{Datatype, Op};
use railmpi_mpi::{self as mpi, Access, Buffer, Collective, Direction, Message, Operation, Place, Rank, Root};
use railmpi_mpi::{SendBuffer, SendMode, Sharing, Tag};

use crate::element::{part_view, view};
use crate::scalars::Scalars;
use crate::{Comm, Element, Error, Result, Status};

/// Elements that are read.
pub(crate) struct Source<'a>(Buffer, Scalars, PhantomData<&'a [u8]>);

/// Elements that are written.
pub(crate) struct Sink<'a>(Buffer, Scalars, PhantomData<&'a mut [u8]>);

impl<'a> Source<'a> {
    #[inline(always)]
    pub fn of<T: Element>(data: &'a [T]) -> Self {
        // SAFETY: the view ends with the borrow, and is only read.
        Self(unsafe { view(data) }, Scalars::of::<T>(), PhantomData)
    }

    pub fn part<T: Element>(data: &'a [T], layout: &Datatype) -> Result<Self> {
        // SAFETY: as above.
        Ok(Self(unsafe { part_view(data, layout) }?, Scalars::of::<T>(), PhantomData))
    }

    #[inline(always)]
    pub fn send(self, comm: &Comm, to: Rank, tag: Tag, mode: SendMode) -> Result<()> {
        comm.announce(self.1, self.0.len(), to, tag);
        comm.raw.send(self.0, to, tag, mode).map_err(Error::of)
    }

    pub fn send_copy(self, copies: &Arc<SendBuffer>, comm: &Comm, to: Rank, tag: Tag) -> Result<()> {
        comm.announce(self.1, self.0.len(), to, tag);
        copies.send(&comm.raw, &self.0, to, tag).map_err(Error::of)
    }

    pub fn exchange(self, into: Sink<'_>, comm: &Comm, to: Rank, from: Rank, tag: Tag) -> Result<Status> {
        comm.announce(self.1, self.0.len(), to, tag);
        comm.received(into.1, comm.raw.exchange((self.0, to, tag), (into.0, from, tag)).map_err(Error::of)?)
    }

    pub fn write(self, file: &mpi::File, place: Place, sharing: Sharing, element: &Datatype) -> mpi::Result<usize> {
        file.transfer(Direction::Write, place, sharing, &self.0, element, &|_, _, _| Ok(false))
    }
}

impl<'a> Sink<'a> {
    #[inline(always)]
    pub fn of<T: Element>(into: &'a mut [T]) -> Self {
        // SAFETY: the view ends with the exclusive borrow.
        Self(unsafe { view(&raw mut *into) }, Scalars::of::<T>(), PhantomData)
    }

    pub fn part<T: Element>(into: &'a mut [T], layout: &Datatype) -> Result<Self> {
        // SAFETY: as above.
        Ok(Self(unsafe { part_view(&raw mut *into, layout) }?, Scalars::of::<T>(), PhantomData))
    }

    pub fn copy_from(self, data: Source<'_>) {
        self.0.copy_from(&data.0);
    }

    #[inline(always)]
    pub fn recv(self, comm: &Comm, from: Rank, tag: Tag) -> Result<Status> {
        comm.received(self.1, comm.raw.recv(self.0, from, tag).map_err(Error::of)?)
    }

    pub fn recv_claimed(self, comm: &Comm, message: Message) -> Result<Status> {
        let mpi = comm.raw.mpi();
        comm.received(self.1, message.start_recv(mpi, self.0).wait(mpi, "MPI_Mrecv"))
    }

    pub fn broadcast(self, comm: &mpi::Comm, root: usize) -> mpi::Result<()> {
        comm.collective(&Collective::Bcast(self.0, Root::Remote(root)))
    }

    pub fn read(self, file: &mpi::File, place: Place, sharing: Sharing, element: &Datatype) -> mpi::Result<usize> {
        file.transfer(Direction::Read, place, sharing, &self.0, element, &|_, _, _| Ok(false))
    }
}

/// An operation on a window.
pub(crate) enum OneSided<'a> {
    Put(Source<'a>),
    Get(Sink<'a>),
    Accumulate(Op, Source<'a>, Option<Sink<'a>>),
    CompareSwap { new: Source<'a>, expected: Source<'a>, old: Sink<'a> },
}

impl OneSided<'_> {
    #[inline(always)]
    pub fn perform(self, window: &mpi::Window, access: Access<'_>) -> mpi::Result<()> {
        let operation = match self {
            Self::Put(data) => Operation::Put(data.0),
            Self::Get(into) => Operation::Get(into.0),
            Self::Accumulate(op, data, old) => Operation::Accumulate(op, data.0, old.map(|old| old.0)),
            Self::CompareSwap { new, expected, old } => {
                Operation::CompareSwap { new: new.0, expected: expected.0, old: old.0 }
            }
        };
        window.start(operation, access)?.map_or(Ok(()), |ticket| window.finish(ticket))
    }
}
