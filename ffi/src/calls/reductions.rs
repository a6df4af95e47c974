//! The collectives that combine data, and the operations that they apply.

use std::sync::Arc;

use railmpi_datatype::{Basic, Datatype, Op};
use railmpi_mpi::{Class, Collective, Error, Operands, Reduction, Result, Root, bail};

use super::bundle::checked;
use super::collectives::{check_apart, check_in_place, roles};
use super::{CommRef, TypeRef};
use crate::abi::{Abi, Bits, Width};
use crate::handle::{Object, tabled};
use crate::kind::{Address, Array, Word};

/// Takes the two operands, a count, and the datatype's handle.
type Caller = Box<dyn Fn(*const u8, *mut u8, usize, u32) + Send + Sync>;

/// An operation that the program has written.
pub struct UserOp {
    call: Caller,
    /// The most elements of one call.
    most: usize,
    commutative: bool,
}
tabled!(UserOp, 8);

#[derive(Clone, Copy)]
pub enum Operation {
    Builtin(Op),
    User(&'static Object<UserOp>),
}

#[cold]
fn unsuitable(op: Op, ty: TypeRef) -> Error {
    let name = ty.layout.uniform().map_or("a datatype of mixed elements", Basic::name);
    Error::new(
        Class::Op,
        format_args!("MPI_{} does not apply to {name} in this call", format!("{op:?}").to_uppercase()),
    )
}

impl Operation {
    #[inline(always)]
    fn on(self, ty: TypeRef) -> Result<Reduction> {
        match self {
            Self::Builtin(op @ (Op::Replace | Op::NoOp)) => Err(unsuitable(op, ty)),
            Self::Builtin(op) => Reduction::builtin(op, &ty.layout).ok_or_else(|| unsuitable(op, ty)),
            Self::User(user) => Ok(user_reduction(user.hold(), ty)),
        }
    }
}

fn user_reduction(user: Arc<Object<UserOp>>, ty: TypeRef) -> Reduction {
    let (commutative, held) = (user.commutative, ty.hold());
    let apply = move |input: *const u8, inout: *mut u8, count: usize| {
        for first in (0..count).step_by(user.most) {
            let offset = first as isize * held.layout.extent();
            (user.call)(
                input.wrapping_offset(offset),
                inout.wrapping_offset(offset),
                user.most.min(count - first),
                held.handle(),
            );
        }
    };
    Reduction::user(Arc::new(apply), commutative, &ty.layout)
}

/// `count` elements to combine, of which this rank keeps `kept`.
fn operands(send: Address, recv: Address, count: usize, kept: usize, ty: TypeRef, comm: CommRef) -> Result<Operands> {
    check_in_place(send, comm)?;
    check_apart(send, recv, kept != 0 && !comm.is_inter())?;
    let send = (send != Address::IN_PLACE).then(|| checked(send, count, ty)).transpose()?;
    let recv = checked(recv, if send.is_some() { kept } else { count }, ty)?;
    // SAFETY: the program vouches for both buffers until the operation is complete.
    Ok(unsafe { Operands::new(send.map(<*mut u8>::cast_const), recv, count) })
}

pub fn reduce(
    send: Address,
    recv: Address,
    count: Result<usize>,
    ty: Result<TypeRef>,
    op: Result<Operation>,
    root: Root,
    comm: CommRef,
) -> Result<Collective> {
    let (is_root, has_block) = roles(root, comm)?;
    let nowhere = std::ptr::null_mut();
    if !is_root && !has_block {
        let unused = Reduction::builtin(Op::Sum, Datatype::basic(Basic::Int)).expect("ints can be added");
        // SAFETY: there are no elements.
        return Ok(Collective::Reduce(unsafe { Operands::new(None, nowhere, 0) }, unused, root));
    }
    let (count, ty) = (count?, ty?);
    let operands = match (is_root, has_block) {
        (true, true) => operands(send, recv, count, count, ty, comm)?,
        // SAFETY: the program vouches for the buffer that is significant, and the other is not looked at.
        (true, false) => unsafe { Operands::new(None, checked(recv, count, ty)?, count) },
        // SAFETY: as above.
        (false, _) => unsafe { Operands::new(Some(checked(send, count, ty)?), nowhere, count) },
    };
    Ok(Collective::Reduce(operands, op?.on(ty)?, root))
}

#[inline]
pub fn allreduce(
    send: Address,
    recv: Address,
    count: usize,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    Ok(Collective::Allreduce(operands(send, recv, count, count, ty, comm)?, op.on(ty)?))
}

pub fn scan(
    send: Address,
    recv: Address,
    count: usize,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    Ok(Collective::Scan(operands(send, recv, count, count, ty, comm)?, op.on(ty)?))
}

pub fn exscan(
    send: Address,
    recv: Address,
    count: usize,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    check_apart(send, recv, count != 0)?;
    Ok(Collective::Exscan(operands(send, recv, count, if comm.rank() == 0 { 0 } else { count }, ty, comm)?, op.on(ty)?))
}

pub fn reduce_scatter(
    send: Address,
    recv: Address,
    counts: Array<'_, usize>,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    let counts = counts(comm.size())?;
    let total = counts.iter().fold(0usize, |total, count| total.saturating_add(*count));
    Ok(Collective::ReduceScatter(operands(send, recv, total, counts[comm.rank()], ty, comm)?, counts, op.on(ty)?))
}

pub fn reduce_scatter_block(
    send: Address,
    recv: Address,
    count: usize,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    reduce_scatter(send, recv, &|ranks| Ok(vec![count; ranks]), ty, op, comm)
}

pub fn reduce_local(input: Address, inout: Address, count: usize, ty: TypeRef, op: Operation) -> Result<()> {
    check_apart(input, inout, count != 0)?;
    // SAFETY: the program vouches for both buffers.
    unsafe { op.on(ty)?.apply(checked(input, count, ty)?, checked(inout, count, ty)?, count) };
    Ok(())
}

fn caller<A: Abi, Count: TryFrom<usize> + Default + 'static>(function: Word) -> Result<Caller> {
    type Function<Count, Handle> = unsafe extern "C" fn(*const u8, *mut u8, *mut Count, *mut Handle);
    // SAFETY: this is the type that the standard gives.
    let Some(function) = (unsafe { function.function::<Function<Count, A::Handle>>() }) else {
        bail!(Arg, "the function is a null pointer")
    };
    // SAFETY: the program vouches for its function.
    Ok(Box::new(move |input, inout, count, ty| unsafe {
        function(input, inout, &mut count.try_into().unwrap_or_default(), &mut Bits::from_bits(ty))
    }))
}

pub fn create_op<A: Abi>(width: Width, function: Word, commutative: bool) -> Result<Arc<Object<UserOp>>> {
    let (call, most) = match width {
        Width::Small => (caller::<A, i32>(function)?, i32::MAX as usize),
        Width::Large => (caller::<A, i64>(function)?, i64::MAX as usize),
    };
    Ok(Object::new(UserOp { call, most, commutative }))
}

pub fn free_op(op: Operation) -> Result<()> {
    let Operation::User(user) = op else { bail!(Op, "a predefined operation cannot be freed") };
    super::retract(user, Class::Op).map(drop)
}

pub fn is_commutative(op: Operation) -> Result<bool> {
    Ok(match op {
        Operation::Builtin(op) => !matches!(op, Op::Replace | Op::NoOp),
        Operation::User(user) => user.commutative,
    })
}
