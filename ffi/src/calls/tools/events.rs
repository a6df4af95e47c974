//! The kinds of event, and what a callback can ask about one. None is raised on the path of a message, which so pays
//! nothing for them.

use std::cell::Cell;

use railmpi_datatype::Basic;
use railmpi_mpi::Info;

use super::refusal::{Refusal, Result, offer, pick, place_of, ready};
use crate::abi::Abi;
use crate::calls::datatypes::TypeResult;
use crate::kind::pointers::{Address, Ints, Text, Word};

/// The index of an event in `EVENTS`.
#[derive(Clone, Copy)]
pub enum Event {
    CommCreated,
    CommFreed,
    WinCreated,
    WinFreed,
    FileOpened,
    FileClosed,
    FileRead,
    FileWritten,
    ErrorRaised,
}

pub(super) const EVENTS: [(&str, &str); 9] = [
    ("mpi_comm_created", "A communicator has been made: its handle as an integer, and its size."),
    ("mpi_comm_freed", "A communicator is being freed: its handle as an integer, and its size."),
    ("mpi_win_created", "A window has been made: its handle as an integer, and its bytes on this rank."),
    ("mpi_win_freed", "A window is being freed: its handle as an integer, and its bytes on this rank."),
    ("mpi_file_opened", "A file has been opened: its handle as an integer, and its access mode."),
    ("mpi_file_closed", "A file is being closed: its handle as an integer, and its access mode."),
    ("mpi_file_read", "A read of a file begins: its handle as an integer, and the bytes that are asked for."),
    ("mpi_file_written", "A write to a file begins: its handle as an integer, and the bytes that are given."),
    ("mpi_error_raised", "An error goes to a handler: the handle of its object as an integer, and the error code."),
];

/// What every event carries.
type Elements = [i64; 2];

#[derive(Clone, Copy)]
pub(super) struct Instance {
    pub elements: Elements,
    pub timestamp: i64,
}

thread_local! {
    /// The event whose callback this thread is in.
    static CURRENT: Cell<Option<Instance>> = const { Cell::new(None) };
}

/// The handle of that event.
const HANDLE: usize = 1;

impl Instance {
    /// Runs a callback, which gets a handle of this.
    pub fn lend(self, callback: impl FnOnce(usize)) {
        let outer = CURRENT.replace(Some(self));
        callback(HANDLE);
        CURRENT.set(outer);
    }

    fn of(handle: Word) -> Result<Self> {
        ready()?;
        CURRENT.get().filter(|_| handle.0 == HANDLE).ok_or(Refusal::Handle)
    }
}

pub fn count() -> Result<i32> {
    ready().map(|()| EVENTS.len() as i32)
}

pub fn find(name: Text) -> Result<i32> {
    place_of(&EVENTS, |(known, _)| *known == name.string())
}

type Description = (Option<String>, i32, Vec<TypeResult>, Vec<i64>, usize, Info, Option<String>, i32);

pub fn describe<A: Abi>(index: i32, name_room: Ints, element_room: Ints, help_room: Ints) -> Result<Description> {
    let ((name, help), mut offsets) = (pick(&EVENTS, index)?, vec![0, size_of::<i64>() as i64]);
    if element_room.is_null() {
        offsets.clear();
    } else {
        let room = element_room.read(1)?[0].max(0);
        element_room.write(0, offsets.len() as i32)?;
        offsets.truncate(room as usize);
    }
    Ok((
        offer(name, name_room)?,
        A::T_VERBOSITY_USER_BASIC,
        offsets.iter().map(|_| TypeResult::Basic(Basic::LongLong)).collect(),
        offsets,
        0,
        Info::default(),
        offer(help, help_room)?,
        A::T_BIND_NO_OBJECT,
    ))
}

pub fn read(instance: Word, index: i32, into: Address) -> Result<()> {
    Ok(into.write("buffer", &[*pick(&Instance::of(instance)?.elements, index)?])?)
}

pub fn copy(instance: Word, into: Address) -> Result<()> {
    Ok(into.write("buffer", &Instance::of(instance)?.elements)?)
}

pub fn timestamp(instance: Word) -> Result<i64> {
    Instance::of(instance).map(|instance| instance.timestamp)
}

pub fn source(instance: Word) -> Result<i32> {
    Instance::of(instance).map(|_| super::sources::CLOCK)
}
