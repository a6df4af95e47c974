//! Reads and writes: where in the view they are, and the pointers that they move.

use std::pin::pin;
use std::sync::Arc;

use railmpi_datatype::{Basic, Buffer, Datatype};

use super::memory::lend;
use super::representation::Converter;
use super::view::View;
use super::{Amode, File, Representation, agree, same_everywhere};
use crate::comm::Form;
use crate::{Access, Assertions, LockKind, Operation, Rank, Request, Result, Status, Window, bail, ensure};

const TOGETHER: &str = "a collective file access";

/// Which way bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// Where in the view an access begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// At this many etypes.
    At(i64),
    /// At this rank's pointer.
    Individual,
    /// At the pointer that all ranks share. Together, they take turns in the order of their ranks.
    Shared,
}

/// Whether all ranks make an access at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// No.
    Alone,
    /// Yes, so that their small pieces can be joined into large ones.
    Together,
}

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// The view's start.
    Start,
    /// The pointer.
    Current,
    /// The file's end.
    End,
}

/// Runs `act` while no other rank, and no other thread, is in such a section.
fn exclusively<T>(window: &Window, act: impl FnOnce() -> Result<T>) -> Result<T> {
    window.lock(LockKind::Exclusive, Rank(0), Assertions::empty())?;
    let outcome = act();
    window.unlock(Rank(0)).and(outcome)
}

