//! Events and their sources. The standard leaves it to a library which events it raises, and railmpi raises none, so
//! that its hot path pays nothing for them: no index names one, and no registration or instance can exist.

use railmpi_mpi::Info;

use super::{Refusal, Result, offer, pick, ready};
use crate::abi::Abi;
use crate::calls::datatypes::TypeResult;
use crate::calls::environment;
use crate::kind::{Ints, Text, Word};

const SOURCES: [(&str, &str); 1] = [("clock", "The clock of MPI_Wtime.")];
const TICKS_PER_SECOND: i64 = 1_000_000_000;

pub fn count_sources() -> Result<i32> {
    ready().map(|()| SOURCES.len() as i32)
}

type Source = (Option<String>, Option<String>, i32, i64, i64, Info);

pub fn describe_source<A: Abi>(index: i32, name_room: Ints, help_room: Ints) -> Result<Source> {
    let (name, help) = pick(&SOURCES, index)?;
    Ok((
        offer(name, name_room)?,
        offer(help, help_room)?,
        A::T_SOURCE_ORDERED,
        TICKS_PER_SECOND,
        i64::MAX,
        Info::default(),
    ))
}

pub fn timestamp(source: i32) -> Result<i64> {
    pick(&SOURCES, source).map(|_| (environment::time() * TICKS_PER_SECOND as f64) as i64)
}

pub fn count() -> Result<i32> {
    ready().map(|()| 0)
}

pub fn find(_: Text) -> Result<i32> {
    ready().and(Err(Refusal::Name))
}

type Event = (Option<String>, i32, Vec<TypeResult>, Vec<i64>, usize, Info, Option<String>, i32);

pub fn describe(_: i32, _: Ints, _: Ints, _: Ints) -> Result<Event> {
    ready().and(Err(Refusal::Index))
}

pub fn register(_: i32, _: Word, _: Info) -> Result<usize> {
    ready().and(Err(Refusal::Index))
}

/// Any question about a registration or an instance.
pub fn ask<T>(_: Word) -> Result<T> {
    ready().and(Err(Refusal::Handle))
}

pub fn with_one<X>(handle: Word, _: X) -> Result<()> {
    ask(handle)
}

pub fn with_two<X, Y>(handle: Word, _: X, _: Y) -> Result<()> {
    ask(handle)
}

pub fn set_callback(handle: Word, _: i32, _: Info, _: Word, _: Word) -> Result<()> {
    ask(handle)
}

pub fn callback_hints(handle: Word, _: i32) -> Result<Info> {
    ask(handle)
}
