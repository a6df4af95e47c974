//! The codes that the calls of `MPI_T` return, and the checks that they share.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::Abi;
use crate::kind::pointers::Ints;
use crate::strings::negotiate;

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

pub(super) type Result<T> = std::result::Result<T, Refusal>;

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
pub(super) static OPEN: AtomicU32 = AtomicU32::new(0);

pub(super) fn ready() -> Result<()> {
    if OPEN.load(Relaxed) == 0 { Err(Refusal::NotInitialized) } else { Ok(()) }
}

pub(super) fn pick<T>(items: &[T], index: i32) -> Result<&T> {
    ready()?;
    items.get(index as usize).ok_or(Refusal::Index)
}

pub(super) fn place_of<T>(items: &[T], is_it: impl Fn(&T) -> bool) -> Result<i32> {
    ready()?;
    items.iter().position(is_it).map(|index| index as i32).ok_or(Refusal::Name)
}

/// What fits of a string, for a caller that may give no room, and learns how much is needed.
pub(super) fn offer(text: &str, room: Ints) -> Result<Option<String>> {
    if room.is_null() {
        return Ok(None);
    }
    let mut bytes = room.read(1)?[0].max(0);
    let fitting = negotiate(text.into(), &mut bytes)?;
    room.write(0, bytes)?;
    Ok(fitting)
}
