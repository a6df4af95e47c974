//! Categories: a variable or event is in the one that its name begins with.

use super::counters::COUNTERS;
use super::events::EVENTS;
use super::refusal::{Result, offer, pick, place_of, ready};
use crate::kind::pointers::{Ints, Text};

const CATEGORIES: [(&str, &str); 4] = [
    ("btl", "The transports."),
    ("pml", "Matching, protocols and flow control."),
    ("coll", "Collective operations."),
    ("mpi", "Waiting, reports, registered memory and the objects of MPI."),
];

fn members<'a>(category: i32, names: impl Iterator<Item = &'a str>) -> Result<Vec<i32>> {
    let (prefix, _) = pick(&CATEGORIES, category)?;
    Ok(names.zip(0..).filter(|(name, _)| name.starts_with(prefix)).map(|(_, index)| index).collect())
}

/// They never change, so this serves as their version too.
pub fn count() -> Result<i32> {
    ready().map(|()| CATEGORIES.len() as i32)
}

type Description = (Option<String>, Option<String>, i32, i32, i32);

pub fn describe(index: i32, name_room: Ints, help_room: Ints) -> Result<Description> {
    let (name, help) = pick(&CATEGORIES, index)?;
    Ok((
        offer(name, name_room)?,
        offer(help, help_room)?,
        controls(index, 0)?.len() as i32,
        counters(index, 0)?.len() as i32,
        0,
    ))
}

pub fn find(name: Text) -> Result<i32> {
    place_of(&CATEGORIES, |(known, _)| *known == name.string())
}

pub fn controls(category: i32, _room: usize) -> Result<Vec<i32>> {
    members(category, super::controls::params().iter().map(|param| param.name))
}

pub fn counters(category: i32, _room: usize) -> Result<Vec<i32>> {
    members(category, COUNTERS.iter().map(|counter| counter.name))
}

pub fn events(category: i32, _room: usize) -> Result<Vec<i32>> {
    members(category, EVENTS.iter().map(|(name, _)| *name))
}

/// No category has others inside it.
pub fn nothing(category: i32, _room: usize) -> Result<Vec<i32>> {
    members(category, std::iter::empty())
}

pub fn count_events(category: i32) -> Result<i32> {
    events(category, 0).map(|events| events.len() as i32)
}
