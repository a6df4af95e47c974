//! Arrays of handles, which may be wider in C than in Fortran, and have other values.

use smallvec::SmallVec;

use crate::c::Handle;
use crate::{Pointer, read, update};

/// C's copy of an array of handles.
pub struct Handles {
    original: Pointer,
    copy: SmallVec<[Handle; 32]>,
}

impl Handles {
    /// A negative length is left for the C library to refuse.
    pub unsafe fn new(original: Pointer, len: i64, of: impl Fn(u32) -> Handle) -> Self {
        Self { original, copy: (0..len.max(0) as usize).map(|index| of(read(original.add(4 * index)))).collect() }
    }

    pub fn pointer(&mut self) -> Pointer {
        self.copy.as_mut_ptr().cast()
    }

    pub unsafe fn store(&self, number: impl Fn(Handle) -> u32) {
        self.copy.iter().enumerate().for_each(|(index, handle)| update(self.original.add(4 * index), number(*handle)));
    }
}
