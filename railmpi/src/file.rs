//! A file that all ranks of a communicator have open.

use std::fmt;
use std::mem::ManuallyDrop;
use std::path::Path;

use railmpi_datatype::{Basic, Datatype};
use railmpi_mpi::{self as mpi, Amode, Info, Place, Representation, Sharing};

use crate::element::shape;
use crate::lent::{Sink, Source};
use crate::{Comm, Element, Error, Layout, Result};

/// A file that all ranks of a communicator have open. Offsets count bytes, and elements are stored without padding.
///
/// End it with [`File::close`]. One that is dropped stays open, since other ranks may still need this one.
pub struct File(ManuallyDrop<mpi::File>);

fn at(offset: u64) -> Place {
    Place::At(offset.try_into().unwrap_or(-1))
}

impl File {
    /// Opens a file for reading. Collective.
    pub fn open(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        Self::new(comm, path.as_ref(), Amode::READ_ONLY)
    }

    /// Opens a file for reading and writing, and makes it if it does not exist. Collective.
    pub fn edit(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        Self::new(comm, path.as_ref(), Amode::READ_WRITE | Amode::CREATE)
    }

    /// The same, and empties it. Collective.
    pub fn create(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        let file = Self::edit(comm, path)?;
        file.0.set_size(0).map(|()| file).map_err(Error::of)
    }

    fn new(comm: &Comm, path: &Path, amode: Amode) -> Result<Self> {
        comm.collectively(|raw| mpi::File::open(raw, path, amode, &Info::default())).map(ManuallyDrop::new).map(Self)
    }

    /// Its size in bytes.
    pub fn size(&self) -> Result<u64> {
        self.0.size().map_err(Error::of)
    }

    /// From now on this rank sees only the elements that `layout` names, which repeats from byte `start` of the file
    /// on. Offsets then count the bytes that it sees. The layout's blocks must ascend. Collective.
    pub fn set_view<T: Element>(&mut self, start: u64, layout: &Layout<T>) -> Result<()> {
        let (start, byte) = (start.try_into().unwrap_or(-1), Datatype::basic(Basic::Byte));
        self.0.set_view(Some(start), byte, &layout.in_file, Representation::Native).map_err(Error::of)
    }

    /// Reads, and gives the number of elements, which is less than was asked for only at the end of the file.
    pub fn read_at<T: Element>(&self, into: &mut [T], offset: u64) -> Result<usize> {
        self.read(into, at(offset), Sharing::Alone)
    }

    /// The same as a collective, which merges the ranks' accesses.
    pub fn read_at_all<T: Element>(&mut self, into: &mut [T], offset: u64) -> Result<usize> {
        self.read(into, at(offset), Sharing::Together)
    }

    /// Writes all of `data`.
    pub fn write_at<T: Element>(&self, data: &[T], offset: u64) -> Result<()> {
        self.write(data, at(offset), Sharing::Alone)
    }

    /// The same as a collective, which merges the ranks' accesses.
    pub fn write_at_all<T: Element>(&mut self, data: &[T], offset: u64) -> Result<()> {
        self.write(data, at(offset), Sharing::Together)
    }

    /// Writes the ranks' `data` in the order of the ranks, after what earlier such calls have written. Collective.
    pub fn write_ordered<T: Element>(&mut self, data: &[T]) -> Result<()> {
        self.write(data, Place::Shared, Sharing::Together)
    }

    /// Moves what all ranks have written to the storage device. Collective.
    pub fn sync(&mut self) -> Result<()> {
        self.0.sync().map_err(Error::of)
    }

    /// Closes it. Collective.
    pub fn close(self) -> Result<()> {
        self.0.close().map_err(Error::of)?;
        drop(ManuallyDrop::into_inner(self.0));
        Ok(())
    }

    fn read<T: Element>(&self, into: &mut [T], place: Place, sharing: Sharing) -> Result<usize> {
        let bytes = Sink::of(into).read(&self.0, place, sharing, shape::<T>(1).1);
        Ok(bytes.map_err(Error::of)?.checked_div(T::DATA_BYTES).unwrap_or(0))
    }

    fn write<T: Element>(&self, data: &[T], place: Place, sharing: Sharing) -> Result<()> {
        Source::of(data).write(&self.0, place, sharing, shape::<T>(1).1).map(drop).map_err(Error::of)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").finish_non_exhaustive()
    }
}
