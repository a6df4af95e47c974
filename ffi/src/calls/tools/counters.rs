//! Performance variables. All are always running and read-only, so a handle is just the index plus `FIRST_HANDLE`.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use railmpi_btl_api::registration;
use railmpi_datatype::Basic;
use railmpi_mpi::Mpi;

use super::refusal::{Refusal, Result, offer, pick, place_of, ready};
use crate::abi::Abi;
use crate::calls::datatypes::TypeResult;
use crate::kind::pointers::{Address, Ints, Text, Word};
use crate::state;

/// It is beyond `MPI_T_PVAR_ALL_HANDLES` in both ABIs.
const FIRST_HANDLE: usize = 4096;
/// How many rails `pml_bytes_by_rail` has room for.
const RAILS: usize = 16;

#[derive(Clone, Copy)]
enum Reading {
    Level(fn(&Mpi) -> usize),
    Count(fn() -> u64),
    BytesByRail,
}

pub(super) struct Counter {
    pub name: &'static str,
    help: &'static str,
    reading: Reading,
}

const fn counter(name: &'static str, help: &'static str, reading: Reading) -> Counter {
    Counter { name, help, reading }
}

pub(super) static COUNTERS: [Counter; 8] = [
    counter("pml_posted_receives", "Receives that wait for a message.", Reading::Level(|mpi| mpi.counters().posted)),
    counter(
        "pml_unexpected_messages",
        "Messages that wait for a receive.",
        Reading::Level(|mpi| mpi.counters().unexpected),
    ),
    counter(
        "pml_unexpected_bytes",
        "The memory that their payloads take.",
        Reading::Level(|mpi| mpi.counters().buffered_bytes),
    ),
    counter(
        "pml_requests",
        "Sends and receives that have not been collected.",
        Reading::Level(|mpi| mpi.counters().requests),
    ),
    counter(
        "pml_bytes_by_rail",
        "The payload bytes moved on each rail, in the order of opening; self is first.",
        Reading::BytesByRail,
    ),
    counter(
        "mpi_registration_hits",
        "Registrations that the cache has served.",
        Reading::Count(|| registration::statistics().hits),
    ),
    counter(
        "mpi_registration_misses",
        "Registrations that had to pin memory.",
        Reading::Count(|| registration::statistics().misses),
    ),
    counter(
        "mpi_pinned_bytes",
        "The memory that is pinned.",
        Reading::Level(|_| registration::statistics().pinned_bytes as usize),
    ),
];

impl Counter {
    fn class<A: Abi>(&self) -> i32 {
        match self.reading {
            Reading::Level(_) => A::T_PVAR_CLASS_LEVEL,
            Reading::Count(_) => A::T_PVAR_CLASS_COUNTER,
            Reading::BytesByRail => A::T_PVAR_CLASS_AGGREGATE,
        }
    }

    fn values(&self) -> Vec<u64> {
        match self.reading {
            Reading::Level(read) => vec![state::started().map_or(0, read) as u64],
            Reading::Count(read) => vec![read()],
            Reading::BytesByRail => {
                let rails = state::started().into_iter().flat_map(|mpi| mpi.bytes_by_rail()).map(|(_, bytes)| bytes);
                rails.chain(std::iter::repeat(0)).take(RAILS).collect()
            }
        }
    }
}

static SESSIONS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

fn check_session(session: Word) -> Result<()> {
    ready()?;
    if SESSIONS.lock().contains(&session.0) { Ok(()) } else { Err(Refusal::Session) }
}

fn counter_of(session: Word, handle: Word) -> Result<&'static Counter> {
    check_session(session)?;
    COUNTERS.get(handle.0.wrapping_sub(FIRST_HANDLE)).ok_or(Refusal::Handle)
}

pub fn count() -> Result<i32> {
    ready().map(|()| COUNTERS.len() as i32)
}

type Description = (Option<String>, i32, i32, TypeResult, usize, Option<String>, i32, i32, i32, i32);

pub fn describe<A: Abi>(index: i32, name_room: Ints, help_room: Ints) -> Result<Description> {
    let counter = pick(&COUNTERS, index)?;
    let (name, help, ty) =
        (offer(counter.name, name_room)?, offer(counter.help, help_room)?, TypeResult::Basic(Basic::UnsignedLongLong));
    let (read_only, continuous, atomic) = (1, 1, 0);
    Ok((
        name,
        A::T_VERBOSITY_USER_BASIC,
        counter.class::<A>(),
        ty,
        0,
        help,
        A::T_BIND_NO_OBJECT,
        read_only,
        continuous,
        atomic,
    ))
}

pub fn find<A: Abi>(name: Text, class: i32) -> Result<i32> {
    place_of(&COUNTERS, |counter| counter.name == name.string() && counter.class::<A>() == class)
}

pub fn open_session() -> Result<usize> {
    ready()?;
    let mut sessions = SESSIONS.lock();
    let session = sessions.last().map_or(1, |last| last + 1);
    sessions.insert(session);
    Ok(session)
}

pub fn close_session(session: &mut Word) -> Result<()> {
    check_session(*session)?;
    SESSIONS.lock().remove(&std::mem::take(&mut session.0));
    Ok(())
}

pub fn allocate(session: Word, index: i32, _object: Word) -> Result<(usize, i32)> {
    check_session(session)?;
    pick(&COUNTERS, index).map(|counter| (FIRST_HANDLE + index as usize, counter.values().len() as i32))
}

pub fn free(session: Word, handle: &mut Word) -> Result<()> {
    counter_of(session, *handle).map(|_| handle.0 = 0)
}

pub fn read(session: Word, handle: Word, into: Address) -> Result<()> {
    let values = counter_of(session, handle)?.values();
    Ok(into.write("buf", &values)?)
}

/// A call on all handles skips the variables that it does not apply to; on one of them it is refused.
fn refuse_singly<A: Abi>(session: Word, handle: Word, refusal: Refusal) -> Result<()> {
    if handle.0 as isize == A::T_PVAR_ALL_HANDLES {
        check_session(session)
    } else {
        counter_of(session, handle).and(Err(refusal))
    }
}

pub fn switch<A: Abi>(session: Word, handle: Word) -> Result<()> {
    refuse_singly::<A>(session, handle, Refusal::NoStartStop)
}

pub fn reset<A: Abi>(session: Word, handle: Word) -> Result<()> {
    refuse_singly::<A>(session, handle, Refusal::NoWrite)
}

pub fn write(session: Word, handle: Word, _: Address) -> Result<()> {
    counter_of(session, handle).and(Err(Refusal::NoWrite))
}
