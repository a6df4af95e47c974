//! The description of a datatype, and its compilation into bounds and a plan.
//!
//! Every type is made by [`Form::compile`], which trusts none of the numbers.

use crate::basic::Class;
use crate::bounds::{Bounds, fit, plus, times};
use crate::datatype::Type;
use crate::plan::{Plan, Sequence};
use crate::{Basic, Datatype, Error};

/// What a displacement or stride counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Bytes,
    Extents,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub length: i64,
    pub at: i64,
}

/// One dimension of an array of `size` elements: from `first` on, `count` blocks of `length` that lie `stride` apart,
/// and then one of `tail`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub size: i64,
    pub first: i64,
    pub count: i64,
    pub length: i64,
    pub stride: i64,
    pub tail: i64,
}

#[derive(Debug)]
pub(crate) enum Form {
    Basic(Basic),
    /// A predefined type with the size that it has in another representation, where nothing is aligned.
    Foreign(Basic, i64),
    Vector {
        count: i64,
        length: i64,
        stride: i64,
        unit: Unit,
        old: Datatype,
    },
    Indexed {
        blocks: Box<[Block]>,
        unit: Unit,
        old: Datatype,
    },
    Struct(Box<[(Block, Datatype)]>),
    Resized {
        lb: i64,
        extent: i64,
        old: Datatype,
    },
    Axis(Axis, Datatype),
}

impl Form {
    /// The type that it is made of, unless it is a leaf or a struct.
    pub fn old(&self) -> Option<&Datatype> {
        match self {
            Self::Basic(_) | Self::Foreign(..) | Self::Struct(_) => None,
            Self::Vector { old, .. } | Self::Indexed { old, .. } | Self::Resized { old, .. } | Self::Axis(_, old) => {
                Some(old)
            }
        }
    }

    /// The types that it is directly made of.
    pub fn children(&self) -> impl Iterator<Item = &Datatype> {
        let members = if let Self::Struct(members) = self { &members[..] } else { &[] };
        self.old().into_iter().chain(members.iter().map(|(_, ty)| ty))
    }

    pub fn compile(self) -> Result<Type, Error> {
        let mut map = Map { alignment: 1, ..Map::default() };
        let scale = |value, unit, old: &Datatype| times(value, if unit == Unit::Bytes { 1 } else { old.extent() });
        match &self {
            Self::Basic(basic) => map.predefined(*basic)?,
            Self::Foreign(basic, size) => map.leaf(*basic, natural(*size)?, 0)?,
            Self::Vector { count, length, stride, unit, old } => {
                let stride = if *count > 1 { scale(*stride, *unit, old)? } else { 0 };
                map.add(0, *count, stride, *length, old)?;
            }
            Self::Indexed { blocks, unit, old } => map.add_blocks(blocks, scale(1, *unit, old)?, old)?,
            Self::Struct(members) => {
                for (block, ty) in members {
                    map.add(times(block.at, 1)?, 1, 0, block.length, ty)?;
                }
                map.bounds.pad(map.alignment)?;
            }
            Self::Resized { lb, extent, old } => {
                map.add(0, 1, 0, 1, old)?;
                map.bounds.resize(times(*lb, 1)?, times(*extent, 1)?)?;
            }
            Self::Axis(axis, old) => {
                let (first, stride) = (times(axis.first, old.extent())?, times(axis.stride, old.extent())?);
                map.add(first, axis.count, stride, axis.length, old)?;
                if axis.tail != 0 {
                    map.add(plus(first, times(axis.count, stride)?)?, 1, 0, axis.tail, old)?;
                }
                map.bounds.resize(0, times(axis.size, old.extent())?)?;
            }
        }
        let ((lb, extent), (true_lb, true_extent)) = (map.bounds.span()?, map.bounds.true_span()?);
        let Map { size, elements, external32_size, alignment, bounds, sequence, has_long_double } = map;
        let plan = sequence.finish();
        let dense = size == 0 || (plan.is_run() && extent == size as isize);
        Ok(Type {
            size,
            lb,
            extent,
            true_lb,
            true_extent,
            dense,
            plain: dense && true_lb == 0 && !has_long_double,
            has_long_double,
            converter: None,
            uniform: self.uniform(),
            elements,
            external32_size,
            alignment,
            depth: self.children().map(|child| child.get().depth + 1).max().unwrap_or(0),
            bounds,
            plan,
            form: self,
        })
    }

