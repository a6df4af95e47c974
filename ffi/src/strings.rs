//! Fitting strings into the room that C has for them.

use railmpi_mpi::{Result, bail};

use crate::abi::{Constants, Standard};
use crate::kind::pointers::Text;

/// Cuts a string down to what fits, with its terminator, into `room` bytes.
pub fn fitted(mut text: String, room: usize) -> String {
    text.truncate(text.floor_char_boundary(room.saturating_sub(1)));
    text
}

/// What fits of a string into `room` bytes, which then becomes the room that all of it needs.
pub fn negotiate(text: String, room: &mut i32) -> Result<Option<String>> {
    let Ok(given) = usize::try_from(*room) else { bail!(Arg, "a length of {room} is negative") };
    *room = text.len() as i32 + 1;
    Ok((given != 0).then(|| fitted(text, given)))
}

/// A string and its length, cut to the room that the standard gives it.
pub fn with_length(text: String, room: i32) -> Result<(String, usize)> {
    let text = fitted(text, room as usize);
    let len = text.len();
    Ok((text, len))
}

/// An object's name as it is kept.
pub fn checked_name(name: &Text) -> String {
    fitted(name.string(), MAX_NAME as usize).trim_end_matches(' ').into()
}

/// The most room that an ABI has for an object's name.
const MAX_NAME: i32 = <Standard as Constants>::MAX_OBJECT_NAME;
