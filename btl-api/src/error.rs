//! Why a rail or an endpoint does not work.

use std::fmt::Display;
use std::io;

/// A message for the user: what happened, where, and if possible what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<str>);

impl Error {
    /// An error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into().into())
    }

    /// A failed system call. `attempt` completes "cannot ...". A resource limit is named, with the way to raise it.
    pub fn os(attempt: impl Display, cause: impl Into<io::Error>) -> Self {
        const ENOMEM: i32 = 12;
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        let cause = cause.into();
        let advice = match cause.raw_os_error() {
            Some(EMFILE) => "; raise the limit on open files with `ulimit -n`",
            Some(ENFILE) => "; raise the host's limit on open files with `sysctl fs.file-max`",
            Some(ENOMEM) => "; check the limits on memory: `ulimit -v`, the job's cgroup and `sysctl vm.max_map_count`",
            _ => "",
        };
        Self::new(format!("cannot {attempt}: {cause}{advice}"))
    }
}
