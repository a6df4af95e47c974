//! A collective with its slices, whose lengths have been checked against what it reads and writes.
//!
//! A plan borrows those slices, and the two ways to run it keep them until it is complete.

use std::marker::PhantomData;

use railmpi_mpi::{Blocks, Buffer, Class, Collective, Operands, Reduction, Root};

use crate::element::{shape, view};
use crate::op::Panicked;
use crate::request::Ending;
use crate::{Comm, Element, Error, Op, Request, Result};

pub(super) struct Plan<'a>(Collective, Panicked, PhantomData<&'a mut ()>);

/// One slice for each rank, which a plan reads or writes.
pub(super) struct Parts<'a>(Blocks, PhantomData<&'a mut ()>);

fn read<T: Element>(data: &[T]) -> Buffer {
    // SAFETY: the view goes into a plan that borrows the slice.
    unsafe { view(data) }
}

fn written<T: Element>(into: &mut [T]) -> Buffer {
    // SAFETY: the view goes into a plan that borrows the slice mutably.
    unsafe { view(&raw mut *into) }
}

pub(super) fn check_blocks(len: usize, count: usize, each: usize) -> Result<()> {
    if count.checked_mul(each) == Some(len) {
        return Ok(());
    }
    Err(Error::new(Class::Count, format_args!("a slice of {len} elements is not {count} blocks of {each}")))
}

pub(super) fn total(lengths: &[usize]) -> Result<usize> {
    let sum = lengths.iter().try_fold(0usize, |sum, len| sum.checked_add(*len));
    sum.ok_or_else(|| Error::new(Class::Count, "the lengths add up to more than a slice can have"))
}

/// A slice of a plan, as `count` blocks of `each` elements.
fn blocks<T: Element>(slice: *const [T], count: usize, each: usize) -> Result<Blocks> {
    check_blocks(slice.len(), count, each)?;
    if count == 0 {
        return Ok(Blocks::NONE);
    }
    let (each, ty) = shape::<T>(each);
    // SAFETY: the slice has all the blocks, and the plan borrows it.
    Ok(unsafe { Blocks::equal(slice.cast::<u8>().cast_mut(), each, ty) })
}

impl<'a> Parts<'a> {
    pub fn reading<T: Element>(parts: &'a [impl AsRef<[T]>], count: usize) -> Result<Self> {
        check_blocks(parts.len(), count, 1)?;
        Ok(Self(Blocks::each(parts.iter().map(|part| read(part.as_ref())).collect()), PhantomData))
    }

    pub fn writing<T: Element>(parts: &'a mut [Vec<T>]) -> Self {
        Self(Blocks::each(parts.iter_mut().map(|part| written(part)).collect()), PhantomData)
    }

    /// The blocks of these lengths, one after another, of which `slice` is made.
    fn within<T: Element>(slice: *const [T], lengths: &[usize], count: usize) -> Result<Self> {
        check_blocks(lengths.len(), count, 1)?;
        check_blocks(slice.len(), total(lengths)?, 1)?;
        let mut next = slice.cast::<T>();
        let block = |&len| {
            let start = next;
            next = start.wrapping_add(len);
            // SAFETY: the block lies within the slice, which both callers borrow for `'a`.
            unsafe { view(std::ptr::slice_from_raw_parts(start, len)) }
        };
        Ok(Self(Blocks::each(lengths.iter().map(block).collect()), PhantomData))
    }

    pub fn reading_within<T: Element>(data: &'a [T], lengths: &[usize], count: usize) -> Result<Self> {
        Self::within(data, lengths, count)
    }

    pub fn writing_within<T: Element>(into: &'a mut [T], lengths: &[usize], count: usize) -> Result<Self> {
        Self::within(&raw mut *into, lengths, count)
    }

    pub const NONE: Self = Self(Blocks::NONE, PhantomData);
}

impl<'a> Plan<'a> {
    #[inline]
    fn new(collective: Collective) -> Self {
        Self(collective, Panicked::default(), PhantomData)
    }

    pub fn barrier() -> Self {
        Self::new(Collective::Barrier)
    }

    pub fn broadcast<T: Element>(data: &'a mut [T], root: usize) -> Self {
        Self::new(Collective::Bcast(written(data), Root::Remote(root)))
    }

    pub fn gather<T: Element>(comm: &Comm, data: &'a [T], into: &'a mut [T], root: usize) -> Result<Self> {
        let into = if comm.rank() == root { blocks(&raw mut *into, comm.size(), data.len())? } else { Blocks::NONE };
        Ok(Self::new(Collective::Gather(Some(read(data)), into, Root::Remote(root))))
    }

    pub fn scatter<T: Element>(comm: &Comm, data: &'a [T], into: &'a mut [T], root: usize) -> Result<Self> {
        let data = if comm.rank() == root { blocks(data, comm.size(), into.len())? } else { Blocks::NONE };
        Ok(Self::new(Collective::Scatter(data, Some(written(into)), Root::Remote(root))))
    }

