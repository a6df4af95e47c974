//! User memory seen as packed bytes, and the copy loops behind that view.
//!
//! The memory is vouched for once, on construction; every method checks its range against the length.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use crate::datatype::Type;
use crate::long_double::Converter;
use crate::plan::{Sink, nth};
use crate::{Datatype, LongDouble, uncached};

/// The bytes that pass through the stack at a time, in a copy between two scattered layouts.
const BOUNCE: usize = 4096;

/// A range of the packed bytes of some elements in memory. Clones name the same memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The first byte if `ty` is `None`, else the origin of the first element.
    base: *mut u8,
    len: usize,
    /// The packed bytes of `ty` that come before the range.
    skip: usize,
    ty: Option<Arc<Type>>,
}

// SAFETY: whoever makes a buffer vouches for its memory on whichever thread uses it.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self { base: ptr::dangling_mut(), len: 0, skip: 0, ty: None };

    /// Views `count` elements at `base`, which is null for `MPI_BOTTOM`.
    ///
    /// Elements with a `long double` do not count as contiguous until [`verbatim`](Self::verbatim) or
    /// [`in_quad`](Self::in_quad) has said what their packed bytes are. Until then those are the bytes in memory.
    ///
    /// # Safety
    /// Whenever the buffer, a clone or a slice is read or written, the elements must be valid for that, and nothing
    /// else may access them in conflict. Their packed size must fit in an `isize`.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, ty: &Datatype) -> Self {
        let shape = ty.get();
        let len = count.wrapping_mul(shape.size);
        if shape.plain {
            Self { base, len, skip: 0, ty: None }
        } else if count == 0 || (!shape.has_long_double && (shape.dense || (count == 1 && shape.plan.is_run()))) {
            Self { base: base.wrapping_offset(shape.true_lb), len, skip: 0, ty: None }
        } else {
            Self { base, len, skip: 0, ty: Some(ty.share()) }
        }
    }

    /// Views `len` bytes at `base`.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    #[inline]
    pub const unsafe fn bytes(base: *mut u8, len: usize) -> Self {
        Self { base, len, skip: 0, ty: None }
    }

    /// Whether its packed bytes hold a `long double` that [`in_quad`](Self::in_quad) would see to.
    #[inline(always)]
    pub fn has_long_double(&self) -> bool {
        self.ty.as_ref().is_some_and(|ty| ty.has_long_double)
    }

    /// The same bytes, for a process that stores a `long double` as the memory does.
    #[must_use]
    pub fn verbatim(self) -> Self {
        match &self.ty {
            Some(ty) if ty.has_long_double && ty.plan.is_run() && (ty.dense || self.skip + self.len <= ty.size) => {
                let base = self.base.wrapping_offset(ty.true_lb).wrapping_add(self.skip);
                Self { base, len: self.len, skip: 0, ty: None }
            }
            _ => self,
        }
    }

    /// The same memory, whose values are `stored` so, with binary128 in its packed bytes.
    ///
    /// A value is stored once all its bytes have been unpacked, through any clones and slices. So the view serves one
    /// transfer, and what has been unpacked is packed again only after rounding.
    #[must_use]
    pub fn in_quad(self, stored: LongDouble) -> Self {
        match stored {
            LongDouble::X87 if self.has_long_double() => Self { ty: self.ty.map(Datatype::converting), ..self },
            _ => self.verbatim(),
        }
    }

    /// The number of packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if the bytes lie in memory as they are packed. It may be null if there are none.
    #[inline]
    pub fn contiguous(&self) -> Option<*mut u8> {
        self.ty.is_none().then_some(self.base)
    }

    /// The bytes, if they lie in memory as they are packed. Whoever has made the buffer vouches for them as for any read.
    #[inline(always)]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        let base = self.contiguous()?;
        // SAFETY: the bytes were vouched for, and an empty buffer's pointer is not used.
        Some(if self.len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(base, self.len) } })
    }

    /// Visits the address and length of each run of its memory, in order. Those of a `long double` are not its packed bytes.
    pub fn runs(&self, visit: &mut dyn FnMut(*mut u8, usize)) {
        match &self.ty {
            Some(ty) => ty.blocks(self.skip, self.len, &mut |at, len| visit(self.base.wrapping_offset(at), len)),
            None => visit(self.base, self.len),
        }
    }

    #[inline]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "the range lies outside the buffer");
    }

    /// Packed bytes `offset..offset + len`. Like `pack` and `unpack`, it panics if they lie outside the buffer.
    #[inline]
    #[must_use]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        self.check(offset, len);
        match &self.ty {
            None => Self { base: self.base.wrapping_add(offset), len, skip: 0, ty: None },
            Some(ty) => Self { base: self.base, len, skip: self.skip + offset, ty: Some(Arc::clone(ty)) },
        }
    }

    /// Fills `out` with the packed bytes from `offset` on.
    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [MaybeUninit<u8>]) {
        // SAFETY: `out` is valid for writes of its length.
        unsafe { self.transfer::<true>(offset, out.as_mut_ptr().cast(), out.len()) }
    }

    /// Stores `bytes` as the packed bytes from `offset` on.
    #[inline(always)]
    pub fn unpack(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `bytes` is valid for reads of its length, and unpacking only reads it.
        unsafe {
            match bytes.len() {
                // One or two words, the most common message of all, are not worth a call.
                len @ 8..=16 if self.ty.is_none() && offset == 0 && len <= self.len => {
                    [0, len - 8]
                        .into_iter()
                        .for_each(|at| ptr::copy_nonoverlapping(bytes.as_ptr().add(at), self.base.add(at), 8));
                }
                len => self.transfer::<false>(offset, bytes.as_ptr().cast_mut(), len),
            }
        }
    }

    /// A copy of the packed bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len);
        self.append_to(&mut bytes);
        bytes
    }

    /// Appends the packed bytes.
    #[inline]
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len);
        self.pack(0, &mut bytes.spare_capacity_mut()[..self.len]);
        // SAFETY: packing wrote that many bytes.
        unsafe { bytes.set_len(bytes.len() + self.len) };
    }

    /// Sets the packed bytes to zero.
    pub fn clear(&self) {
        (0..self.len)
            .step_by(BOUNCE)
            .for_each(|offset| self.unpack(offset, &[0; BOUNCE][..BOUNCE.min(self.len - offset)]));
    }

    /// The same as [`unpack`](Self::unpack), written past the cache.
    pub fn unpack_uncached(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the view ends with this statement, and is only read.
        self.slice(offset, bytes.len()).stream_from(&unsafe { Self::bytes(bytes.as_ptr().cast_mut(), bytes.len()) });
    }

    /// Copies as many packed bytes as both buffers have. Two contiguous buffers may overlap.
    #[inline]
    pub fn copy_from(&self, source: &Buffer) {
        let len = self.len.min(source.len);
        // SAFETY: both buffers were vouched for, and have at least `len` bytes.
        unsafe {
            match (&self.ty, &source.ty) {
                _ if len == 0 => {}
                // One or two words are not worth a call.
                (None, None) if (8..=16).contains(&len) => {
                    let words = [0, len - 8].map(|at| (at, source.base.add(at).cast::<u64>().read_unaligned()));
                    words.into_iter().for_each(|(at, word)| self.base.add(at).cast::<u64>().write_unaligned(word));
                }
                (None, None) => copy_run(source.base, self.base, len),
                (None, Some(_)) => source.transfer::<true>(0, self.base, len),
                (Some(_), None) => self.transfer::<false>(0, source.base, len),
                (Some(_), Some(_)) => self.bounce(source, len),
            }
        }
    }

    /// The same for buffers that are apart, written past the cache: that spares reading each line first.
    pub fn stream_from(&self, source: &Buffer) {
        if let (None, None, len @ 128..) = (&self.ty, &source.ty, self.len.min(source.len)) {
            let first = self.base.addr().wrapping_neg() % uncached::BLOCK;
            let end = len - (len - first) % uncached::BLOCK;
            // SAFETY: the whole blocks between `first` and `end` lie in both buffers, which are apart.
            unsafe { uncached::copy(source.base.add(first), self.base.add(first), end - first) };
            self.slice(0, first).copy_from(source);
            return self.slice(end, len - end).copy_from(&source.slice(end, len - end));
        }
        self.copy_from(source);
    }

    #[inline(never)]
    fn bounce(&self, source: &Buffer, len: usize) {
        let mut room = [MaybeUninit::uninit(); BOUNCE];
        for offset in (0..len).step_by(BOUNCE) {
            let part = &mut room[..BOUNCE.min(len - offset)];
            source.pack(offset, part);
            // SAFETY: `part` is valid for reads of its length.
            unsafe { self.transfer::<false>(offset, part.as_mut_ptr().cast(), part.len()) };
        }
    }

    /// # Safety
    /// `packed` is valid for `len` bytes: of writes if `PACK`, else of reads.
    #[inline]
    unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        self.check(offset, len);
        let mut mover = Mover::<PACK> { base: self.base, packed };
        match &self.ty {
            None if len == 0 => {}
            // SAFETY: the range has been checked, and the caller vouches for `packed`.
            None if PACK => unsafe { copy_run(self.base.add(offset), packed, len) },
            // SAFETY: as above.
            None => unsafe { copy_run(packed, self.base.add(offset), len) },
            Some(ty) => match &ty.converter {
                None => ty.plan.walk_copies(0, ty.extent, self.skip + offset, len, &mut mover),
                Some(converter) => mover.convert(ty, converter, self.skip + offset, len),
            },
        }
    }
}

