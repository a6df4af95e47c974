//! The fast paths of the hottest calls, which their entry points try on the raw arguments.
//!
//! Each serves only valid and plain arguments. With `None` nothing has happened, and the general way, which also finds
//! the errors, does the call. So they build no error and call next to nothing, and their values stay in registers.

#![allow(unsafe_op_in_unsafe_fn, reason = "each function passes the program's promise straight on")]

use railmpi_mpi::{Buffer, Rank, Result, Tag};

use super::requests::Handle;
use super::{CommRef, datatypes, lifecycle};
use crate::abi::{Abi, Bits};
use crate::handle::Object;

/// A buffer of a predefined or contiguous datatype.
#[inline(always)]
unsafe fn run<A: Abi>(at: *mut u8, count: i64, ty: A::Handle) -> Option<*mut [u8]> {
    // Null and the special addresses of both ABIs lie within this of zero.
    const SPECIAL: usize = 8;
    const { assert!(A::IN_PLACE.unsigned_abs() < SPECIAL && A::BUFFER_AUTOMATIC.unsigned_abs() < SPECIAL) };
    let size = datatypes::known(ty.to_bits()).or_else(|| Object::find(ty.to_bits()))?.plain_size()?;
    let count = u32::try_from(count).ok().filter(|&count| count <= i32::MAX as u32)?;
    (at.addr().wrapping_add(SPECIAL) > 2 * SPECIAL)
        .then(|| std::ptr::slice_from_raw_parts_mut(at, size * count as usize))
}

#[inline(always)]
unsafe fn communicator<A: Abi>(comm: A::Handle) -> Option<CommRef> {
    if comm.to_bits() == A::COMM_WORLD { lifecycle::usable_world() } else { Object::find(comm.to_bits()) }
}

#[inline(always)]
pub unsafe fn send<A: Abi>(
    at: *mut u8,
    count: impl Into<i64>,
    ty: A::Handle,
    to: i32,
    tag: i32,
    comm: A::Handle,
) -> Option<Result<()>> {
    communicator::<A>(comm)?.send_run(&*run::<A>(at, count.into(), ty)?, Rank(to), Tag(tag))
}

#[inline(always)]
pub unsafe fn isend<A: Abi>(
    at: *mut u8,
    count: impl Into<i64>,
    ty: A::Handle,
    to: i32,
    tag: i32,
    comm: A::Handle,
    request: *mut A::Handle,
) -> Option<Result<()>> {
    let (bytes, request) = (&*run::<A>(at, count.into(), ty)?, request.as_mut()?);
    let pending = communicator::<A>(comm)?.start_send_run(bytes, Rank(to), Tag(tag))?;
    *request = Bits::from_bits(pending.map_or(Handle::SENT, Handle::plain).raw());
    Some(Ok(()))
}

#[inline(always)]
pub unsafe fn irecv<A: Abi>(
    at: *mut u8,
    count: impl Into<i64>,
    ty: A::Handle,
    from: i32,
    tag: i32,
    comm: A::Handle,
    request: *mut A::Handle,
) -> Option<Result<()>> {
    let (into, request) = (run::<A>(at, count.into(), ty)?, request.as_mut()?);
    let from = if from >= 0 { Rank(from) } else { (from == A::ANY_SOURCE).then_some(Rank::ANY)? };
    let tag = if tag >= 0 { Tag(tag) } else { (tag == A::ANY_TAG).then_some(Tag::ANY)? };
    let into = || Buffer::bytes(into.cast(), into.len());
    *request = Bits::from_bits(Handle::plain(communicator::<A>(comm)?.post_recv(into, from, tag)?).raw());
    Some(Ok(()))
}
