//! The blocks that a rank sends or receives in a collective.

use railmpi_mpi::{Blocks, Buffer, Result, ensure};

use super::buffers::{buffer, checked};
use crate::calls::datatypes::TypeRef;
use crate::kind::Array;
use crate::kind::pointers::Address;

/// One side of a collective. It is checked only where it is significant.
pub trait Side {
    fn address(&self) -> Address;

    /// A block for each of so many peers.
    fn blocks(self, peers: usize) -> Result<Blocks>;

    /// The same, unless the address is `MPI_IN_PLACE`.
    #[inline(always)]
    fn blocks_unless_in_place(self, peers: usize) -> Result<Option<Blocks>>
    where
        Self: Sized,
    {
        (self.address() != Address::IN_PLACE).then(|| self.blocks(peers)).transpose()
    }
}

/// One block, or one of the same size for each peer.
pub struct Part(Address, Result<usize>, Result<TypeRef>);

#[inline(always)]
pub fn part(at: Address, count: Result<usize>, ty: Result<TypeRef>) -> Result<Part> {
    Ok(Part(at, count, ty))
}

impl Part {
    #[inline(always)]
    pub fn buffer(self) -> Result<Buffer> {
        buffer(self.0, self.1?, self.2)
    }

    #[inline(always)]
    pub fn buffer_unless_in_place(self) -> Result<Option<Buffer>> {
        (self.0 != Address::IN_PLACE).then(|| self.buffer()).transpose()
    }
}

impl Side for Part {
    #[inline(always)]
    fn address(&self) -> Address {
        self.0
    }

    #[inline(always)]
    fn blocks(self, peers: usize) -> Result<Blocks> {
        let (count, ty) = (self.1?, self.2?);
        // SAFETY: the program vouches for a block for each peer.
        Ok(unsafe { Blocks::equal(checked(self.0, count.saturating_mul(peers), ty)?, count, &ty.layout) })
    }
}

/// Blocks of one datatype, each with a count and a displacement in elements.
pub struct Parts<'a>(Address, Array<'a, usize>, Array<'a, i64>, Result<TypeRef>);

pub fn parts<'a>(
    at: Address,
    counts: Array<'a, usize>,
    displacements: Array<'a, i64>,
    ty: Result<TypeRef>,
) -> Result<Parts<'a>> {
    Ok(Parts(at, counts, displacements, ty))
}

impl Side for Parts<'_> {
    fn address(&self) -> Address {
        self.0
    }

    fn blocks(self, peers: usize) -> Result<Blocks> {
        let (counts, displacements) = (self.1(peers)?, self.2(peers)?);
        // Programs that move nothing often give the null datatype.
        let Some(largest) = counts.iter().copied().max().filter(|&largest| largest != 0) else {
            return Ok(Blocks::NONE);
        };
        let (ty, displacements) = (self.3?, displacements.into_iter().map(|elements| elements as isize).collect());
        // SAFETY: the program vouches for every block.
        Ok(unsafe { Blocks::varying(checked(self.0, largest, ty)?, counts, displacements, &ty.layout) })
    }
}

/// Blocks that each have a count, a displacement in bytes and a datatype.
pub struct Mixed<'a>(Address, Array<'a, usize>, Array<'a, i64>, Array<'a, Result<TypeRef>>);

pub fn mixed<'a>(
    at: Address,
    counts: Array<'a, usize>,
    offsets: Array<'a, i64>,
    types: Array<'a, Result<TypeRef>>,
) -> Result<Mixed<'a>> {
    Ok(Mixed(at, counts, offsets, types))
}

impl Side for Mixed<'_> {
    fn address(&self) -> Address {
        self.0
    }

    fn blocks(self, peers: usize) -> Result<Blocks> {
        ensure!(self.0 != Address::IN_PLACE, Buffer, "MPI_IN_PLACE is not allowed for this buffer");
        let block = |((count, offset), ty): ((usize, i64), Result<TypeRef>)| match count {
            0 => Ok(Buffer::EMPTY),
            _ => buffer(Address::new(self.0.pointer().wrapping_offset(offset as isize)), count, ty?),
        };
        let blocks = self.1(peers)?.into_iter().zip(self.2(peers)?).zip(self.3(peers)?).map(block);
        blocks.collect::<Result<_>>().map(Blocks::each)
    }
}
