//! libfabric behind safe types. Nothing outside this module calls the library.

/// Calls an entry of one of an object's tables, as the inline functions of the C headers do.
macro_rules! call {
    ($object:expr, $table:ident.$entry:ident($($argument:expr),* $(,)?)) => {
        ((*(*$object).$table).$entry.expect("a provider fills its tables"))($($argument),*)
    };
}

mod buffers;
mod description;
mod library;
mod memory;
mod objects;
mod port;
mod tags;
mod transfer;

use std::mem::MaybeUninit;

pub use buffers::{Message, Reader, Slot};
pub use description::{Description, Facts, Prefixes, Service};
pub use library::{set_defaults, shielded_from_signals};
pub use port::{Completion, Destination, Port, Shape, Taken};
pub use tags::Operation;
pub use transfer::Direction;

/// Lets the `pack` of [`Btl::send_packed`](railmpi_btl_api::Btl::send_packed) write to initialised bytes.
pub fn pack_into(room: &mut [u8], pack: &mut dyn FnMut(&mut [MaybeUninit<u8>])) {
    // SAFETY: the two types have one layout, and `pack` writes only values.
    pack(unsafe { &mut *(std::ptr::from_mut(room) as *mut [MaybeUninit<u8>]) });
}