/// Up to this length glibc copies without the string instruction.
const BY_VECTORS: usize = 2048;

/// [`ptr::copy`]. The string instruction of Zen 3 takes 16 times as long if the target is 1 to 31 bytes further into a
/// page than the source. That is common, since `malloc` puts a long array 16 bytes into a page.
#[inline(always)]
unsafe fn copy_run(from: *const u8, to: *mut u8, len: usize) {
    #[inline(never)]
    unsafe fn in_pieces(from: *const u8, to: *mut u8, len: usize) {
        for start in (0..len).step_by(BY_VECTORS) {
            // SAFETY: by the caller's promise.
            unsafe { ptr::copy(from.add(start), to.add(start), BY_VECTORS.min(len - start)) };
        }
    }
    let is_slow = len > BY_VECTORS && (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096));
    // SAFETY: by the caller's promise.
    unsafe {
        if is_slow && to.addr().abs_diff(from.addr()) >= len {
            in_pieces(from, to, len)
        } else {
            ptr::copy(from, to, len)
        }
    }
}

/// Packed columns often lie a power of two apart, so more than a cache has ways would evict each other.
const TILE_COLUMNS: usize = 8;

/// Copies runs to or from a cursor. Only `Buffer::transfer` makes one, and feeds it a checked range, or a
/// value that has a byte in that range.
struct Mover<const PACK: bool> {
    base: *mut u8,
    packed: *mut u8,
}

