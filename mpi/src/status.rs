//! Ranks and tags as programs give them, and what a completed operation reports.

use railmpi_pml::{ANY, Completion, Outcome, Summary};

use crate::{Class, Error, Mpi, Result};

/// A rank in a communicator, or one of the constants that stand in for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank(pub i32);

impl Rank {
    /// `MPI_ANY_SOURCE`.
    pub const ANY: Self = Self(ANY);
    /// `MPI_PROC_NULL`.
    pub const NULL: Self = Self(-3);

    pub(crate) fn or_null(rank: Option<usize>) -> Self {
        rank.map_or(Self::NULL, |rank| Self(rank as i32))
    }
}

/// The label of a message. Every value that is not negative is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub i32);

impl Tag {
    /// `MPI_ANY_TAG`.
    pub const ANY: Self = Self(ANY);
}

/// How an operation has ended. A receive that fails still says what it has met.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Who sent the message.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// How many bytes were moved.
    pub len: usize,
    /// Whether the operation was cancelled.
    pub cancelled: bool,
    /// Why it has failed.
    pub error: Option<Error>,
}

impl Status {
    /// The status of an operation that has nothing to report.
    pub const EMPTY: Self = Self { source: Rank::ANY, tag: Tag::ANY, len: 0, cancelled: false, error: None };
    /// The status of a receive from [`Rank::NULL`].
    pub const NULL: Self = Self { source: Rank::NULL, tag: Tag::ANY, len: 0, cancelled: false, error: None };

    /// The status of an operation that has moved this many bytes, or has failed.
    pub fn of(result: Result<usize>) -> Self {
        match result {
            Ok(len) => Self { len, ..Self::EMPTY },
            Err(error) => Self { error: Some(error), ..Self::EMPTY },
        }
    }

    /// See [`Mpi::explain`].
    #[inline]
    pub(crate) fn explained(self, mpi: &Mpi) -> Self {
        Self { error: self.error.map(|error| mpi.explain(error)), ..self }
    }

    /// Whether it is that of a receive from any rank which a death has interrupted, and which is still under way.
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.class() == Class::ProcFailedPending)
    }

    /// The error, or else the status.
    #[inline]
    pub fn checked(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }
}

#[cold]
fn error_of(done: &Completion) -> Option<Error> {
    let Completion { source, tag, len, .. } = done;
    match done.outcome {
        Outcome::Done | Outcome::Cancelled => None,
        Outcome::Failed => {
            Some(Error::new(Class::ProcAborted, "the peer has finalized or failed before the message was through"))
        }
        Outcome::Dead => Some(Error::new(Class::ProcFailed, "a rank that the message depends on has died")),
        Outcome::Revoked => Some(Error::new(Class::Revoked, "the communicator has been revoked")),
        Outcome::Interrupted => Some(Error::new(
            Class::ProcFailedPending,
            "a rank that might have sent the message has died; acknowledge that to go on waiting",
        )),
        Outcome::Truncated => Some(Error::new(
            Class::Truncate,
            format_args!("the message from rank {source} with tag {tag} is longer than the buffer of {len} bytes"),
        )),
    }
}

impl From<Completion> for Status {
    #[inline(always)]
    fn from(done: Completion) -> Self {
        let error = if done.outcome == Outcome::Done { None } else { error_of(&done) };
        let cancelled = done.outcome == Outcome::Cancelled;
        Self {
            source: Rank(done.source),
            tag: Tag(done.tag),
            len: if cancelled { 0 } else { done.len },
            cancelled,
            error,
        }
    }
}

impl From<Summary> for Status {
    #[inline(always)]
    fn from(summary: Summary) -> Self {
        Self { source: Rank(summary.source), tag: Tag(summary.tag), len: summary.len, ..Self::EMPTY }
    }
}
