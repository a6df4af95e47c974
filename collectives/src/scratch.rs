//! Working memory: inline when small, else from a pool that outlives the call. It begins as zeros or as an earlier call has
//! left it, and is never uninitialised.
//!
//! A view has no lifetime, so every algorithm keeps one rule: a `Scratch` is a local variable that is never moved once
//! viewed, and is declared before the requests that use it, so that they are dropped first.

use std::cell::UnsafeCell;

use parking_lot::Mutex;
use railmpi_datatype::Buffer;

/// What the pool keeps between calls, at most.
const KEPT_BLOCKS: usize = 8;
const KEPT_BYTES: usize = 64 << 20;

/// Aligned for any element that a user's function may be handed.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(16))]
pub(crate) struct Line([u8; Line::BYTES]);

impl Line {
    pub const BYTES: usize = 64;
}

/// Within a block they are cache lines. That also keeps its start well away from those of the program's long arrays, 0
/// and 16 bytes into a page, where some processors copy slowly.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine(Line);

/// Spare blocks, smallest first.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<Vec<CacheLine>>>);

impl Pool {
    #[inline]
    pub fn take(&self, len: usize) -> Scratch<'_> {
        let mut block = if len <= Line::BYTES { Vec::new() } else { self.block(len.div_ceil(Line::BYTES)) };
        let heap = block.as_mut_ptr().cast();
        Scratch { inline: UnsafeCell::new(Line([0; Line::BYTES])), heap, block, len, pool: self }
    }

    fn block(&self, lines: usize) -> Vec<CacheLine> {
        let mut spare = self.0.lock();
        match spare.iter().position(|block| block.capacity() >= lines) {
            Some(index) => spare.remove(index),
            None => bytemuck::zeroed_vec(lines),
        }
    }

    fn give_back(&self, block: Vec<CacheLine>) {
        let bytes = |block: &Vec<CacheLine>| block.capacity() * Line::BYTES;
        if bytes(&block) > KEPT_BYTES {
            return;
        }
        let mut spare = self.0.lock();
        let index = spare.partition_point(|other| other.capacity() < block.capacity());
        spare.insert(index, block);
        while spare.len() > KEPT_BLOCKS || spare.iter().map(bytes).sum::<usize>() > KEPT_BYTES {
            spare.remove(0);
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().iter().map(|block| block.capacity() * Line::BYTES).sum()
    }
}

pub(crate) struct Scratch<'a> {
    inline: UnsafeCell<Line>,
    heap: *mut u8,
    block: Vec<CacheLine>,
    len: usize,
    pool: &'a Pool,
}

// SAFETY: `heap` points into `block`, which moves with it.
unsafe impl Send for Scratch<'_> {}
// SAFETY: a shared reference only makes views, and the one task that owns the scratch orders their use.
unsafe impl Sync for Scratch<'_> {}

impl Scratch<'_> {
    #[inline]
    pub fn all(&self) -> Buffer {
        let base = if self.len <= Line::BYTES { self.inline.get().cast() } else { self.heap };
        // SAFETY: there are `len` bytes, which by the module's rule outlive every use of the view.
        unsafe { Buffer::bytes(base, self.len) }
    }

    #[inline]
    pub fn slice(&self, offset: usize, len: usize) -> Buffer {
        self.all().slice(offset, len)
    }
}

impl Drop for Scratch<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.len > Line::BYTES {
            self.pool.give_back(std::mem::take(&mut self.block));
        }
    }
}