impl<const PACK: bool> Mover<PACK> {
    #[inline(always)]
    fn copy(&mut self, memory: *mut u8, len: usize) {
        let (from, to) = if PACK { (memory, self.packed) } else { (self.packed, memory) };
        // SAFETY: the run is part of a vouched buffer, and the cursor has room for all runs of the range.
        unsafe { ptr::copy_nonoverlapping(from, to, len) };
        self.packed = self.packed.wrapping_add(len);
    }

    #[cold]
    #[inline(never)]
    fn convert(mut self, ty: &Type, converter: &Converter, offset: usize, len: usize) {
        let Self { base, packed } = self;
        if len == 0 {
            return;
        }
        if PACK {
            ty.plan.walk_copies(0, ty.extent, offset, len, &mut self);
            // SAFETY: the cursor had room for the range, and the walk has filled it.
            converter.widen(offset, unsafe { std::slice::from_raw_parts_mut(packed, len) }, |at| {
                let mut value = [0; _];
                let (len, packed) = (value.len(), value.as_mut_ptr());
                ty.plan.walk_copies(0, ty.extent, at, len, &mut Self { base, packed });
                value
            });
        } else {
            // SAFETY: the cursor is at the bytes of the range.
            converter.narrow(offset, unsafe { std::slice::from_raw_parts(packed, len) }, |at, bytes| {
                let packed = bytes.as_ptr().cast_mut();
                ty.plan.walk_copies(0, ty.extent, at, bytes.len(), &mut Self { base, packed });
            });
        }
    }

