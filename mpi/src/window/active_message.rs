//! The active messages of a window. They travel on its own communicator, and a target handles those of each origin in order.

use railmpi_datatype::{Basic, Buffer, Datatype, Op};
use serde::{Deserialize, Serialize};

use super::LockKind;
use crate::{Class, Error, Result, Tag};

/// No rail matches such tags. The server always waits for any rank, which would keep every receive out of that rail.
const FIRST_TAG: i32 = 1 << 30;

/// An [`ActiveMessage`], and any data that is short enough to ride behind it. Accesses with such data may go ahead of it.
pub(super) const HEADER: Tag = Tag(FIRST_TAG);
/// Longer data, which follows its active message.
pub(super) const DATA: Tag = Tag(FIRST_TAG + 1);
/// What was read, or for a flush one byte that says whether any access since the last was refused.
pub(super) const REPLY: Tag = Tag(FIRST_TAG + 2);
pub(super) const GRANT: Tag = Tag(FIRST_TAG + 3);
pub(super) const POSTED: Tag = Tag(FIRST_TAG + 4);
pub(super) const COMPLETED: Tag = Tag(FIRST_TAG + 5);
pub(super) const DESCRIPTION: Tag = Tag(FIRST_TAG + 6);

pub(super) const MOST_INLINE: usize = 4096;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Action {
    Put,
    Get,
    /// The operation's place in [`Op::ALL`], and whether the old values are wanted.
    Accumulate(u8, bool),
    /// The data is the new value and then the expected one.
    CompareSwap,
}

impl Action {
    pub fn accumulate(op: Op, fetches: bool) -> Self {
        Self::Accumulate(Op::ALL.iter().position(|known| *known == op).expect("the list has all") as u8, fetches)
    }

    pub fn is_answered(self) -> bool {
        matches!(self, Self::Get | Self::Accumulate(_, true) | Self::CompareSwap)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Shape {
    /// A run of the predefined type with this place in [`Basic::ALL`].
    Run(u8),
    Encoded(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Elements {
    pub offset: i64,
    pub count: usize,
    shape: Shape,
}

impl Elements {
    pub fn new(offset: i64, count: usize, ty: &Datatype) -> Self {
        match ty.uniform().filter(|&basic| ty.is_dense() && Datatype::basic(basic).is_dense()) {
            Some(basic) => Self {
                offset: offset + ty.true_lb() as i64,
                count: count * ty.size() / basic.size(),
                shape: Shape::Run(basic as u8),
            },
            None => {
                let mut encoded = Vec::new();
                ty.encode(&mut encoded);
                Self { offset, count, shape: Shape::Encoded(encoded) }
            }
        }
    }

    pub fn datatype(&self) -> Result<Datatype> {
        match &self.shape {
            Shape::Run(index) => {
                Basic::ALL.get(usize::from(*index)).map(|&basic| Datatype::basic(basic).clone()).ok_or_else(malformed)
            }
            Shape::Encoded(bytes) => Ok(Datatype::decode(bytes)?),
        }
    }
}

/// How a lock is asked for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Claim {
    Alone(LockKind),
    /// As one of the shared locks of `MPI_Win_lock_all`.
    AmongAll,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ActiveMessage {
    /// `len` is that of the data.
    Access {
        action: Action,
        elements: Elements,
        len: usize,
    },
    Flush,
    /// Later messages of its origin wait until it is granted.
    Lock {
        kind: Claim,
        answered: bool,
    },
    /// If it is answered, it is a flush too.
    Unlock {
        answered: bool,
    },
    /// Asks for the target's size, unit and keys.
    Describe,
}

impl ActiveMessage {
    /// Writes it, and the data that rides behind it.
    pub fn append_to(&self, bytes: &mut Vec<u8>, inline: &[&Buffer]) {
        *bytes = postcard::to_extend(self, std::mem::take(bytes)).expect("a vector takes any length");
        inline.iter().for_each(|part| part.append_to(bytes));
    }
}

pub(super) fn malformed() -> Error {
    Error::new(Class::Intern, "a window has received a malformed active message")
}
