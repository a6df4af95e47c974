//! Handles, which are wider in the C of the standard ABI than in Fortran.

use smallvec::SmallVec;

use crate::c::Handle;
use crate::{Pointer, read, update};

#[inline(always)]
pub unsafe fn one(at: Pointer) -> Handle {
    read::<u32>(at) as Handle
}

/// C's copy of an array of handles.
pub struct Handles {
    original: Pointer,
    copy: SmallVec<[Handle; 32]>,
}

impl Handles {
    /// A negative length is left for the C library to refuse.
    pub unsafe fn new(original: Pointer, len: i64) -> Self {
        Self { original, copy: (0..len.max(0) as usize).map(|index| one(original.add(4 * index))).collect() }
    }

    pub fn pointer(&mut self) -> Pointer {
        self.copy.as_mut_ptr().cast()
    }

    pub unsafe fn store(&self) {
        self.copy.iter().enumerate().for_each(|(index, handle)| update(self.original.add(4 * index), *handle as u32));
    }
}
