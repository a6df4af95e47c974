//! A target's memory: checking that an access stays inside it, and combining operands into it.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;

use parking_lot::Mutex;
use railmpi_btl_api::host::SharedMemory;
use railmpi_datatype::{Basic, Buffer, Datatype, Kernel};

use super::control::Control;
use crate::{Class, Error, Result};

/// Memory that is valid while its window lives.
#[derive(Clone, Copy)]
pub(super) struct Span(usize, usize);

impl Span {
    pub fn new(base: *mut u8, len: usize) -> Self {
        Self(base.expose_provenance(), len)
    }

    pub fn base(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    pub fn len(self) -> usize {
        self.1
    }

    pub fn all(self) -> Buffer {
        // SAFETY: the memory is valid until the window is freed, and MPI leaves conflicts to the program.
        unsafe { Buffer::bytes(self.base(), self.1) }
    }

    /// The elements at an offset, if all their bytes are inside.
    #[inline(always)]
    pub fn view(self, offset: i64, count: usize, ty: &Datatype) -> Result<Buffer> {
        check_range(offset, count, ty, 0, self.1)?;
        // SAFETY: the elements are within the span, and MPI leaves conflicts to the program.
        Ok(unsafe { Buffer::new(self.base().wrapping_offset(offset as isize), count, ty) })
    }
}

/// The first byte that elements at an offset touch, and the one after the last.
#[inline(always)]
fn reach(offset: i64, count: usize, ty: &Datatype) -> (i128, i128) {
    let (first, steps) = (i128::from(offset) + ty.true_lb() as i128, (count as i128 - 1) * ty.extent() as i128);
    (first + steps.min(0), first + steps.max(0) + ty.true_extent() as i128)
}

#[inline(always)]
pub(super) fn check_range(offset: i64, count: usize, ty: &Datatype, start: usize, len: usize) -> Result<()> {
    let ((first, end), bytes) = (reach(offset, count, ty), count as u128 * ty.size() as u128);
    if bytes == 0 || (first >= start as i128 && end <= start as i128 + len as i128 && bytes <= isize::MAX as u128) {
        return Ok(());
    }
    Err(Error::new(Class::RmaRange, format_args!("bytes {first} to {end} are outside the target's window of {len}")))
}

/// This rank's own memory.
pub(super) enum Memory {
    Fixed(Span),
    /// The length of each region, by its address.
    Attached(Mutex<BTreeMap<usize, usize>>),
}

impl Memory {
    pub fn view(&self, offset: i64, count: usize, ty: &Datatype) -> Result<Buffer> {
        let regions = match self {
            Self::Fixed(span) => return span.view(offset, count, ty),
            Self::Attached(regions) => regions.lock(),
        };
        let everything = Span(0, isize::MAX as usize).view(offset, count, ty)?;
        // One datatype may reach into several regions, so each run is looked up.
        let mut attached = true;
        ty.blocks(0, everything.len(), &mut |at, len| {
            let (mut next, end) = ((offset as isize + at) as usize, (offset as isize + at) as usize + len);
            while attached && next < end {
                let reached =
                    regions.range(..=next).rev().find(|(_, len)| **len != 0).map_or(0, |(start, len)| start + len);
                (attached, next) = (reached > next, reached);
            }
        });
        attached
            .then_some(everything)
            .ok_or_else(|| Error::new(Class::RmaRange, "the target has not attached that memory"))
    }
}

impl Control {
    /// The words of the rank at this place of a mapping, which begins with those of all its ranks. The reference must not
    /// outlive the window's storage.
    pub fn within(mapping: &SharedMemory, place: usize) -> &'static Self {
        assert!((place + 1) * size_of::<Self>() <= mapping.size());
        // SAFETY: they lie in the mapping, which is aligned and began as zeros, and are only used atomically.
        unsafe { &*mapping.base().cast::<Self>().add(place) }
    }

    /// The same for words that are kept in a box.
    pub fn kept(&self) -> &'static Self {
        // SAFETY: only the window's targets have the reference, and the box goes after them.
        unsafe { &*std::ptr::from_ref(self) }
    }
}

/// Combines `operand` into `target`, element by element. Both hold elements of `basic` alone.
#[inline]
pub(super) fn combine(target: &Buffer, operand: &Buffer, kernel: Kernel, basic: Basic) {
    let (ty, len) = (Datatype::basic(basic), operand.len().min(target.len()));
    match operand.contiguous().zip(target.contiguous()).filter(|_| ty.is_dense()) {
        // SAFETY: both buffers have that many elements, laid out as the kernel expects.
        Some((from, into)) => unsafe { kernel.apply(from, into, into, len / basic.size()) },
        None if combine_runs(&target.slice(0, len), operand, kernel, ty) => {}
        None => combine_scattered(target, operand, kernel, ty, len),
    }
}

/// Combines a contiguous operand into each run where that lies, unless the runs begin short. It says whether it has.
#[inline(never)]
fn combine_runs(target: &Buffer, operand: &Buffer, kernel: Kernel, ty: &Datatype) -> bool {
    const LONG_RUN: usize = 128;
    let Some(mut from) = operand.contiguous().filter(|_| ty.is_dense() && !ty.has_long_double()) else { return false };
    let mut first_runs = 0;
    target.slice(0, LONG_RUN.min(target.len())).runs(&mut |_, _| first_runs += 1);
    if first_runs == 1 {
        // SAFETY: a run is whole elements, and the operand has as many as all runs.
        target.runs(&mut |into, len| unsafe {
            kernel.apply(from, into, into, len / ty.size());
            from = from.add(len);
        });
    }
    first_runs == 1
}

#[inline(never)]
fn combine_scattered(target: &Buffer, operand: &Buffer, kernel: Kernel, ty: &Datatype, len: usize) {
    const ROOM: usize = 4096;
    let mut rooms = [[MaybeUninit::new(0u8); ROOM]; 2];
    let [left, right] = rooms.each_mut().map(|room| room.as_mut_ptr().cast::<u8>());
    let step = ROOM / ty.extent() as usize * ty.size();
    for start in (0..len).step_by(step) {
        let bytes = step.min(len - start);
        let (count, part) = (bytes / ty.size(), target.slice(start, bytes));
        // SAFETY: each room holds `count` elements.
        unsafe {
            Buffer::new(left, count, ty).copy_from(&operand.slice(start, bytes));
            Buffer::new(right, count, ty).copy_from(&part);
            kernel.apply(left, right, right, count);
            part.copy_from(&Buffer::new(right, count, ty));
        }
    }
}
