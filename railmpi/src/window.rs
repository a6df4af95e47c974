//! Memory that other ranks read and write.
//!
//! Peers change it at any time, so no reference to it is ever made. Each operation waits until it has finished with
//! its own buffers, and so borrows them only for the call.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::{Mutex, PoisonError};

use railmpi_datatype::{self as datatype, Datatype};
use railmpi_mpi::{self as mpi, Access, Assertions, Class, Flavor, Info, LockKind};

use crate::element::{shape, zero};
use crate::lent::{OneSided, Sink, Source};
use crate::op::datatype_of;
use crate::{Comm, Element, Error, Integer, Number, Op, Peer, Result};

/// Elements on each rank that all ranks can reach, within an [`Epoch`].
///
/// End it with [`Window::free`]. One that is dropped stays allocated, since other ranks may still use it.
pub struct Window<T> {
    raw: ManuallyDrop<mpi::Window>,
    turn: Mutex<()>,
    element: PhantomData<T>,
}

/// Whether other ranks may hold the same lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// No.
    Exclusive,
    /// Yes, if theirs is shared too.
    Shared,
}

/// The access to a window. What it writes is in place when it ends; offsets count elements. Threads that share it
/// take turns.
#[derive(Debug)]
pub struct Epoch<'window, T>(&'window Window<T>);

/// # Windows
impl Comm {
    /// A window in which this rank has `len` elements, whose bytes are zero. Collective.
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<T>> {
        let unit = size_of::<T>().max(1);
        let size = len.checked_mul(unit).filter(|&size| size < 1 << 60);
        let size = size.ok_or_else(|| Error::new(Class::Size, format_args!("{len} elements are too many")))?;
        let raw =
            self.collectively(|raw| mpi::Window::allocate(raw, Flavor::Allocate, size, unit, &Info::default()))?;
        Ok(Window { raw: ManuallyDrop::new(raw), turn: Mutex::new(()), element: PhantomData })
    }
}

impl<T: Element> Window<T> {
    /// Runs `body` between two fences, with access to all ranks. Collective; but if `body` fails, it returns at once.
    pub fn fence<R>(&mut self, body: impl FnOnce(&Epoch<'_, T>) -> Result<R>) -> Result<R> {
        self.raw.fence(Assertions::empty()).map_err(Error::of)?;
        let output = body(&Epoch(self))?;
        self.raw.fence(Assertions::NO_SUCCEED).map(|()| output).map_err(Error::of)
    }

    /// Runs `body` with access to one rank, which takes no part.
    pub fn lock<R>(&mut self, rank: usize, lock: Lock, body: impl FnOnce(&Epoch<'_, T>) -> Result<R>) -> Result<R> {
        let (rank, kind) =
            (Peer::from(rank).0, if lock == Lock::Shared { LockKind::Shared } else { LockKind::Exclusive });
        self.raw.lock(kind, rank, Assertions::empty()).map_err(Error::of)?;
        let output = body(&Epoch(self));
        self.raw.unlock(rank).map_err(Error::of).and(output)
    }

    /// Runs `body` with a shared lock on all ranks.
    pub fn lock_all<R>(&mut self, body: impl FnOnce(&Epoch<'_, T>) -> Result<R>) -> Result<R> {
        self.raw.lock_all(Assertions::empty()).map_err(Error::of)?;
        let output = body(&Epoch(self));
        self.raw.unlock_all().map_err(Error::of).and(output)
    }

    /// Ends the window. Collective.
    pub fn free(self) -> Result<()> {
        self.raw.free().map_err(Error::of)?;
        drop(ManuallyDrop::into_inner(self.raw));
        Ok(())
    }
}

impl<T: Element> Epoch<'_, T> {
    /// Returns once the operation has finished with its buffers.
    #[inline(always)]
    fn perform(
        &self,
        operation: OneSided<'_>,
        rank: usize,
        offset: usize,
        (count, ty): (usize, &Datatype),
    ) -> Result<()> {
        let (window, displacement) = (&self.0.raw, offset.try_into().unwrap_or(i64::MAX));
        let access = Access { rank: Peer::from(rank).0, displacement, count, ty };
        // Two threads that copy to the same elements at once would race.
        let _alone = self.0.turn.lock().unwrap_or_else(PoisonError::into_inner);
        operation.perform(window, access).map_err(Error::of)
    }

    /// Writes to a rank's elements.
    #[inline]
    pub fn put(&self, data: &[T], rank: usize, offset: usize) -> Result<()> {
        self.perform(OneSided::Put(Source::of(data)), rank, offset, shape::<T>(data.len()))
    }

    /// Reads a rank's elements.
    #[inline]
    pub fn get(&self, into: &mut [T], rank: usize, offset: usize) -> Result<()> {
        let shape = shape::<T>(into.len());
        self.perform(OneSided::Get(Sink::of(into)), rank, offset, shape)
    }

    /// Under a lock, waits until what has been written to a rank is in place.
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.0.raw.flush(Peer::from(rank).0).map_err(Error::of)
    }
}

impl<T: Number> Epoch<'_, T> {
    /// Combines `data` into a rank's elements, each atomically, with a predefined operator.
    pub fn accumulate(&self, data: &[T], op: Op<T>, rank: usize, offset: usize) -> Result<()> {
        let operation = OneSided::Accumulate(op.predefined()?, Source::of(data), None);
        self.perform(operation, rank, offset, (data.len(), datatype_of::<T>()))
    }

    /// Does that to one element, and gives its old value.
    pub fn fetch_and(&self, value: T, op: Op<T>, rank: usize, offset: usize) -> Result<T> {
        self.fetch(value, op.predefined()?, rank, offset)
    }

    /// Replaces one element atomically, and gives its old value.
    pub fn swap(&self, value: T, rank: usize, offset: usize) -> Result<T> {
        self.fetch(value, datatype::Op::Replace, rank, offset)
    }

    fn fetch(&self, value: T, op: datatype::Op, rank: usize, offset: usize) -> Result<T> {
        let (value, mut old) = ([value], [zero::<T>()]);
        let operation = OneSided::Accumulate(op, Source::of(&value), Some(Sink::of(&mut old)));
        self.perform(operation, rank, offset, (1, datatype_of::<T>())).map(|()| old[0])
    }
}

impl<T: Integer> Epoch<'_, T> {
    /// Replaces one element atomically if it equals `expected`, and gives its old value.
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, offset: usize) -> Result<T> {
        let (expected, new, mut old) = ([expected], [new], [zero::<T>()]);
        let operation =
            OneSided::CompareSwap { new: Source::of(&new), expected: Source::of(&expected), old: Sink::of(&mut old) };
        self.perform(operation, rank, offset, (1, datatype_of::<T>())).map(|()| old[0])
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").finish_non_exhaustive()
    }
}