    pub fn all_gather<T: Element>(comm: &Comm, data: &'a [T], into: &'a mut [T]) -> Result<Self> {
        Ok(Self::new(Collective::Allgather(Some(read(data)), blocks(&raw mut *into, comm.size(), data.len())?)))
    }

    pub fn all_to_all<T: Element>(comm: &Comm, data: &'a [T], into: &'a mut [T]) -> Result<Self> {
        let (ranks, each) = (comm.size(), data.len() / comm.size());
        Ok(Self::new(Collective::Alltoall(Some(blocks(data, ranks, each)?), blocks(&raw mut *into, ranks, each)?)))
    }

    pub fn neighbor_all_gather<T: Element>(comm: &Comm, data: &'a [T], into: &'a mut [T]) -> Result<Self> {
        let (sources, _) = comm.raw.neighbor_counts().map_err(Error::of)?;
        Ok(Self::new(Collective::Neighbors(Blocks::repeat(read(data)), blocks(&raw mut *into, sources, data.len())?)))
    }

    pub fn neighbor_all_to_all<T: Element>(comm: &Comm, data: &'a [T], into: &'a mut [T]) -> Result<Self> {
        let (sources, destinations) = comm.raw.neighbor_counts().map_err(Error::of)?;
        let each = data.len().checked_div(destinations).or(into.len().checked_div(sources)).unwrap_or(0);
        Ok(Self::new(Collective::Neighbors(blocks(data, destinations, each)?, blocks(&raw mut *into, sources, each)?)))
    }

    pub fn gather_varying<T: Element>(data: &'a [T], into: Parts<'a>, root: usize) -> Self {
        Self::new(Collective::Gatherv(Some(read(data)), into.0, Root::Remote(root)))
    }

    pub fn scatter_varying<T: Element>(data: Parts<'a>, into: &'a mut [T], root: usize) -> Self {
        Self::new(Collective::Scatterv(data.0, Some(written(into)), Root::Remote(root)))
    }

    pub fn all_gather_varying<T: Element>(data: &'a [T], into: Parts<'a>) -> Self {
        Self::new(Collective::Allgatherv(Some(read(data)), into.0))
    }

    pub fn all_to_all_varying(data: Parts<'a>, into: Parts<'a>) -> Self {
        Self::new(Collective::Alltoallv(Some(data.0), into.0))
    }

    /// A reduction whose result takes the place of its operand on every rank.
    #[inline]
    pub fn in_place<T: Element>(data: &'a mut [T], op: Op<T>, kind: fn(Operands, Reduction) -> Collective) -> Self {
        let (reduction, panicked) = op.reduction();
        // SAFETY: the plan borrows the elements, which are of the reduction's type.
        let operands = unsafe { Operands::new(None, data.as_mut_ptr().cast(), data.len()) };
        Self(kind(operands, reduction), panicked, PhantomData)
    }

    pub fn reduce<T: Element>(comm: &Comm, data: &'a mut [T], op: Op<T>, root: usize) -> Self {
        let ((reduction, panicked), base) = (op.reduction(), data.as_mut_ptr().cast::<u8>());
        // SAFETY: the plan borrows the elements, and only the root has a result.
        let operands = unsafe { Operands::new((comm.rank() != root).then_some(base.cast_const()), base, data.len()) };
        Self(Collective::Reduce(operands, reduction, Root::Remote(root)), panicked, PhantomData)
    }

    pub fn reduce_scatter<T: Element>(comm: &Comm, data: &'a [T], into: &'a mut [T], op: Op<T>) -> Result<Self> {
        check_blocks(data.len(), comm.size(), into.len())?;
        let ((reduction, panicked), counts) = (op.reduction(), vec![into.len(); comm.size()]);
        // SAFETY: the plan borrows both slices; `data` has all the blocks, and `into` this rank's.
        let operands = unsafe { Operands::new(Some(data.as_ptr().cast()), into.as_mut_ptr().cast(), data.len()) };
        Ok(Self(Collective::ReduceScatter(operands, counts, reduction), panicked, PhantomData))
    }

    #[inline]
    pub fn run(self, comm: &Comm) -> Result<()> {
        comm.collectively(|raw| raw.collective(&self.0))?;
        self.1.check()
    }
}

impl Plan<'static> {
    /// Starts a plan that has no slices.
    pub fn start(self, comm: &Comm) -> Result<Request<'_, ()>> {
        let raw = comm.collectively(|raw| raw.start_collective(self.0))?;
        Ok(Request::new(comm, raw, (), Ending::Send))
    }

    /// Starts a plan on two vectors. The request keeps both, and gives the second.
    pub fn start_on<T: Element>(
        comm: &Comm,
        data: Vec<T>,
        mut into: Vec<T>,
        make: impl for<'a> FnOnce(&'a [T], &'a mut [T]) -> Result<Plan<'a>>,
    ) -> Result<Request<'_, Vec<T>>> {
        let Plan(collective, panicked, _) = make(&data, &mut into)?;
        let raw = comm.collectively(|raw| raw.start_collective(collective))?;
        let ending = Box::new(move || {
            drop(data);
            panicked.check()
        });
        Ok(Request::new(comm, raw, into, Ending::Collective(ending)))
    }
}
