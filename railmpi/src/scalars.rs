//! The check of debug builds that a message is received as the kinds of number that it was sent as.
//!
//! A message has no room for its type, so a note goes ahead of it. Receives may finish in any order, and so cannot tell
//! which note is whose. One fails only if no note from its source, with its tag and length, could be its own.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use railmpi_mpi::{self as mpi, Class, Rank, Tag};

use crate::{Comm, Element, Error, Result, Status};

pub(crate) const IS_CHECKED: bool = cfg!(debug_assertions);

/// The numbers by their bits in [`Element::SCALARS`]. Each unsigned integer is followed by its signed twin.
const NAMES: [&str; 12] = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "u128", "i128", "f32", "f64"];
const SIGNED: u16 = 0b10_1010_1010;

/// The kinds of number in an element. It takes no room unless it is checked.
#[derive(Clone, Copy)]
pub(crate) struct Scalars([Option<u16>; IS_CHECKED as usize]);

impl Scalars {
    /// For a transfer that has no note to settle.
    pub const NONE: Self = Self([None; _]);

    #[inline(always)]
    pub fn of<T: Element>() -> Self {
        Self([Some(T::SCALARS); _])
    }
}

#[derive(Clone, Copy)]
struct Kinds(u16);

impl Kinds {
    /// Without their signs. Mere bytes may stand for anything, and so give `None`.
    fn widths(self) -> Option<u16> {
        Some(self.0 & !SIGNED | (self.0 & SIGNED) >> 1).filter(|&widths| widths > 1)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let present = NAMES.iter().enumerate().filter(|(bit, _)| self.0 >> bit & 1 != 0);
        f.write_str(&Vec::from_iter(present.map(|(_, name)| *name)).join(" and "))
    }
}

/// The notes that have come for messages that are still to be received, by source, tag and length.
#[derive(Default)]
pub(crate) struct Notes(Mutex<HashMap<(i32, i32, u64), VecDeque<Kinds>>>);

/// Removes the note of a message that has been received as `wanted`, and gives it if it says otherwise.
fn settle(notes: &mut VecDeque<Kinds>, wanted: Kinds) -> Option<Kinds> {
    let place = |widths| notes.iter().position(|note| note.widths() == widths);
    if let Some(own) = wanted.widths().and_then(|widths| place(Some(widths)).or_else(|| place(None))) {
        notes.remove(own);
        return None;
    }
    let taken = notes.pop_front()?;
    // It may have been another's, which must not be blamed for that.
    notes.iter_mut().filter(|note| note.widths() != taken.widths()).for_each(|note| *note = Kinds(0));
    wanted.widths().and(Some(taken))
}

impl Comm {
    /// Comes right before a send.
    #[inline(always)]
    pub(crate) fn announce(&self, scalars: Scalars, bytes: usize, to: Rank, tag: Tag) {
        for kinds in scalars.0.into_iter().flatten().filter(|_| bytes != 0) {
            self.raw.send_type_note([&(bytes as u64).to_ne_bytes()[..], &kinds.to_ne_bytes()].concat(), to, tag);
        }
    }

    /// What a receive into such elements has come to.
    #[inline(always)]
    pub(crate) fn received(&self, scalars: Scalars, status: mpi::Status) -> Result<Status> {
        let status = Status::of(status)?;
        scalars.0.into_iter().flatten().try_for_each(|kinds| self.check_note(Kinds(kinds), status)).map(|()| status)
    }

    fn check_note(&self, wanted: Kinds, status: Status) -> Result<()> {
        let Some(from) = status.source.filter(|_| status.bytes != 0) else { return Ok(()) };
        let (from, tag) = (from as i32, status.tag as i32);
        let mut notes = self.notes.0.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(note) = self.raw.take_type_note(Rank(from), Tag(tag)) {
            if let Some((bytes, &[low, high])) = note.split_first_chunk() {
                let kinds = Kinds(u16::from_ne_bytes([low, high]));
                notes.entry((from, tag, u64::from_ne_bytes(*bytes))).or_default().push_back(kinds);
            }
        }
        let key = (from, tag, status.bytes as u64);
        let sent = notes.get_mut(&key).and_then(|alike| settle(alike, wanted));
        if notes.get(&key).is_some_and(VecDeque::is_empty) {
            notes.remove(&key);
        }
        sent.map_or(Ok(()), |sent| {
            let cause =
                format_args!("the message from rank {from} with tag {tag} holds {sent}, and is received as {wanted}");
            Err(Error::new(Class::Type, cause))
        })
    }
}
