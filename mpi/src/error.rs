//! MPI's error classes, and the error that carries one together with its cause.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! classes {
    ($($variant:ident = $name:literal, $meaning:literal;)*) => {
        /// What kind of error it is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Class {
            $(#[doc = concat!("`", $name, "`: ", $meaning, ".")] $variant,)*
        }

        impl Class {
            /// Its name in MPI.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it means.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

classes! {
    Buffer = "MPI_ERR_BUFFER", "the buffer is invalid";
    Count = "MPI_ERR_COUNT", "the count is invalid";
    Type = "MPI_ERR_TYPE", "the datatype is invalid";
    Tag = "MPI_ERR_TAG", "the tag is invalid";
    Comm = "MPI_ERR_COMM", "the communicator is invalid";
    Rank = "MPI_ERR_RANK", "the rank is invalid";
    Request = "MPI_ERR_REQUEST", "the request is invalid";
    Root = "MPI_ERR_ROOT", "the root is invalid";
    Group = "MPI_ERR_GROUP", "the group is invalid";
    Op = "MPI_ERR_OP", "the operation is invalid";
    Topology = "MPI_ERR_TOPOLOGY", "the topology is invalid";
    Dims = "MPI_ERR_DIMS", "the dimensions are invalid";
    Arg = "MPI_ERR_ARG", "an argument is invalid";
    Unknown = "MPI_ERR_UNKNOWN", "an unknown error has occurred";
    Truncate = "MPI_ERR_TRUNCATE", "a message was truncated";
    Other = "MPI_ERR_OTHER", "the call has failed";
    Intern = "MPI_ERR_INTERN", "railmpi has an internal error";
    Pending = "MPI_ERR_PENDING", "the request is pending";
    InStatus = "MPI_ERR_IN_STATUS", "the error codes are in the statuses";
    Access = "MPI_ERR_ACCESS", "permission is denied";
    Amode = "MPI_ERR_AMODE", "the access mode is invalid";
    Assert = "MPI_ERR_ASSERT", "the assertion is invalid";
    BadFile = "MPI_ERR_BAD_FILE", "the file name is invalid";
    Base = "MPI_ERR_BASE", "the base address is invalid";
    Conversion = "MPI_ERR_CONVERSION", "a data conversion has failed";
    Disp = "MPI_ERR_DISP", "the displacement is invalid";
    DupDatarep = "MPI_ERR_DUP_DATAREP", "the data representation is defined already";
    FileExists = "MPI_ERR_FILE_EXISTS", "the file exists";
    FileInUse = "MPI_ERR_FILE_IN_USE", "the file is in use";
    File = "MPI_ERR_FILE", "the file handle is invalid";
    InfoKey = "MPI_ERR_INFO_KEY", "the info key is invalid";
    InfoNokey = "MPI_ERR_INFO_NOKEY", "the info key is not there";
    InfoValue = "MPI_ERR_INFO_VALUE", "the info value is invalid";
    Info = "MPI_ERR_INFO", "the info object is invalid";
    Io = "MPI_ERR_IO", "input or output has failed";
    Keyval = "MPI_ERR_KEYVAL", "the attribute key is invalid";
    Locktype = "MPI_ERR_LOCKTYPE", "the lock type is invalid";
    Name = "MPI_ERR_NAME", "the service name is not published";
    NoMem = "MPI_ERR_NO_MEM", "memory is exhausted";
    NotSame = "MPI_ERR_NOT_SAME", "an argument differs between processes";
    NoSpace = "MPI_ERR_NO_SPACE", "the device has no space left";
    NoSuchFile = "MPI_ERR_NO_SUCH_FILE", "the file does not exist";
    Port = "MPI_ERR_PORT", "the port is invalid";
    Quota = "MPI_ERR_QUOTA", "a quota is exceeded";
    ReadOnly = "MPI_ERR_READ_ONLY", "the file is read-only";
    RmaAttach = "MPI_ERR_RMA_ATTACH", "the memory cannot be attached";
    RmaConflict = "MPI_ERR_RMA_CONFLICT", "accesses to a window conflict";
    RmaRange = "MPI_ERR_RMA_RANGE", "the access is outside the window";
    RmaShared = "MPI_ERR_RMA_SHARED", "the memory cannot be shared";
    RmaSync = "MPI_ERR_RMA_SYNC", "the window is wrongly synchronised";
    Service = "MPI_ERR_SERVICE", "the service name is invalid";
    Size = "MPI_ERR_SIZE", "the size is invalid";
    Spawn = "MPI_ERR_SPAWN", "the processes cannot be spawned";
    UnsupportedDatarep = "MPI_ERR_UNSUPPORTED_DATAREP", "the data representation is not supported";
    UnsupportedOperation = "MPI_ERR_UNSUPPORTED_OPERATION", "the operation is not supported";
    Win = "MPI_ERR_WIN", "the window is invalid";
    RmaFlavor = "MPI_ERR_RMA_FLAVOR", "the window has the wrong flavor";
    ProcAborted = "MPI_ERR_PROC_ABORTED", "a process has gone";
    ValueTooLarge = "MPI_ERR_VALUE_TOO_LARGE", "a value is too large for its argument";
    Session = "MPI_ERR_SESSION", "the session is invalid";
    Errhandler = "MPI_ERR_ERRHANDLER", "the error handler is invalid";
    Abi = "MPI_ERR_ABI", "the ABI information is invalid";
    ProcFailed = "MPIX_ERR_PROC_FAILED", "a process has failed";
    ProcFailedPending = "MPIX_ERR_PROC_FAILED_PENDING", "a process has failed, and the request is still pending";
    Revoked = "MPIX_ERR_REVOKED", "the communicator has been revoked";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    class: Class,
    cause: String,
    code: Option<i32>,
}

/// Why a call has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Details>);

/// What a call gives.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of this class.
    #[cold]
    pub fn new(class: Class, cause: impl fmt::Display) -> Self {
        Self(Box::new(Details { class, cause: cause.to_string(), code: None }))
    }

    /// The error that a callback of the program has returned, with the program's own code for it.
    #[cold]
    pub fn from_callback(code: i32) -> Self {
        Self(Box::new(Details {
            class: Class::Other,
            cause: format!("a callback has returned {code}"),
            code: Some(code),
        }))
    }

    /// What kind of error it is.
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// The code that was given to [`Error::from_callback`].
    pub fn callback_code(&self) -> Option<i32> {
        self.0.code
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.0.cause, self.0.class.name())
    }
}

impl std::error::Error for Error {}

impl From<railmpi_btl_api::Error> for Error {
    fn from(cause: railmpi_btl_api::Error) -> Self {
        Self::new(Class::Other, cause)
    }
}

impl From<railmpi_datatype::Error> for Error {
    fn from(cause: railmpi_datatype::Error) -> Self {
        Self::new(if cause == railmpi_datatype::Error::NegativeCount { Class::Count } else { Class::Arg }, cause)
    }
}

/// Returns an error of a class, with a formatted cause.
#[macro_export]
macro_rules! bail {
    ($class:ident, $($cause:tt)*) => {
        return Err($crate::Error::new($crate::Class::$class, format_args!($($cause)*)))
    };
}

/// Does what [`bail!`] does, unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($holds:expr, $class:ident, $($cause:tt)*) => {
        if !$holds {
            $crate::bail!($class, $($cause)*);
        }
    };
}
