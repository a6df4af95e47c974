//! Whom a message is for or from, its tag, and what a receive reports.

use railmpi_mpi as mpi;

use crate::{Element, Error, Result};

/// As the source of a receive, any rank; as its tag, any tag.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// The other end of a message: a rank as a `usize`, [`Any`], or an `Option<usize>`.
///
/// `None` is nobody, as beyond the edge of a grid. Sending there and receiving from there do nothing.
#[derive(Clone, Copy, Debug)]
pub struct Peer(pub(crate) mpi::Rank);

/// A number that is too large stays too large, rather than wrap around to a valid one.
#[inline(always)]
pub(crate) fn narrow(number: usize) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}

impl From<usize> for Peer {
    #[inline(always)]
    fn from(rank: usize) -> Self {
        Self(mpi::Rank(narrow(rank)))
    }
}

impl From<Option<usize>> for Peer {
    #[inline(always)]
    fn from(rank: Option<usize>) -> Self {
        rank.map_or(Self(mpi::Rank::NULL), Self::from)
    }
}

impl From<Any> for Peer {
    #[inline(always)]
    fn from(_: Any) -> Self {
        Self(mpi::Rank::ANY)
    }
}

/// The label of a message: a `u32` below 2³¹, or for a receive [`Any`].
#[derive(Clone, Copy, Debug)]
pub struct Tag(pub(crate) mpi::Tag);

impl From<u32> for Tag {
    #[inline(always)]
    fn from(tag: u32) -> Self {
        Self(mpi::Tag(i32::try_from(tag).unwrap_or(i32::MIN)))
    }
}

impl From<Any> for Tag {
    #[inline(always)]
    fn from(_: Any) -> Self {
        Self(mpi::Tag::ANY)
    }
}

/// What a receive or a probe has found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender. There is none if the receive was from nobody, or was cancelled.
    pub source: Option<usize>,
    /// The tag, or zero if there is no sender.
    pub tag: u32,
    /// The length in bytes, without padding.
    pub bytes: usize,
}

impl Status {
    #[inline(always)]
    pub(crate) fn of(status: mpi::Status) -> Result<Self> {
        match status.error {
            Some(error) => Err(Error::of(error)),
            None if status.cancelled => Ok(Self::default()),
            None => Ok(Self {
                source: usize::try_from(status.source.0).ok(),
                tag: status.tag.0.max(0) as u32,
                bytes: status.len,
            }),
        }
    }

    /// How many whole elements of `T` the message has.
    pub fn count<T: Element>(&self) -> usize {
        self.bytes.checked_div(T::DATA_BYTES).unwrap_or(0)
    }
}
