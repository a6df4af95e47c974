//! What differs between the binary interfaces: the type of a handle, the layout of a status, and the constants.

use std::ffi::CStr;

use railmpi_datatype::{Basic, Op};
use railmpi_mpi::{Class, Likeness};

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// A type in which C passes the 32 bits of a handle. Fortran's integer has the same bits.
pub trait Bits: Copy + Send + Sync + 'static {
    fn from_bits(bits: u32) -> Self;
    fn to_bits(self) -> u32;
}

impl Bits for i32 {
    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        bits as Self
    }

    #[inline(always)]
    fn to_bits(self) -> u32 {
        self as u32
    }
}

impl Bits for usize {
    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        bits as Self
    }

    #[inline(always)]
    fn to_bits(self) -> u32 {
        self as u32
    }
}

/// One binary interface.
pub trait Abi: Constants + Send + Sync + 'static {
    /// The C type of every handle but a file's.
    type Handle: Bits;
    /// The place of the two ints of a status that hold its length and whether it was cancelled.
    const STATUS_PRIVATE: usize;
    /// What the library version calls it.
    const NAME: &str;
    /// The library of the other interface, which must not be in the same process.
    const RIVAL: &CStr;
}

/// The standard ABI of MPI 5.0.
pub struct Standard;

impl Abi for Standard {
    type Handle = usize;
    const STATUS_PRIVATE: usize = 3;
    const NAME: &str = "MPI 5.0 standard ABI";
    const RIVAL: &CStr = c"libmpi.so.12";
}

/// The ABI of MPICH and Intel MPI.
pub struct Mpich;

impl Abi for Mpich {
    type Handle = i32;
    const STATUS_PRIVATE: usize = 0;
    const NAME: &str = "libmpi.so.12 ABI";
    const RIVAL: &CStr = c"libmpi_abi.so.1";
}

/// Whether a call is the large-count form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Small,
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

/// Which constructor has made a datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
    ValueIndex,
}

/// The predefined attributes of a communicator.
#[derive(Clone, Copy)]
pub enum CommKey {
    TagUb,
    Io,
    Host,
    WtimeIsGlobal,
    Appnum,
    Lastusedcode,
    UniverseSize,
}

/// The predefined attributes of a window.
#[derive(Clone, Copy)]
pub enum WinKey {
    Base,
    DispUnit,
    Size,
    CreateFlavor,
    Model,
}
