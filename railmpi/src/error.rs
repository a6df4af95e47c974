//! Why a call has failed.

use std::fmt;

use railmpi_mpi::{self as mpi, Class};

/// What a call gives.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call has failed. Its text says what has happened, and names MPI's error class.
#[derive(Clone)]
pub struct Error(mpi::Error);

/// The failures that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank, tag, length, offset or other argument is invalid.
    InvalidArgument,
    /// A message does not fit what was to receive it.
    Truncated,
    /// A message is of another type than what was to receive it.
    WrongType,
    /// A file does not exist.
    NotFound,
    /// Another failure of a file.
    Io,
    /// A rank that the call needs has died. See [`Comm::revoke`](crate::Comm::revoke) for what to do.
    ProcessFailed,
    /// Some rank has revoked the communicator.
    Revoked,
    /// Anything else. A later version may give some of these a kind of their own.
    Other,
}

impl Error {
    /// Not a `From`, which would make the inner type part of this crate's interface.
    pub(crate) fn of(cause: impl Into<mpi::Error>) -> Self {
        Self(cause.into())
    }

    #[cold]
    pub(crate) fn new(class: Class, cause: impl fmt::Display) -> Self {
        Self(mpi::Error::new(class, cause))
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        use Class::*;
        match self.0.class() {
            Arg | Count | Dims | Disp | Op | Rank | RmaRange | Root | Size | Tag | Topology => {
                ErrorKind::InvalidArgument
            }
            Truncate => ErrorKind::Truncated,
            Type => ErrorKind::WrongType,
            NoSuchFile => ErrorKind::NotFound,
            Access | BadFile | FileExists | FileInUse | Io | NoSpace | Quota | ReadOnly => ErrorKind::Io,
            ProcFailed | ProcFailedPending => ErrorKind::ProcessFailed,
            Revoked => ErrorKind::Revoked,
            _ => ErrorKind::Other,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The same text, because this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