    /// Copies from `N` to `2 * N` bytes as two pieces that overlap, which takes no call.
    #[inline(always)]
    fn copy_ends<const N: usize>(&mut self, memory: *mut u8, len: usize) {
        let mut last = Self { base: self.base, packed: self.packed.wrapping_add(len - N) };
        self.copy(memory, N);
        last.copy(memory.wrapping_add(len - N), N);
        self.packed = last.packed;
    }

    /// Copies runs of one length, by a loop of plain loads and stores if they are short.
    #[inline(always)]
    fn copy_each(&mut self, len: usize, places: impl Iterator<Item = isize>) {
        // A local cursor stays in a register, as no store can alias it.
        let mut local = Self { base: self.base, packed: self.packed };
        let runs = places.map(|at| self.base.wrapping_offset(at));
        match len {
            1 => runs.for_each(|run| local.copy(run, 1)),
            2 => runs.for_each(|run| local.copy(run, 2)),
            4 => runs.for_each(|run| local.copy(run, 4)),
            8 => runs.for_each(|run| local.copy(run, 8)),
            16 => runs.for_each(|run| local.copy(run, 16)),
            9..16 => runs.for_each(|run| local.copy_ends::<8>(run, len)),
            17..=32 => runs.for_each(|run| local.copy_ends::<16>(run, len)),
            33..=64 => runs.for_each(|run| local.copy_ends::<32>(run, len)),
            _ => runs.for_each(|run| local.copy(run, len)),
        }
        self.packed = local.packed;
    }

    /// Copies columns of `N` bytes that lie side by side a few at a time, so that each line of a row is fetched once.
    #[inline(never)]
    fn transpose<const N: usize>(&mut self, at: isize, (rows, stride): (usize, isize), columns: usize) {
        let Self { base, packed } = *self;
        for first in (0..columns).step_by(TILE_COLUMNS) {
            for row in 0..rows {
                let memory = base.wrapping_offset(nth(at, row, stride));
                for column in first..columns.min(first + TILE_COLUMNS) {
                    let packed = packed.wrapping_add((column * rows + row) * N);
                    Self { base, packed }.copy(memory.wrapping_add(column * N), N);
                }
            }
        }
        self.packed = packed.wrapping_add(columns * rows * N);
    }
}

impl<const PACK: bool> Sink for Mover<PACK> {
    #[inline(always)]
    fn run(&mut self, at: isize, len: usize) {
        let memory = self.base.wrapping_offset(at);
        match len {
            4..8 => self.copy_ends::<4>(memory, len),
            8..16 => self.copy_ends::<8>(memory, len),
            16..=32 => self.copy_ends::<16>(memory, len),
            _ => self.copy(memory, len),
        }
    }

    fn runs(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        self.copy_each(len, (0..count).map(|index| nth(at, index, stride)));
    }

    fn columns(&mut self, at: isize, len: usize, (count, stride): (usize, isize), (copies, step): (usize, isize)) {
        let is_matrix = copies > 1 && step == len as isize && stride.unsigned_abs() >= copies * len;
        match len {
            4 if is_matrix => self.transpose::<4>(at, (count, stride), copies),
            8 if is_matrix => self.transpose::<8>(at, (count, stride), copies),
            16 if is_matrix => self.transpose::<16>(at, (count, stride), copies),
            _ => (0..copies).for_each(|copy| self.runs(nth(at, copy, step), len, count, stride)),
        }
    }

    fn runs_at(&mut self, origin: isize, len: usize, places: &[isize]) {
        self.copy_each(len, places.iter().map(|place| origin.wrapping_add(*place)));
    }
}
