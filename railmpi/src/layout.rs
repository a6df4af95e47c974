//! Elements that are scattered through a slice, and the messages that are made of them.
//!
//! No layout has a negative offset, and each use checks its end against the slice.

use std::marker::PhantomData;
use std::ops::Range;

use railmpi_datatype::{self as datatype, Basic, Datatype, Order};
use railmpi_mpi::{Class, SendMode};

use crate::element::{self, zero};
use crate::lent::{Sink, Source};
use crate::{Comm, Element, Error, Peer, Result, Status, Tag};

/// Some elements of a slice, or of a [file](crate::File::set_view), in an order. Make it once and use it often.
///
/// Its message is that of a slice with just those elements, so the other end may have another layout, or none.
///
/// ```
/// # railmpi::run(|world| {
/// let (matrix, me) = ([1, 2, 3, 4, 5, 6], world.rank());
/// let last_column = railmpi::Layout::strided(2..3, 3, 2)?;
/// world.scope(|scope| {
///     scope.send_part(&matrix, &last_column, me, 0)?;
///     Ok(assert_eq!(world.recv_vec::<i32>(me, 0)?.0, [3, 6]))
/// })
/// # }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct Layout<T> {
    in_memory: Datatype,
    /// There, elements have no padding.
    pub(crate) in_file: Datatype,
    element: PhantomData<T>,
}

fn wide(number: usize) -> Result<i64, datatype::Error> {
    number.try_into().map_err(|_| datatype::Error::Overflow)
}

fn starts_and_lengths(ranges: &[Range<usize>]) -> Result<(Vec<i64>, Vec<i64>), datatype::Error> {
    ranges.iter().map(|range| Ok((wide(range.start)?, wide(range.len())?))).collect()
}

/// The same bytes, which repeat after `period` elements.
fn repeating(ty: &Datatype, period: Option<usize>, element: &Datatype) -> Result<Datatype, datatype::Error> {
    let bytes = period.and_then(|period| period.checked_mul(element.extent() as usize));
    Datatype::resized(ty, 0, wide(bytes.ok_or(datatype::Error::Overflow)?)?)
}

impl<T: Element> Layout<T> {
    fn new(build: impl Fn(&Datatype) -> Result<Datatype, datatype::Error>) -> Result<Self> {
        let packed = Datatype::contiguous(T::DATA_BYTES as i64, Datatype::basic(Basic::Byte));
        let both = build(element::datatype::<T>()).and_then(|in_memory| Ok((in_memory, build(&packed?)?)));
        let (in_memory, in_file) = both.map_err(|cause| Error::new(Class::Arg, cause))?;
        Ok(Self { in_memory, in_file, element: PhantomData })
    }

    /// `count` blocks: `first`, and each next one `stride` elements later. In a file they go on like that.
    pub fn strided(first: Range<usize>, stride: usize, count: usize) -> Result<Self> {
        Self::new(|element| {
            let blocks = Datatype::vector(wide(count)?, wide(first.len())?, wide(stride)?, element)?;
            let offset = repeating(element, Some(first.start), element)?.extent() as i64;
            repeating(&Datatype::hindexed(&[1], &[offset], &blocks)?, count.checked_mul(stride), element)
        })
    }

    /// These blocks, in this order. In a file they repeat from the end of the last.
    pub fn blocks(blocks: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let blocks = Vec::from_iter(blocks);
        Self::new(|element| {
            let (starts, lengths) = starts_and_lengths(&blocks)?;
            let end = blocks.iter().map(|block| block.end).max().unwrap_or(0);
            repeating(&Datatype::indexed(&lengths, &starts, element)?, Some(end), element)
        })
    }

    /// A box within a row-major array that has these lengths. In a file the whole array repeats.
    pub fn subarray(lengths: &[usize], part: &[Range<usize>]) -> Result<Self> {
        Self::new(|element| {
            let whole = lengths.iter().copied().map(wide).collect::<Result<Vec<_>, _>>()?;
            let (starts, lengths) = starts_and_lengths(part)?;
            Datatype::subarray(&whole, &lengths, &starts, Order::C, element)
        })
    }

    /// How many elements it has.
    pub fn count(&self) -> usize {
        self.in_memory.size().checked_div(T::DATA_BYTES).unwrap_or(0)
    }

    /// A copy of its elements of `data`.
    pub fn pack(&self, data: &[T]) -> Result<Vec<T>> {
        let (part, mut packed) = (Source::part(data, &self.in_memory)?, vec![zero(); self.count()]);
        Sink::of(&mut packed).copy_from(part);
        Ok(packed)
    }

    /// Stores `packed` as its elements of `into`.
    pub fn unpack(&self, packed: &[T], into: &mut [T]) -> Result<()> {
        if packed.len() != self.count() {
            return Err(Error::new(Class::Count, format_args!("the layout has {} elements", self.count())));
        }
        Sink::part(into, &self.in_memory)?.copy_from(Source::of(packed));
        Ok(())
    }

    pub(crate) fn in_memory(&self) -> &Datatype {
        &self.in_memory
    }
}

/// # Messages of scattered elements
///
/// Each does what the call without `_part` does, on the elements that a [`Layout`] names.
impl Comm {
    /// See [`Comm::send`].
    pub fn send_part<T: Element>(
        &self,
        data: &[T],
        part: &Layout<T>,
        to: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<()> {
        Source::part(data, &part.in_memory)?.send(self, to.into().0, tag.into().0, SendMode::Standard)
    }

    /// See [`Comm::recv`].
    pub fn recv_part<T: Element>(
        &self,
        into: &mut [T],
        part: &Layout<T>,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Status> {
        let into = Sink::part(into, &part.in_memory)?;
        into.recv(self, from.into().0, tag.into().0)
    }

    /// See [`Comm::exchange`]. Both parts are of one slice, as an edge and its halo are, and may overlap.
    pub fn exchange_part<T: Element>(
        &self,
        data: &mut [T],
        sent: &Layout<T>,
        to: impl Into<Peer>,
        received: &Layout<T>,
        from: impl Into<Peer>,
        tag: u32,
    ) -> Result<Status> {
        let (copy, tag) = (sent.pack(data)?, Tag::from(tag).0);
        let (copy, into) = (Source::of(&copy), Sink::part(data, &received.in_memory)?);
        copy.exchange(into, self, to.into().0, from.into().0, tag)
    }

    /// See [`Comm::broadcast`].
    pub fn broadcast_part<T: Element>(&self, data: &mut [T], part: &Layout<T>, root: usize) -> Result<()> {
        let data = Sink::part(data, &part.in_memory)?;
        self.collectively(|raw| data.broadcast(raw, root))
    }
}
