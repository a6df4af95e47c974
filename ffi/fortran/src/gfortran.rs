//! gfortran's own records, which programs pass and import if they were built with the modules of MPICH or Open MPI.

#![allow(dead_code, reason = "Open MPI's modules need only the classes")]

use std::mem::MaybeUninit;

use crate::section::{Bounds, Descriptor};
use crate::text::Length;
use crate::{Pointer, c};

/// What describes a derived type to a polymorphic argument.
#[repr(C)]
pub struct Class {
    pub hash: i32,
    pub bytes: usize,
    pub parent: usize,
    pub initial: &'static [u8; 24],
    pub copy: unsafe extern "C" fn(Pointer, Pointer),
    /// The finalizer and the deallocator.
    pub ends: [usize; 2],
}

macro_rules! class {
    ($table:ident, $initial:ident, $copy:ident: $hash:literal, $bytes:expr) => {
        #[unsafe(no_mangle)]
        static $initial: [u8; $bytes] = [0; $bytes];
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $copy(from: Pointer, to: Pointer) {
            to.copy_from(from, $bytes);
        }
        #[unsafe(no_mangle)]
        static $table: crate::gfortran::Class = crate::gfortran::Class {
            hash: $hash,
            bytes: $bytes,
            parent: 0,
            initial: &[0; _],
            copy: $copy,
            ends: [0; 2],
        };
    };
}

pub extern "C" fn unchanged(handle: i32) -> i32 {
    handle
}

pub unsafe extern "C" fn assign_status(to: Pointer, from: Pointer) {
    to.copy_from(from, 4 * c::F_STATUS_SIZE as usize);
}

/// The descriptor of an array since gfortran 8. A stride, a lower and an upper bound follow for each dimension.
#[repr(C)]
struct Native {
    first: Pointer,
    _offset: isize,
    element_bytes: usize,
    _version: i32,
    rank: u8,
    /// The unit of the strides.
    span: isize,
}

/// The standard's descriptor for an argument that has come without one.
#[repr(C)]
pub struct Converted(Descriptor, [MaybeUninit<Bounds>; 15]);

impl Converted {
    fn new(first: Pointer, element_bytes: usize, rank: u8) -> Self {
        Self(Descriptor { first, element_bytes, _version: 1, rank }, [const { MaybeUninit::uninit() }; 15])
    }

    pub fn text(first: Pointer, len: Length) -> Self {
        Self::new(first, len as usize, 0)
    }

    #[inline(never)]
    pub unsafe fn array(native: Pointer) -> Self {
        let native = native.cast::<Native>();
        let mut new = Self::new((*native).first, (*native).element_bytes, (*native).rank);
        let all = std::slice::from_raw_parts(native.add(1).cast::<[isize; 3]>(), (*native).rank.into());
        for (bounds, [stride, lower, upper]) in new.1.iter_mut().zip(all) {
            bounds.write(Bounds { _lower: 0, extent: upper - lower + 1, stride: stride * (*native).span });
        }
        new
    }

    pub fn pointer(&mut self) -> Pointer {
        crate::place(self)
    }
}
