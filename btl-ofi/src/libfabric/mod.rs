//! libfabric behind safe types. Nothing outside this module calls the library.

/// Calls an entry of one of an object's tables, as the inline functions of the C headers do.
macro_rules! call {
    ($object:expr, $table:ident.$entry:ident($($argument:expr),* $(,)?)) => {
        ((*(*$object).$table).$entry.expect("a provider fills its tables"))($($argument),*)
    };
}

mod library;
mod memory;
mod objects;
mod offer;
mod port;

pub use library::shielded_from_signals;
pub use offer::{Offer, Prefixes, Service};
pub use port::{Completion, Destination, Direction, Port, Shape, Slot, Taken};
