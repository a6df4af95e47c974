//! Communicators that join x86-64 and Arm.
//!
//! On one with any Arm member, a packed `long double` is binary128, in all messages and in `MPI_Pack`. So only x86-64
//! converts, and only x86-64 has to find out, which it does when a `long double` is first used there.

use railmpi_datatype::{Buffer, LongDouble};

use super::Comm;

impl Comm {
    /// Whether this process has x87, and a member of either group has not.
    pub fn converts(&self) -> bool {
        let has_quad = |group| self.mpi().has_quad_member(group);
        let ask = || has_quad(&self.peers.group) || (self.is_inter() && has_quad(self.group()));
        LongDouble::NATIVE == LongDouble::X87 && *self.converts.get_or_init(ask)
    }

    /// Views the program's memory as the bytes that travel on this communicator, for one transfer.
    #[inline(always)]
    pub fn packed(&self, buffer: Buffer) -> Buffer {
        if buffer.has_long_double() { self.packed_long_doubles(buffer) } else { buffer }
    }

    #[cold]
    fn packed_long_doubles(&self, buffer: Buffer) -> Buffer {
        if self.converts() { buffer.in_quad(LongDouble::X87) } else { buffer.verbatim() }
    }
}
