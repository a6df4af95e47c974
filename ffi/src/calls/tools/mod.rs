//! The tool information interface. Its calls return codes of their own, and raise nothing.

pub mod categories;
pub mod controls;
pub mod counters;
pub mod events;
mod refusal;
pub mod registrations;
pub mod sources;

use std::sync::atomic::Ordering::Relaxed;

pub use self::refusal::conclude;
use self::refusal::{OPEN, Refusal, Result, offer, pick, ready};
use crate::abi::ThreadLevel;
use crate::kind::pointers::{Ints, Word};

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
