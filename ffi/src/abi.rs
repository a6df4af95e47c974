//! What differs between the binary interfaces: the type of a handle, the layout of a status, and the constants.

use std::ffi::CStr;
use std::marker::PhantomData;

use railmpi_datatype::{Basic, Op};
use railmpi_mpi::{Class, Likeness};

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// A type in which C passes the 32 bits of a handle.
pub trait Bits: Copy + PartialEq + Send + Sync + 'static {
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
    /// That of a file's.
    type File: Bits;
    /// The place of the two ints of a status that hold its length.
    const STATUS_PRIVATE: usize;
    /// The place of the int that says whether it was cancelled, unless that is a bit of those.
    const STATUS_CANCELLED: Option<usize> = None;
    /// What the library version calls it.
    const NAME: &str;
    /// Its library.
    const SONAME: &CStr;
    /// What the Fortran of its own MPI adds to the key of a predefined attribute.
    const FORTRAN_KEY_OFFSET: i32 = 0;

    /// A handle as Fortran has it. `null` is the null handle of its kind.
    #[inline(always)]
    fn to_fortran(_null: u32, bits: u32) -> u32 {
        bits
    }

    /// The other way.
    #[inline(always)]
    fn from_fortran(_null: u32, number: u32) -> u32 {
        number
    }
}

/// The standard ABI of MPI 5.0.
pub struct Standard;

impl Abi for Standard {
    type Handle = usize;
    type File = usize;
    const STATUS_PRIVATE: usize = 3;
    const NAME: &str = "MPI 5.0 standard ABI";
    const SONAME: &CStr = c"libmpi_abi.so.1";
}

/// The ABI of MPICH and Intel MPI.
pub struct Mpich;

impl Abi for Mpich {
    type Handle = i32;
    type File = usize;
    const STATUS_PRIVATE: usize = 0;
    const NAME: &str = "libmpi.so.12 ABI";
    const SONAME: &CStr = c"libmpi.so.12";
    const FORTRAN_KEY_OFFSET: i32 = 1;
}

/// The ABI of Open MPI. Its handles point to objects that its library exports, so that library supplies their type.
pub struct OpenMpi<H>(PhantomData<H>);

impl<H> OpenMpi<H> {
    /// The bits of what is no handle. Those of the predefined ones are below it.
    pub const INVALID: u32 = 255;

    /// The bits that one kind has for its predefined handles, which Fortran numbers from zero.
    fn predefined(null: u32) -> std::ops::Range<u32> {
        if null == Self::DATATYPE_NULL { 0..96 } else { null & !15..(null & !15) + 16 }
    }
}

impl<H: Bits> Abi for OpenMpi<H> {
    type Handle = H;
    type File = H;
    const STATUS_PRIVATE: usize = 4;
    const STATUS_CANCELLED: Option<usize> = Some(3);
    const NAME: &'static str = "libmpi.so.40 ABI";
    const SONAME: &'static CStr = c"libmpi.so.40";

    #[inline(always)]
    fn to_fortran(null: u32, bits: u32) -> u32 {
        match Self::predefined(null) {
            _ if bits > Self::INVALID => bits,
            own if own.contains(&bits) && bits != Self::INVALID => bits - own.start,
            _ => u32::MAX,
        }
    }

    #[inline(always)]
    fn from_fortran(null: u32, number: u32) -> u32 {
        if number > Self::INVALID {
            number
        } else {
            Self::predefined(null).nth(number as usize).unwrap_or(Self::INVALID)
        }
    }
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
    Ft,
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
