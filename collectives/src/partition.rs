//! The index arithmetic that algorithms share: cutting bytes, binomial trees, and folding to a power of two.

use std::ops::Range;

use railmpi_datatype::Buffer;

/// Cuts packed bytes into one part for each rank, between elements.
#[derive(Clone, Copy)]
pub(crate) enum Cuts<'a> {
    Even {
        each: usize,
        longer: usize,
        unit: usize,
    },
    /// Where each part begins, and where the last ends.
    At(&'a [usize]),
}

impl Cuts<'_> {
    pub fn even(len: usize, unit: usize, parts: usize) -> Self {
        Self::Even { each: len / unit / parts, longer: len / unit % parts, unit }
    }

    pub fn start(&self, part: usize) -> usize {
        match *self {
            Self::Even { each, longer, unit } => (part * each + part.min(longer)) * unit,
            Self::At(starts) => starts[part],
        }
    }

    pub fn len(&self, part: usize) -> usize {
        self.start(part + 1) - self.start(part)
    }

    /// The length of the longest of so many parts.
    pub fn longest(&self, parts: usize) -> usize {
        (0..parts).map(|part| self.len(part)).max().unwrap_or(0)
    }

    pub fn range(&self, part: usize) -> Range<usize> {
        self.start(part)..self.start(part + 1)
    }

    pub fn part(&self, whole: &Buffer, part: usize) -> Buffer {
        self.parts(whole, part..part + 1)
    }

    pub fn parts(&self, whole: &Buffer, parts: Range<usize>) -> Buffer {
        whole.slice(self.start(parts.start), self.start(parts.end) - self.start(parts.start))
    }
}

/// The offset and length of each segment of `len` bytes. There is always one, so that empty data keeps its pattern.
#[inline]
pub(crate) fn segments(len: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    let next = move |&offset: &usize| Some(offset + most).filter(|&next| next < len);
    std::iter::successors(Some(0), next).map(move |offset| (offset, most.min(len - offset)))
}

/// The most whole elements within `limit` bytes, but at least one; in bytes.
#[inline]
pub(crate) fn whole_elements(limit: usize, unit: usize) -> usize {
    let excess = if unit.is_power_of_two() { limit & (unit - 1) } else { limit % unit };
    (limit - excess).max(unit)
}

/// As much of `offset..offset + len` as the buffer has.
#[inline]
pub(crate) fn clipped(buffer: &Buffer, offset: usize, len: usize) -> Buffer {
    let offset = offset.min(buffer.len());
    buffer.slice(offset, len.min(buffer.len() - offset))
}

/// 1, 2, 4 and so on, below `limit`.
#[inline]
pub(crate) fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..limit.next_power_of_two().trailing_zeros()).map(|bit| 1 << bit)
}

/// A node of a binomial tree. Nodes count from the root, and each subtree is a range of them.
#[derive(Clone, Copy)]
pub struct Tree {
    pub(crate) node: usize,
    root: usize,
    size: usize,
}

impl Tree {
    /// The node of `rank`.
    pub fn new(rank: usize, size: usize, root: usize) -> Self {
        Self { node: (rank + size - root) % size, root, size }
    }

    pub(crate) fn node_of(&self, rank: usize) -> usize {
        (rank + self.size - self.root) % self.size
    }

    pub(crate) fn rank_of(&self, node: usize) -> usize {
        (node + self.root) % self.size
    }

    /// The parent's rank.
    pub fn parent(&self) -> Option<usize> {
        (self.node > 0).then(|| self.rank_of(self.node & (self.node - 1)))
    }

    pub(crate) fn subtree(&self) -> Range<usize> {
        let width = if self.node == 0 { self.size } else { 1 << self.node.trailing_zeros() };
        self.node..self.size.min(self.node + width)
    }

    /// The rank and subtree of each child, nearest first.
    pub fn children(self) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        doublings(self.subtree().len()).map(move |width| {
            (self.rank_of(self.node + width), self.node + width..self.size.min(self.node + 2 * width))
        })
    }
}

/// Seats any number of ranks on a power of two, in order. The first seats hold two ranks each, of which the even one
/// hands its data to the odd one and sits out.
#[derive(Clone, Copy)]
pub(crate) struct Seating {
    pub seats: usize,
    doubled: usize,
}

impl Seating {
    #[inline]
    pub fn new(size: usize) -> Self {
        let seats = 1 << size.ilog2();
        Self { seats, doubled: size - seats }
    }

    #[inline]
    pub fn shares(&self, rank: usize) -> bool {
        rank < 2 * self.doubled
    }

    /// `None` for a rank that sits out.
    #[inline]
    pub fn seat_of(&self, rank: usize) -> Option<usize> {
        if self.shares(rank) { (rank % 2 == 1).then_some(rank / 2) } else { Some(rank - self.doubled) }
    }

    #[inline]
    pub fn first_rank(&self, seat: usize) -> usize {
        seat + seat.min(self.doubled)
    }

    #[inline]
    pub fn active_rank(&self, seat: usize) -> usize {
        self.first_rank(seat + 1) - 1
    }
}
