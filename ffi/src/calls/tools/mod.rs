//! The tool information interface. Its calls return codes of their own, and raise nothing.

pub mod categories;
pub mod controls;
pub mod counters;
pub mod events;
pub mod registrations;
pub mod sources;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::infos::negotiate;
use crate::abi::{Abi, ThreadLevel};
use crate::kind::{Ints, Word};

#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    NotInitialized,
    Invalid,
    Index,
    Name,
    Handle,
    Session,
    SetNotNow,
    NoStartStop,
    NoWrite,
}

type Result<T> = std::result::Result<T, Refusal>;

impl From<railmpi_mpi::Error> for Refusal {
    fn from(_: railmpi_mpi::Error) -> Self {
        Self::Invalid
    }
}

pub fn conclude<A: Abi>(outcome: Result<()>) -> i32 {
    outcome.err().map_or(A::SUCCESS, |refusal| match refusal {
        Refusal::NotInitialized => A::T_ERR_NOT_INITIALIZED,
        Refusal::Invalid => A::T_ERR_INVALID,
        Refusal::Index => A::T_ERR_INVALID_INDEX,
        Refusal::Name => A::T_ERR_INVALID_NAME,
        Refusal::Handle => A::T_ERR_INVALID_HANDLE,
        Refusal::Session => A::T_ERR_INVALID_SESSION,
        Refusal::SetNotNow => A::T_ERR_CVAR_SET_NOT_NOW,
        Refusal::NoStartStop => A::T_ERR_PVAR_NO_STARTSTOP,
        Refusal::NoWrite => A::T_ERR_PVAR_NO_WRITE,
    })
}

/// How many times the interface has been opened and not closed.
static OPEN: AtomicU32 = AtomicU32::new(0);

fn ready() -> Result<()> {
    if OPEN.load(Relaxed) == 0 { Err(Refusal::NotInitialized) } else { Ok(()) }
}

pub fn open(level: ThreadLevel) -> Result<ThreadLevel> {
    OPEN.fetch_add(1, Relaxed);
    Ok(level)
}

pub fn close() -> Result<()> {
    if OPEN.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1)).map_err(|_| Refusal::NotInitialized)? == 1 {
        registrations::forget_all();
    }
    Ok(())
}

fn pick<T>(items: &[T], index: i32) -> Result<&T> {
    ready()?;
    items.get(index as usize).ok_or(Refusal::Index)
}

fn place_of<T>(items: &[T], is_it: impl Fn(&T) -> bool) -> Result<i32> {
    ready()?;
    items.iter().position(is_it).map(|index| index as i32).ok_or(Refusal::Name)
}

/// What fits of a string, for a caller that may give no room, and learns how much is needed.
fn offer(text: &str, room: Ints) -> Result<Option<String>> {
    if room.is_null() {
        return Ok(None);
    }
    let mut bytes = room.read(1)?[0].max(0);
    let fitting = negotiate(text.into(), &mut bytes)?;
    room.write(0, bytes)?;
    Ok(fitting)
}

/// The name and the words of a parameter that takes one of some words. Its handle is its index plus one.
fn enumeration(handle: Word) -> Result<(&'static str, &'static [&'static str])> {
    ready()?;
    let param = controls::params().get(handle.0.wrapping_sub(1)).ok_or(Refusal::Handle)?;
    controls::words(param).map(|words| (param.name, words)).ok_or(Refusal::Handle)
}

pub fn enum_info(handle: Word, room: Ints) -> Result<(i32, Option<String>)> {
    let (name, words) = enumeration(handle)?;
    Ok((words.len() as i32, offer(name, room)?))
}

pub fn enum_item(handle: Word, index: i32, room: Ints) -> Result<(i32, Option<String>)> {
    Ok((index, offer(pick(enumeration(handle)?.1, index)?, room)?))
}
