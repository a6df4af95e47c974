//! Statuses. One is an array of ints, whose layout the ABI gives.

use railmpi_mpi::{Class, Error, Rank, Result, Status, Tag, ensure};

use super::kind;
use super::numbers::rank;
use crate::abi::Abi;
use crate::calls::codes;

pub type Raw<A> = real::Raw<A>;

/// The public fields.
#[derive(Clone, Copy)]
pub enum Field {
    Source,
    Tag,
    Error,
}

struct Format {
    ints: usize,
    /// The public fields follow each other from here.
    source: usize,
    private: usize,
    cancelled: Option<usize>,
    any_tag: i32,
    rank: fn(Rank) -> i32,
    code: fn(&Error) -> i32,
}

/// Where a status goes, or nowhere if it is ignored.
#[derive(Clone, Copy)]
pub struct StatusRef {
    ints: *mut i32,
    format: &'static Format,
}

#[inline(always)]
pub unsafe fn load<A: Abi>(raw: *mut i32) -> Result<StatusRef> {
    // SAFETY: the caller's promise is passed on.
    unsafe { plain::<A>(raw) }
        .ok_or_else(|| Error::new(Class::Arg, "a status is a null pointer; MPI_STATUS_IGNORE ignores it"))
}

/// The same with no error.
#[inline(always)]
pub unsafe fn plain<A: Abi>(raw: *mut i32) -> Option<StatusRef> {
    let ignored = raw as isize == A::STATUS_IGNORE;
    let format = const {
        &Format {
            ints: A::F_STATUS_SIZE as usize,
            source: A::F_SOURCE as usize,
            private: A::STATUS_PRIVATE,
            cancelled: A::STATUS_CANCELLED,
            any_tag: A::ANY_TAG,
            rank: rank::encode::<A>,
            code: codes::of::<A>,
        }
    };
    (ignored || !raw.is_null()).then_some(StatusRef { ints: if ignored { std::ptr::null_mut() } else { raw }, format })
}

/// Lends a status of the library's own.
pub fn with_scratch<A: Abi, T>(work: impl FnOnce(StatusRef) -> Result<T>) -> Result<T> {
    let mut words = [0u64; 4];
    // SAFETY: that is room for a status of any ABI.
    work(unsafe { load::<A>(words.as_mut_ptr().cast()) }?)
}

kind!(real: *mut i32 {
    pub unsafe fn load<A: Abi>(raw: *mut i32) -> Result<StatusRef> {
        ensure!(raw as isize != A::STATUS_IGNORE, Arg, "this call needs a status, not MPI_STATUS_IGNORE");
        // SAFETY: the promise is passed on.
        unsafe { super::load::<A>(raw) }
    }
});

kind!(array: *mut i32 {
    /// An array of no statuses may be null, as PETSc's is.
    pub unsafe fn load<A: Abi>(raw: *mut i32) -> Result<StatusRef> {
        // SAFETY: the promise is passed on.
        unsafe { super::load::<A>(if raw.is_null() { A::STATUS_IGNORE as *mut i32 } else { raw }) }
    }
});

impl StatusRef {
    #[inline(always)]
    pub fn is_ignored(self) -> bool {
        self.ints.is_null()
    }

    #[inline(always)]
    fn read(self, index: usize) -> i32 {
        // SAFETY: the program vouches for a whole status.
        if self.is_ignored() { 0 } else { unsafe { self.ints.add(index).read() } }
    }

    #[inline(always)]
    fn write(self, index: usize, value: i32) {
        if !self.is_ignored() {
            // SAFETY: the program vouches for a whole status.
            unsafe { self.ints.add(index).write(value) };
        }
    }

    pub fn as_ptr(self) -> *mut i32 {
        self.ints
    }

    /// A later status of an array.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        Self { ints: self.ints.wrapping_add(if self.is_ignored() { 0 } else { index * self.format.ints }), ..self }
    }

    pub fn get(self, field: Field) -> i32 {
        self.read(self.format.source + field as usize)
    }

    #[inline(always)]
    pub fn set(self, field: Field, value: i32) {
        self.write(self.format.source + field as usize, value);
    }

    /// The length in bytes, and whether the operation was cancelled.
    pub fn outcome(self) -> (usize, bool) {
        let [low, high] = [0, 1].map(|word| self.read(self.format.private + word) as u32 as usize);
        match self.format.cancelled {
            Some(apart) => (high << 32 | low, self.read(apart) != 0),
            None => (high >> 1 << 32 | low, high & 1 != 0),
        }
    }

    #[inline(always)]
    pub fn set_outcome(self, len: usize, cancelled: bool) {
        self.write(self.format.private, len as i32);
        let high = match self.format.cancelled {
            Some(apart) => {
                self.write(apart, cancelled.into());
                len >> 32
            }
            None => (len >> 32) << 1 | usize::from(cancelled),
        };
        self.write(self.format.private + 1, high as i32);
    }

    pub fn set_error(self, error: Option<&Error>) {
        self.set(Field::Error, error.map_or(0, self.format.code));
    }

    pub fn copy_from(self, other: Self) {
        (0..self.format.ints).for_each(|index| self.write(index, other.read(index)));
    }

    /// Writes all but the error, which a call with one status returns instead.
    #[inline(always)]
    pub fn report(self, status: Status) -> Result<()> {
        if !self.is_ignored() {
            self.set(
                Field::Source,
                if status.source.0 >= 0 { status.source.0 } else { (self.format.rank)(status.source) },
            );
            self.set(Field::Tag, if status.tag == Tag::ANY { self.format.any_tag } else { status.tag.0 });
            self.set_outcome(status.len, status.cancelled);
        }
        status.error.map_or(Ok(()), Err)
    }

    /// Writes the status of a null or inactive request.
    pub fn report_empty(self) {
        self.set_error(self.report(Status::EMPTY).err().as_ref());
    }
}