    fn uniform(&self) -> Option<Basic> {
        match self {
            Self::Basic(basic) | Self::Foreign(basic, _) => (basic.class() != Class::Marker).then_some(*basic),
            Self::Struct(members) => {
                let filled = members.iter().filter(|(block, ty)| block.length > 0 && ty.size() > 0);
                let common = filled.map(|(_, ty)| ty.uniform()).reduce(|a, b| a.filter(|_| a == b));
                common.unwrap_or_else(|| members.iter().find_map(|(_, ty)| ty.uniform()))
            }
            _ => self.old()?.uniform(),
        }
    }
}

fn natural(count: i64) -> Result<usize, Error> {
    usize::try_from(count).map_err(|_| Error::NegativeCount)
}

/// Adds `copies` times `each` to a total, which must fit in an address.
fn grow(total: &mut usize, copies: u128, each: usize) -> Result<(), Error> {
    let added = i128::try_from(copies.saturating_mul(each as u128)).map_err(|_| Error::Overflow)?;
    *total = plus(*total as isize, fit(added)?)? as usize;
    Ok(())
}

/// The summary of a type map, as entries are appended.
#[derive(Default)]
struct Map {
    size: usize,
    elements: usize,
    external32_size: usize,
    alignment: usize,
    bounds: Bounds,
    sequence: Sequence,
    has_long_double: bool,
}

impl Map {
    fn predefined(&mut self, basic: Basic) -> Result<(), Error> {
        (self.alignment, self.has_long_double) = (basic.alignment(), basic.has_long_double());
        if let Class::Pair(value, index) = basic.class() {
            self.leaf(value, value.size(), 0)?;
            self.leaf(index, index.size(), value.size().next_multiple_of(index.alignment()) as isize)?;
            return self.bounds.pad(self.alignment);
        }
        self.leaf(basic, basic.size(), 0)?;
        if let Some((lower, upper)) = &mut self.bounds.outer {
            (lower.sticky, upper.sticky) = (basic == Basic::Lb, basic == Basic::Ub);
        }
        Ok(())
    }

    fn leaf(&mut self, basic: Basic, size: usize, at: isize) -> Result<(), Error> {
        self.size += size;
        self.elements += usize::from(size > 0);
        self.external32_size += basic.external32_size();
        self.sequence.push(Plan::run(size).shifted(at));
        self.bounds.include(&Bounds::of_bytes(size), at, at)
    }

    /// Appends `count` blocks of `length` elements, which lie `stride` bytes apart from `at` on.
    fn add(&mut self, at: isize, count: i64, stride: isize, length: i64, ty: &Datatype) -> Result<(), Error> {
        let copies = natural(count)? as u128 * natural(length)? as u128;
        if copies == 0 {
            return Ok(());
        }
        let old = ty.get();
        let (across, along) = (times(count - 1, stride)?, times(length - 1, old.extent)?);
        let low = plus(plus(at, across.min(0))?, along.min(0))?;
        let high = plus(plus(at, across.max(0))?, along.max(0))?;
        self.take_in(copies, old, low, high)?;
        let block = old.plan.clone().repeated(length as usize, old.extent);
        self.sequence.push(block.repeated(count as usize, stride).shifted(at));
        Ok(())
    }

    /// Appends blocks whose places count `unit` bytes.
    fn add_blocks(&mut self, blocks: &[Block], unit: isize, ty: &Datatype) -> Result<(), Error> {
        let (old, filled) = (ty.get(), || blocks.iter().filter(|block| block.length != 0));
        let (mut copies, mut low, mut high) = (0, isize::MAX, isize::MIN);
        for block in filled() {
            copies += natural(block.length)? as u128;
            let first = times(block.at, unit)?;
            let last = plus(first, times(block.length - 1, old.extent)?)?;
            (low, high) = (low.min(first.min(last)), high.max(first.max(last)));
        }
        if copies == 0 {
            return Ok(());
        }
        self.take_in(copies, old, low, high)?;
        let place = |block: &Block| (block.at as isize).wrapping_mul(unit);
        let plan = |block: &Block| old.plan.clone().repeated(block.length as usize, old.extent);
        if blocks.iter().all(|block| block.length == blocks[0].length) {
            self.sequence.push(plan(&blocks[0]).at_each(blocks.iter().map(place).collect()));
        } else {
            self.sequence.reserve(blocks.len());
            filled().for_each(|block| self.sequence.push(plan(block).shifted(place(block))));
        }
        Ok(())
    }

    /// Counts copies of a type whose origins range from `low` to `high`.
    fn take_in(&mut self, copies: u128, old: &Type, low: isize, high: isize) -> Result<(), Error> {
        grow(&mut self.size, copies, old.size)?;
        grow(&mut self.elements, copies, old.elements)?;
        grow(&mut self.external32_size, copies, old.external32_size)?;
        self.alignment = self.alignment.max(old.alignment);
        self.has_long_double |= old.has_long_double;
        self.bounds.include(&old.bounds, low, high)
    }
}
