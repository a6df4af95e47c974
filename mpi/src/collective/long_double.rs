//! Collectives on data that x86-64 and Arm store differently.
//!
//! Algorithms pass on what they have received, and an x87 would round that. So a rank that converts runs a collective
//! on packed copies of its buffers, and Arm ranks get each other's values whole whoever relays them.

use railmpi_collectives::Blocks;
use railmpi_datatype::Buffer;

use super::{Collective, Root};
use crate::comm::Channels;
use crate::{Comm, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Read,
    Written,
}

/// What stands in for the program's buffers during one collective.
struct Copies<'a> {
    comm: &'a Comm,
    all: Vec<(Vec<u8>, Buffer, Role)>,
}

impl Copies<'_> {
    fn of(&mut self, buffer: &Buffer, role: Role) -> Buffer {
        let packed = self.comm.packed(buffer.clone());
        if !buffer.has_long_double() || !self.comm.converts() {
            return packed;
        }
        // One that is written may hold this rank's own block too, or get less than it has room for.
        let mut bytes = packed.to_vec();
        // SAFETY: the bytes stay where they are until the collective has ended.
        let copy = unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) };
        self.all.push((bytes, packed, role));
        copy
    }

    fn of_any(&mut self, buffer: &Option<Buffer>, role: Role) -> Option<Buffer> {
        buffer.as_ref().map(|buffer| self.of(buffer, role))
    }

    fn of_each(&mut self, blocks: &Blocks, count: usize, role: Role) -> Blocks {
        Blocks::each((0..count).map(|peer| self.of(&blocks.get(peer), role)).collect())
    }

    fn of_peers(&mut self, blocks: &Blocks, role: Role) -> Blocks {
        if blocks.has_long_double() { self.of_each(blocks, self.comm.peer_count(), role) } else { blocks.clone() }
    }
}

impl Collective {
    #[inline]
    pub(super) fn depends_on_processor(&self) -> bool {
        match self {
            Self::Barrier => false,
            Self::Bcast(data, _) => data.has_long_double(),
            Self::Gather(own, all, _)
            | Self::Gatherv(own, all, _)
            | Self::Scatter(all, own, _)
            | Self::Scatterv(all, own, _)
            | Self::Allgather(own, all)
            | Self::Allgatherv(own, all) => all.has_long_double() || own.as_ref().is_some_and(Buffer::has_long_double),
            Self::Alltoall(send, recv) | Self::Alltoallv(send, recv) => {
                recv.has_long_double() || send.as_ref().is_some_and(Blocks::has_long_double)
            }
            Self::Neighbors(send, recv) => send.has_long_double() || recv.has_long_double(),
            Self::Reduce(_, op, _) | Self::Allreduce(_, op) | Self::ReduceScatter(.., op) => op.depends_on_processor(),
            Self::Scan(_, op) | Self::Exscan(_, op) => op.depends_on_processor(),
        }
    }

    fn on_copies(&self, copies: &mut Copies<'_>) -> Result<Self> {
        use Role::{Read, Written};
        let (comm, mut same) = (copies.comm, self.clone());
        match &mut same {
            Self::Barrier => {}
            Self::Bcast(data, root) => {
                let receives = matches!(*root, Root::Remote(root) if comm.is_inter() || root != comm.rank());
                *data = copies.of(data, if receives { Written } else { Read });
            }
            Self::Gather(send, recv, _)
            | Self::Gatherv(send, recv, _)
            | Self::Allgather(send, recv)
            | Self::Allgatherv(send, recv) => {
                (*send, *recv) = (copies.of_any(send, Read), copies.of_peers(recv, Written));
            }
            Self::Scatter(send, recv, _) | Self::Scatterv(send, recv, _) => {
                (*send, *recv) = (copies.of_peers(send, Read), copies.of_any(recv, Written));
            }
            Self::Alltoall(send, recv) | Self::Alltoallv(send, recv) => {
                (*send, *recv) =
                    (send.as_ref().map(|send| copies.of_peers(send, Read)), copies.of_peers(recv, Written));
            }
            Self::Neighbors(send, recv) => {
                let around = comm.neighborhood()?;
                *send = copies.of_each(send, around.destinations.len(), Read);
                *recv = copies.of_each(recv, around.sources.len(), Written);
            }
            Self::Reduce(_, op, _)
            | Self::Allreduce(_, op)
            | Self::ReduceScatter(.., op)
            | Self::Scan(_, op)
            | Self::Exscan(_, op) => {
                if comm.converts() {
                    *op = op.in_common();
                }
            }
        }
        Ok(same)
    }

    pub(super) async fn run_converting(&self, comm: &Comm, channels: &Channels<'_>) -> Result<()> {
        let mut copies = Copies { comm, all: Vec::new() };
        let outcome = self.on_copies(&mut copies)?.run_packed(comm, channels).await;
        for (bytes, original, _) in copies.all.iter().filter(|(.., role)| *role == Role::Written) {
            original.unpack(0, bytes);
        }
        outcome
    }
}
