//! MPI's type constructors. Each checks its arguments and describes the type as a [`Form`].
//!
//! All fail on a negative count, on arrays of unequal length, and where a size or bound overflows.

use crate::form::{Axis, Block, Form, Unit};
use crate::{Datatype, Error};

/// The storage order of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last index varies fastest.
    C,
    /// The first index varies fastest.
    Fortran,
}

/// How one dimension of an array is dealt to processes. The number is the block length, if not the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// One block each.
    Block(Option<i64>),
    /// Blocks in turn.
    Cyclic(Option<i64>),
    /// The dimension is not divided.
    None,
}

fn require(holds: bool, rule: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Argument(rule)) }
}

const SAME_LENGTH: &str = "the arrays that describe a datatype must be equally long";

fn zip(lengths: &[i64], displacements: &[i64]) -> Result<Box<[Block]>, Error> {
    require(lengths.len() == displacements.len(), SAME_LENGTH)?;
    Ok(lengths.iter().zip(displacements).map(|(&length, &at)| Block { length, at }).collect())
}

fn alike(length: i64, displacements: &[i64]) -> Result<Box<[Block]>, Error> {
    if length < 0 {
        return Err(Error::NegativeCount);
    }
    Ok(displacements.iter().map(|&at| Block { length, at }).collect())
}

impl Datatype {
    /// `MPI_Type_contiguous`.
    pub fn contiguous(count: i64, old: &Self) -> Result<Self, Error> {
        Self::vector(1, count, 0, old)
    }

    /// `MPI_Type_vector`: the stride counts extents of `old`.
    pub fn vector(count: i64, length: i64, stride: i64, old: &Self) -> Result<Self, Error> {
        Self::derive(Form::Vector { count, length, stride, unit: Unit::Extents, old: old.clone() })
    }

    /// `MPI_Type_create_hvector`: the stride counts bytes.
    pub fn hvector(count: i64, length: i64, stride: i64, old: &Self) -> Result<Self, Error> {
        Self::derive(Form::Vector { count, length, stride, unit: Unit::Bytes, old: old.clone() })
    }

    /// `MPI_Type_indexed`.
    pub fn indexed(lengths: &[i64], displacements: &[i64], old: &Self) -> Result<Self, Error> {
        Self::derive(Form::Indexed { blocks: zip(lengths, displacements)?, unit: Unit::Extents, old: old.clone() })
    }

    /// `MPI_Type_create_hindexed`.
    pub fn hindexed(lengths: &[i64], displacements: &[i64], old: &Self) -> Result<Self, Error> {
        Self::derive(Form::Indexed { blocks: zip(lengths, displacements)?, unit: Unit::Bytes, old: old.clone() })
    }

    /// `MPI_Type_create_indexed_block`.
    pub fn indexed_block(length: i64, displacements: &[i64], old: &Self) -> Result<Self, Error> {
        Self::derive(Form::Indexed { blocks: alike(length, displacements)?, unit: Unit::Extents, old: old.clone() })
    }

    /// `MPI_Type_create_hindexed_block`.
    pub fn hindexed_block(length: i64, displacements: &[i64], old: &Self) -> Result<Self, Error> {
        Self::derive(Form::Indexed { blocks: alike(length, displacements)?, unit: Unit::Bytes, old: old.clone() })
    }

    /// `MPI_Type_create_struct`. The extent is padded to the strictest member's alignment, unless a member has set
    /// the upper bound.
    pub fn structure(lengths: &[i64], displacements: &[i64], types: &[Self]) -> Result<Self, Error> {
        require(lengths.len() == types.len(), SAME_LENGTH)?;
        Self::derive(Form::Struct(zip(lengths, displacements)?.into_iter().zip(types.iter().cloned()).collect()))
    }

    /// `MPI_Type_create_resized`.
    pub fn resized(old: &Self, lb: i64, extent: i64) -> Result<Self, Error> {
        Self::derive(Form::Resized { lb, extent, old: old.clone() })
    }

    /// `MPI_Type_create_subarray`. A subsize may be zero.
    pub fn subarray(sizes: &[i64], subsizes: &[i64], starts: &[i64], order: Order, old: &Self) -> Result<Self, Error> {
        require(sizes.len() == subsizes.len() && sizes.len() == starts.len(), SAME_LENGTH)?;
        let axes = sizes.iter().zip(subsizes).zip(starts).map(|((&size, &length), &first)| {
            let inside = (0..=size).contains(&length) && (0..=size - length).contains(&first);
            require(inside, "a subarray must lie within its array")?;
            Ok(Axis { size, first, count: 1, length, stride: 0, tail: 0 })
        });
        Self::array(axes.collect::<Result<_, _>>()?, order, old)
    }

    /// `MPI_Type_create_darray`.
    pub fn darray(
        size: i64,
        rank: i64,
        gsizes: &[i64],
        distributions: &[Distribution],
        psizes: &[i64],
        order: Order,
        old: &Self,
    ) -> Result<Self, Error> {
        require(gsizes.len() == distributions.len() && gsizes.len() == psizes.len(), SAME_LENGTH)?;
        require((0..size).contains(&rank), "the rank must be below the size of the process grid")?;
        let grid = psizes.iter().try_fold(1i64, |product, &n| product.checked_mul(n).filter(|_| n > 0));
        require(grid == Some(size), "the process grid must hold exactly `size` processes")?;
        // The grid is in row-major order, whatever the order of the array.
        let mut below = size;
        let axes = gsizes.iter().zip(distributions).zip(psizes).map(|((&gsize, &distribution), &processes)| {
            below /= processes;
            deal(gsize, distribution, processes, rank / below % processes)
        });
        Self::array(axes.collect::<Result<_, _>>()?, order, old)
    }

    fn array(mut axes: Vec<Axis>, order: Order, old: &Self) -> Result<Self, Error> {
        require(!axes.is_empty(), "an array must have at least one dimension")?;
        if order == Order::C {
            axes.reverse();
        }
        axes.into_iter().try_fold(old.clone(), |inner, axis| Self::derive(Form::Axis(axis, inner)))
    }
}

/// The share of one dimension that falls to the process at `coordinate`.
fn deal(size: i64, distribution: Distribution, processes: i64, coordinate: i64) -> Result<Axis, Error> {
    require(size >= 0, "an array's size must not be negative")?;
    let even = (size as u64).div_ceil(processes as u64).max(1) as i64;
    let length = match distribution {
        Distribution::None => return Ok(Axis { size, first: 0, count: 1, length: size, stride: 0, tail: 0 }),
        Distribution::Block(length) => length.unwrap_or(even),
        Distribution::Cyclic(length) => length.unwrap_or(1),
    };
    require(length > 0, "a distribution's block length must be positive")?;
    require(length >= even || matches!(distribution, Distribution::Cyclic(_)), "the blocks must cover the array")?;
    let (first, stride) = (coordinate.saturating_mul(length).min(size), processes.saturating_mul(length));
    let (count, rest) = ((size - first) / stride, (size - first) % stride);
    Ok(Axis { size, first, count, length, stride: stride.min(size), tail: rest.min(length) })
}
