//! The operations on a window, with and without a request.

use railmpi_datatype::Op;
use railmpi_mpi::{Access, Buffer, Operation, Rank, Result, bail, ensure};

use super::bundle::{Data, Part, Target, Typed, buffer};
use super::datatypes::TypeRef;
use super::requests::Handle;
use super::windows::WinRef;
use super::{operations, quick};
use crate::kind::pointers::Address;

/// What a call gives back for its operation.
pub trait Tracking {
    type Output;
    /// That of an operation which is complete already.
    const DONE: Self::Output;

    fn start(win: WinRef, operation: Operation, access: Access<'_>) -> Result<Self::Output>;
}

/// A request.
pub struct Tracked;
/// Nothing: a flush or the end of the epoch completes it.
pub struct Untracked;

impl Tracking for Tracked {
    type Output = Handle;
    const DONE: Handle = Handle::SENT;

    fn start(win: WinRef, operation: Operation, access: Access<'_>) -> Result<Handle> {
        let request = win.start(operation, access)?.map(|ticket| win.request(ticket));
        Ok(request.map_or(Self::DONE, |request| Handle::with(request, || Some(win.into()))))
    }
}

impl Tracking for Untracked {
    type Output = ();
    const DONE: () = ();

    #[inline(always)]
    fn start(win: WinRef, operation: Operation, access: Access<'_>) -> Result<()> {
        win.start(operation, access).map(drop)
    }
}

#[inline(always)]
fn builtin(op: operations::Operation) -> Result<Op> {
    let operations::Operation::Builtin(op) = op else { bail!(Op, "a window takes only predefined operations") };
    Ok(op)
}

fn check_same_elements(origin: &Typed, access: Access<'_>) -> Result<()> {
    let alike = origin.buffer.is_empty() || access.count == 0 || origin.ty.layout.uniform() == access.ty.uniform();
    ensure!(alike, Type, "the origin's and the target's datatypes are not made of the same predefined type");
    Ok(())
}

#[inline(always)]
fn access((rank, displacement, count, ty): Target) -> Result<Access<'static>> {
    Ok(Access { rank, displacement, count, ty: ty.committed()? })
}

#[inline(always)]
pub fn put<T: Tracking>(_: T, data: Data, target: Target, win: WinRef) -> Result<T::Output> {
    match quick::put(&data, target, win) {
        Some(()) => Ok(T::DONE),
        None => data.then(move |data| T::start(win, Operation::Put(data), access(target)?)),
    }
}

#[inline(always)]
pub fn get<T: Tracking>(_: T, into: Data, target: Target, win: WinRef) -> Result<T::Output> {
    match quick::get(&into, target, win) {
        Some(()) => Ok(T::DONE),
        None => into.then(move |into| T::start(win, Operation::Get(into), access(target)?)),
    }
}

pub fn accumulate<T: Tracking>(
    _: T,
    data: Typed,
    target: Target,
    op: operations::Operation,
    win: WinRef,
) -> Result<T::Output> {
    let access = access(target)?;
    check_same_elements(&data, access)?;
    T::start(win, Operation::Accumulate(builtin(op)?, data.buffer, None), access)
}

pub fn get_accumulate<T: Tracking>(
    _: T,
    data: Part,
    old: Typed,
    target: Target,
    op: operations::Operation,
    win: WinRef,
) -> Result<T::Output> {
    let access = access(target)?;
    check_same_elements(&old, access)?;
    let op = builtin(op)?;
    T::start(
        win,
        Operation::Accumulate(op, if op == Op::NoOp { Buffer::EMPTY } else { data.buffer()? }, Some(old.buffer)),
        access,
    )
}

#[inline(always)]
fn one_element(ty: TypeRef, rank: Rank, displacement: i64) -> Result<Access<'static>> {
    ensure!(ty.is_named(), Type, "this call takes only a predefined datatype");
    Ok(Access { rank, displacement, count: 1, ty: &ty.layout })
}

#[inline(always)]
pub fn fetch_and_op(
    data: Address,
    old: Address,
    ty: TypeRef,
    rank: Rank,
    displacement: i64,
    op: operations::Operation,
    win: WinRef,
) -> Result<()> {
    let op = builtin(op)?;
    if quick::fetch(data, old, (rank, displacement, 1, ty), op, win).is_some() {
        return Ok(());
    }
    let data = if op == Op::NoOp { Buffer::EMPTY } else { buffer(data, 1, ty)? };
    Untracked::start(
        win,
        Operation::Accumulate(op, data, Some(buffer(old, 1, ty)?)),
        one_element(ty, rank, displacement)?,
    )
}

pub fn compare_and_swap(
    new: Address,
    expected: Address,
    old: Address,
    ty: TypeRef,
    rank: Rank,
    displacement: i64,
    win: WinRef,
) -> Result<()> {
    let operation = Operation::CompareSwap {
        new: buffer(new, 1, ty)?,
        expected: buffer(expected, 1, ty)?,
        old: buffer(old, 1, ty)?,
    };
    Untracked::start(win, operation, one_element(ty, rank, displacement)?)
}
