//! A buffer argument that has one block for each rank or neighbour.

use railmpi_datatype::{Buffer, Datatype};

/// One [`Buffer`] for each peer.
#[derive(Clone, Debug)]
pub struct Blocks(Shape);

#[derive(Clone, Debug)]
enum Shape {
    Equal { base: *mut u8, count: usize, ty: Datatype },
    Varying { base: *mut u8, counts: Vec<usize>, displacements: Vec<isize>, ty: Datatype },
    Each(Vec<Buffer>),
    Repeat(Buffer),
}

// SAFETY: as with a `Buffer`, whoever makes one vouches for the memory on whichever thread uses it.
unsafe impl Send for Blocks {}
// SAFETY: as for `Send`.
unsafe impl Sync for Blocks {}

impl Blocks {
    /// Every block is empty: for a rank on which the argument is insignificant.
    pub const NONE: Self = Self(Shape::Repeat(Buffer::EMPTY));

    /// Blocks of `count` elements, one after another.
    ///
    /// # Safety
    /// As for [`Buffer::new`], on the block of every peer.
    #[inline]
    pub unsafe fn equal(base: *mut u8, count: usize, ty: &Datatype) -> Self {
        Self(Shape::Equal { base, count, ty: ty.clone() })
    }

    /// Blocks with their own counts, at displacements that count extents of `ty`.
    ///
    /// # Safety
    /// As for [`Buffer::new`], on every block.
    pub unsafe fn varying(base: *mut u8, counts: Vec<usize>, displacements: Vec<isize>, ty: &Datatype) -> Self {
        Self(Shape::Varying { base, counts, displacements, ty: ty.clone() })
    }

    /// Unrelated blocks.
    pub fn each(blocks: Vec<Buffer>) -> Self {
        Self(Shape::Each(blocks))
    }

    /// The same block for every peer.
    pub fn repeat(block: Buffer) -> Self {
        Self(Shape::Repeat(block))
    }

    /// The block of one peer.
    #[inline]
    pub fn get(&self, index: usize) -> Buffer {
        let (base, count, displacement, ty) = match &self.0 {
            Shape::Equal { base, count, ty } => (base, *count, index.wrapping_mul(*count) as isize, ty),
            Shape::Varying { base, counts, displacements, ty } => (base, counts[index], displacements[index], ty),
            Shape::Each(blocks) => return blocks[index].clone(),
            Shape::Repeat(block) => return block.clone(),
        };
        // SAFETY: the caller of the constructor vouched for this block.
        unsafe { Buffer::new(base.wrapping_offset(displacement.wrapping_mul(ty.extent())), count, ty) }
    }

    /// Whether [`Buffer::has_long_double`] may hold for any block.
    #[inline]
    pub fn has_long_double(&self) -> bool {
        match &self.0 {
            Shape::Equal { ty, .. } | Shape::Varying { ty, .. } => ty.has_long_double(),
            Shape::Each(blocks) => blocks.iter().any(Buffer::has_long_double),
            Shape::Repeat(block) => block.has_long_double(),
        }
    }

    /// The packed bytes of one block.
    #[inline]
    pub(crate) fn len(&self, index: usize) -> usize {
        match &self.0 {
            Shape::Equal { count, ty, .. } => count * ty.size(),
            Shape::Varying { counts, ty, .. } => counts[index] * ty.size(),
            Shape::Each(blocks) => blocks[index].len(),
            Shape::Repeat(block) => block.len(),
        }
    }

    #[inline]
    pub(crate) fn total(&self, indexes: impl Iterator<Item = usize>) -> usize {
        indexes.map(|index| self.len(index)).sum()
    }

    /// Fills blocks from consecutive packed bytes.
    pub(crate) fn unpack(&self, indexes: impl Iterator<Item = usize>, packed: &Buffer) {
        let mut offset = 0;
        for block in indexes.map(|index| self.get(index)) {
            block.copy_from(&packed.slice(offset, block.len()));
            offset += block.len();
        }
    }
}
