//! The fast paths of the hottest calls. Those of messages are tried by the entry points, on the raw arguments.
//!
//! Each serves only valid and plain arguments. With `None` nothing has happened, and the general way, which also finds
//! the errors, does the call. So they build no error and call next to nothing, and their values stay in registers.

#![allow(unsafe_op_in_unsafe_fn, reason = "each function passes the program's promise straight on")]

use railmpi_datatype::Op;
use railmpi_mpi::{Buffer, Rank, Result, Tag};

use super::bundle::{Data, SPECIAL, Target, plain_run};
use super::communicator::CommRef;
use super::requests::Handle;
use super::windows::WinRef;
use super::{completion, datatypes, world};
use crate::abi::{Abi, Bits};
use crate::handle::Object;
use crate::kind::pointers::Address;

/// A buffer of a predefined or contiguous datatype.
#[inline(always)]
fn run<A: Abi>(at: *mut u8, count: i64, ty: A::Handle) -> Option<*mut [u8]> {
    const { assert!(A::IN_PLACE.unsigned_abs() < SPECIAL && A::BUFFER_AUTOMATIC.unsigned_abs() < SPECIAL) };
    let ty = ty.to_bits();
    plain_run(at, count as usize, datatypes::known(ty).or_else(|| Object::find(ty))?)
}

#[inline(always)]
fn communicator<A: Abi>(comm: A::Handle) -> Option<CommRef> {
    if comm == Bits::from_bits(A::COMM_WORLD) { world::usable_world() } else { Object::find(comm.to_bits()) }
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
fn selector<A: Abi>(from: i32, tag: i32) -> Option<(Rank, Tag)> {
    let from = if from >= 0 { Rank(from) } else { (from == A::ANY_SOURCE).then_some(Rank::ANY)? };
    Some((from, if tag >= 0 { Tag(tag) } else { (tag == A::ANY_TAG).then_some(Tag::ANY)? }))
}

#[inline(always)]
pub unsafe fn recv<A: Abi>(
    at: *mut u8,
    count: impl Into<i64>,
    ty: A::Handle,
    from: i32,
    tag: i32,
    comm: A::Handle,
    status: *mut i32,
) -> Option<Result<()>> {
    let (into, (from, tag)) = (run::<A>(at, count.into(), ty)?, selector::<A>(from, tag)?);
    let status = crate::kind::status::plain::<A>(status)?;
    Some(status.report(communicator::<A>(comm)?.recv_now(|| Buffer::bytes(into.cast(), into.len()), from, tag)?))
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
    let (from, tag) = selector::<A>(from, tag)?;
    let into = || Buffer::bytes(into.cast(), into.len());
    *request = Bits::from_bits(Handle::plain(communicator::<A>(comm)?.post_recv(into, from, tag)?).raw());
    Some(Ok(()))
}

#[inline(always)]
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
pub unsafe fn sendrecv<A: Abi>(
    send_at: *mut u8,
    send_count: impl Into<i64>,
    send_ty: A::Handle,
    to: i32,
    send_tag: i32,
    at: *mut u8,
    count: impl Into<i64>,
    ty: A::Handle,
    from: i32,
    tag: i32,
    comm: A::Handle,
    status: *mut i32,
) -> Option<Result<()>> {
    let runs = [run::<A>(send_at, send_count.into(), send_ty)?, run::<A>(at, count.into(), ty)?];
    let ([data, into], (from, tag)) = (runs.map(|run| Buffer::bytes(run.cast(), run.len())), selector::<A>(from, tag)?);
    let (comm, status) = (communicator::<A>(comm)?, crate::kind::status::plain::<A>(status)?);
    let received = comm.exchange_runs("MPI_Sendrecv", (&data, Rank(to), Tag(send_tag)), (&into, from, tag))?;
    Some(received.and_then(|received| status.report(received)))
}

/// It may make progress, and still leave the call to the general way.
#[inline(always)]
pub unsafe fn iprobe<A: Abi>(
    from: i32,
    tag: i32,
    comm: A::Handle,
    flag: *mut i32,
    status: *mut i32,
) -> Option<Result<()>> {
    let ((from, tag), flag, _) = (selector::<A>(from, tag)?, flag.as_mut()?, crate::kind::status::plain::<A>(status)?);
    communicator::<A>(comm)?.probes_in_vain(from, tag).then(|| *flag = 0).map(Ok)
}

/// The same for a test that finds nothing, which programs make between small pieces of work.
#[inline(always)]
pub unsafe fn testany<A: Abi>(
    count: i32,
    requests: *mut A::Handle,
    index: *mut i32,
    flag: *mut i32,
    status: *mut i32,
) -> Option<Result<()>> {
    let (index, flag, _) = (index.as_mut()?, flag.as_mut()?, crate::kind::status::plain::<A>(status)?);
    let requests = std::ptr::slice_from_raw_parts(requests, usize::try_from(count).ok()?).as_ref()?;
    let handles = requests.iter().map_while(|&raw| crate::kind::objects::request::load::<A>(raw).ok());
    completion::is_in_vain(handles).then(|| (*index, *flag) = (A::UNDEFINED, 0)).map(Ok)
}

/// The origin's bytes and the target's, if both are one run of the same length and the target is mapped here.
#[inline(always)]
fn mapped_runs(origin: &Data, target: Target, win: WinRef) -> Option<(*mut u8, *mut u8, usize)> {
    let (run, (rank, displacement, count, ty)) = (origin.run()?, target);
    let len = ty.plain_size()?.checked_mul(count).filter(|&len| len == run.len())?;
    Some((run.cast(), win.mapped_run(rank, displacement, len)?, len))
}

#[inline(always)]
pub(super) fn put(data: &Data, target: Target, win: WinRef) -> Option<()> {
    // SAFETY: the program vouches for its bytes, and the window for the target's.
    mapped_runs(data, target, win).map(|(from, to, len)| unsafe { to.copy_from(from, len) })
}

#[inline(always)]
pub(super) fn get(into: &Data, target: Target, win: WinRef) -> Option<()> {
    // SAFETY: the program vouches for its bytes, and the window for the target's.
    mapped_runs(into, target, win).map(|(to, from, len)| unsafe { to.copy_from(from, len) })
}

#[inline(always)]
pub(super) fn fetch(
    data: Address,
    old: Address,
    (rank, displacement, _, ty): Target,
    op: Op,
    win: WinRef,
) -> Option<()> {
    let (data, old) = (plain_run(data.pointer(), 1, ty).filter(|_| ty.is_named())?, plain_run(old.pointer(), 1, ty)?);
    // SAFETY: the program vouches for one element at each address.
    unsafe { win.fetch_mapped(rank, displacement, &ty.layout, op, data.cast(), old.cast()) }
}