impl File {
    pub(super) fn check_direction(&self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read => ensure!(
                !self.amode.contains(Amode::WRITE_ONLY),
                Access,
                "{} is open only for writing",
                self.descriptor.path.display()
            ),
            Direction::Write => ensure!(
                !self.amode.contains(Amode::READ_ONLY),
                ReadOnly,
                "{} is open only for reading",
                self.descriptor.path.display()
            ),
        }
        Ok(())
    }

    pub(super) fn check_seekable(&self) -> Result<()> {
        ensure!(
            !self.amode.contains(Amode::SEQUENTIAL),
            UnsupportedOperation,
            "a sequential file has only its shared pointer"
        );
        Ok(())
    }

    /// Changes the shared pointer, and returns what it was.
    fn update_shared(&self, change: impl FnOnce(u64) -> Result<u64>) -> Result<u64> {
        let window = self.shared.lock();
        let exchange = |operation: fn(Buffer) -> Operation, word: u64| {
            let access = Access { rank: Rank(0), displacement: 0, count: 1, ty: Datatype::basic(Basic::Uint64) };
            let mut bytes = word.to_ne_bytes();
            lend(&mut bytes, |bytes| window.start(operation(bytes), access).and(window.flush(Rank(0))))?;
            Result::<_>::Ok(u64::from_ne_bytes(bytes))
        };
        exclusively(&window, || {
            let before = exchange(Operation::Get, 0)?;
            exchange(Operation::Put, change(before)?).map(|_| before)
        })
    }

    pub(super) fn reset_shared(&self, call: &'static str, change: impl FnOnce(u64) -> Result<u64>) -> Result<()> {
        self.on_one_rank(call, || self.update_shared(change).map(drop))
    }

    fn sought(&self, from: u64, offset: i64, whence: Whence) -> Result<u64> {
        let view = self.view();
        let base = match whence {
            Whence::Start => 0,
            Whence::Current => from,
            Whence::End => view.end_of(self.size()?),
        };
        let position = offset.checked_mul(view.unit as i64).and_then(|bytes| (base as i64).checked_add(bytes));
        let Some(position @ 0..) = position else { bail!(Arg, "an offset of {offset} leads outside the file") };
        Ok(position as u64)
    }

    /// Moves this rank's pointer, in etypes.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        self.check_seekable()?;
        let mut pointer = self.pointer.lock();
        *pointer = self.sought(*pointer, offset, whence)?;
        Ok(())
    }

    /// Moves the shared pointer, on all ranks together.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        const CALL: &str = "MPI_File_seek_shared";
        self.check_seekable()?;
        same_everywhere(&self.comm, CALL, offset, "offset")?;
        self.reset_shared(CALL, |from| self.sought(from, offset, whence))
    }

    /// This rank's pointer, in etypes.
    pub fn position(&self) -> Result<i64> {
        self.check_seekable().map(|()| (*self.pointer.lock() / self.view().unit) as i64)
    }

    /// The shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<i64> {
        Ok((self.update_shared(Ok)? / self.view().unit) as i64)
    }

    /// Where in the file an etype of the view begins.
    pub fn byte_offset(&self, offset: i64) -> Result<i64> {
        Ok(self.view().offset_of(self.sought(0, offset, Whence::Start)?) as i64)
    }

    /// Checks an access of `len` bytes, and gives its position. A pointer moves past it.
    fn claim(&self, direction: Direction, place: Place, sharing: Sharing, len: u64) -> Result<u64> {
        self.check_direction(direction)?;
        if place != Place::Shared {
            self.check_seekable()?;
        }
        ensure!(len.is_multiple_of(self.view().unit), Io, "{len} bytes are not a whole number of etypes");
        match (place, sharing) {
            (Place::At(offset), _) => self.sought(0, offset, Whence::Start),
            (Place::Individual, _) => {
                let mut pointer = self.pointer.lock();
                *pointer += len;
                Ok(*pointer - len)
            }
            (Place::Shared, Sharing::Alone) => self.update_shared(|before| Ok(before + len)),
            (Place::Shared, Sharing::Together) => {
                let before = self.comm.collectively(TOGETHER, async |channels| channels.local.sum_before(len).await)?;
                let last = self.comm.size() - 1;
                let start = (self.comm.rank() == last).then(|| self.update_shared(|start| Ok(start + before + len)));
                let start: Result<u64> = self
                    .comm
                    .collectively(TOGETHER, async |channels| channels.local.announce(start.as_ref(), last).await)?;
                Ok(start? + before)
            }
        }
    }

    fn move_bytes(
        &self,
        view: &Arc<View>,
        direction: Direction,
        sharing: Sharing,
        position: u64,
        bytes: &Buffer,
    ) -> Result<usize> {
        let alone = || self.descriptor.transfer(view, direction, position, bytes);
        if self.is_atomic() {
            let moved = exclusively(&self.shared.lock(), || {
                self.descriptor.refresh().map_err(self.descriptor.failure("refresh"))?;
                alone()
            });
            return if sharing == Sharing::Together { agree(&self.comm, TOGETHER, moved) } else { moved };
        }
        match sharing {
            Sharing::Alone => alone(),
            Sharing::Together => self.comm.collectively(TOGETHER, async |channels| {
                self.transfer_together(&channels.local, view, direction, position, bytes).await
            }),
        }
    }

    /// A file in the internal representation holds a `long double` as the messages of its communicator do.
    fn as_stored(&self, view: &View, memory: Buffer) -> Buffer {
        if let Representation::Internal = view.representation { self.comm.packed(memory) } else { memory.verbatim() }
    }

    /// Whether [`File::start`] applies. If not, the program's own conversions need its thread.
    pub fn can_start(&self) -> bool {
        !matches!(self.view().representation, Representation::Registered(_))
    }

    /// Starts an access that goes on beside the program. Ranks that make it together do not wait for each other here.
    pub fn start(
        self: &Arc<Self>,
        direction: Direction,
        place: Place,
        sharing: Sharing,
        memory: Buffer,
        ty: &Datatype,
    ) -> Result<Request> {
        ensure!(self.can_start(), UnsupportedOperation, "the access must block");
        let (file, view, mpi) = (Arc::clone(self), self.view(), self.comm.mpi());
        let memory = self.as_stored(&view, memory);
        let position = self.claim(direction, place, Sharing::Alone, view.len_in_file(&memory, ty)? as u64)?;
        if sharing == Sharing::Together && view.representation.is_native() && !self.is_atomic() {
            let tag = self.comm.next_tag(Form::Nonblocking);
            return Ok(mpi.request(async move {
                let channel = file.comm.channels(tag).local;
                let steps = pin!(file.transfer_together(&channel, &view, direction, position, &memory));
                Status::of(file.comm.guarded(steps).await)
            }));
        }
        let ty = ty.clone();
        let work = move || {
            let mover = |bytes: &Buffer| file.move_bytes(&view, direction, Sharing::Alone, position, bytes);
            Status::of(
                view.converting(direction, &memory, &ty, &|_, _, _| Ok(false), mover).map(|(_, received)| received),
            )
        };
        mpi.offload(work).map(Request::Task)
    }

    /// Reads or writes elements of `ty`, and returns how many bytes of `memory` that came to.
    ///
    /// `converter` serves a registered representation. It is given the direction, a number of predefined elements and
    /// their bytes in the file, and returns false if it leaves the bytes as they are.
    pub fn transfer(
        &self,
        direction: Direction,
        place: Place,
        sharing: Sharing,
        memory: &Buffer,
        ty: &Datatype,
        converter: Converter<'_>,
    ) -> Result<usize> {
        let view = self.view();
        let memory = &self.as_stored(&view, memory.clone());
        let len = view.len_in_file(memory, ty)?;
        let position = self.claim(direction, place, sharing, len as u64)?;
        let mover = |bytes: &Buffer| self.move_bytes(&view, direction, sharing, position, bytes);
        let (moved, received) = view.converting(direction, memory, ty, converter, mover)?;
        if place == Place::Individual && moved < len {
            let mut pointer = self.pointer.lock();
            *pointer = pointer.saturating_sub((len - moved) as u64 / view.unit * view.unit);
        }
        Ok(received)
    }
}
