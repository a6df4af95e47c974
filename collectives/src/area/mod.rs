//! Collectives within a host, directly in shared memory.
//!
//! All of them are sequences of *rounds*, which every rank numbers alike. In each round every rank posts once: it fills
//! its own slot, if it has data, and stamps it. Posting also says "I have read all that I need of earlier rounds", so a
//! slot is free again once everybody has posted the round after its last use. No collective ends with a barrier, and a
//! rank that only writes can run a few rounds ahead.

mod flags;
mod gate;
#[allow(unsafe_code, reason = "it lays the flags and the slots out in a mapping")]
mod memory;
pub(crate) mod movement;
mod note;
pub(crate) mod reducing;
mod residence;
mod rounds;
mod short;
mod sync;
pub(crate) mod uneven;

pub use memory::Area;
pub use short::ShortRound;
