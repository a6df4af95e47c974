//! What a claimed message keeps of its communicator, which the program may free before it receives the message.

use railmpi_datatype::{Buffer, LongDouble};

use crate::{Comm, Group, Mpi};

/// How a message holds a `long double`.
pub(super) enum Packing {
    /// As this process does.
    Verbatim,
    /// As on a communicator of these groups. Nobody asks about their processors unless the message has one.
    Among([Group; 2]),
}

impl Packing {
    /// As [`Comm::packed`].
    pub fn packed(&self, mpi: &Mpi, buffer: Buffer) -> Buffer {
        match self {
            Self::Among(groups) if buffer.has_long_double() && groups.iter().any(|it| mpi.has_quad_member(it)) => {
                buffer.in_quad(LongDouble::NATIVE)
            }
            _ => buffer.verbatim(),
        }
    }
}

impl Comm {
    pub(super) fn packing(&self) -> Packing {
        if LongDouble::NATIVE == LongDouble::Quad {
            return Packing::Verbatim;
        }
        let remote = self.is_inter().then(|| self.remote_group().ok().cloned()).flatten();
        Packing::Among([self.group().clone(), remote.unwrap_or_default()])
    }
}
