//! Open MPI's handles. A predefined one is the address of an exported object, and one that we make is an odd number.
//!
//! A program may have its own copy of an object, and the loader then gives us that address too. No object is ever read,
//! since programs pass anything where a handle is insignificant.

#![allow(non_upper_case_globals, reason = "Open MPI has named the objects")]

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use railmpi_ffi::abi::Bits;

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Handle(usize);

#[repr(C, align(32))]
struct Object<const BYTES: usize>([u8; BYTES]);

/// The handle for each value of a byte.
struct Addresses([*const u8; 256]);

// SAFETY: nothing is reached through them.
unsafe impl Sync for Addresses {}

macro_rules! callback {
    (DUP $name:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(_: Handle, _: i32, _: usize, value: usize, copy: &mut usize, flag: &mut i32) -> i32 {
            (*copy, *flag) = (value, 1);
            0
        }
    };
    (NULL_COPY $name:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(_: Handle, _: i32, _: usize, _: usize, _: usize, flag: &mut i32) -> i32 {
            *flag = 0;
            0
        }
    };
    (NULL_DELETE $name:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(_: Handle, _: i32, _: usize, _: usize) -> i32 {
            0
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/objects.rs"));

/// For each stretch of 256 bytes, which no two objects start in, the object that was last found there.
static GUESSES: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; 4096];

const fn odd(bits: u32) -> usize {
    2 * bits as usize + 1
}

impl Handle {
    #[inline(always)]
    fn guess(self) -> &'static AtomicU8 {
        &GUESSES[self.0 / 256 % GUESSES.len()]
    }

    #[cold]
    fn search(self) -> u32 {
        let found = PREDEFINED.0.iter().position(|address| address.addr() == self.0);
        found.inspect(|bits| self.guess().store(*bits as u8, Relaxed)).map_or(crate::A::INVALID, |bits| bits as u32)
    }
}

impl Bits for Handle {
    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        Self(PREDEFINED.0.get(bits as usize).map_or(odd(bits), |address| address.addr()))
    }

    #[inline(always)]
    fn to_bits(self) -> u32 {
        if self.0 % 2 == 1 {
            return (self.0 / 2) as u32;
        }
        let guess = self.guess().load(Relaxed).into();
        if Self::from_bits(guess) == self { guess } else { self.search() }
    }
}
