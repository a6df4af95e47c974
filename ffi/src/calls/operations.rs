//! The operations of reductions: the predefined ones, and those that the program writes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use railmpi_datatype::{Basic, Op};
use railmpi_mpi::{Class, Error, Reduction, Result, bail};

use super::bundle;
use super::collectives::check_apart;
use super::datatypes::TypeRef;
use crate::abi::{Abi, Bits, Width};
use crate::handle::{Object, tabled};
use crate::kind::pointers::{Address, State, Word};

/// Takes the two operands, a count, the datatype's handle, and the operation's fifth argument.
type Caller = Box<dyn Fn(*const u8, *mut u8, usize, u32, usize) + Send + Sync>;

/// An operation that the program has written.
pub struct UserOp {
    call: Caller,
    /// The most elements of one call.
    most: usize,
    commutative: bool,
    fifth: AtomicUsize,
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
    pub(super) fn on(self, ty: TypeRef) -> Result<Reduction> {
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
                user.fifth.load(Relaxed),
            );
        }
    };
    Reduction::user(Arc::new(apply), commutative, &ty.layout)
}

pub fn reduce_local(input: Address, inout: Address, count: usize, ty: TypeRef, op: Operation) -> Result<()> {
    check_apart(input, inout, count != 0)?;
    bundle::apply(&op.on(ty)?, input, inout, count, ty)
}

fn required<F: Copy>(function: Word) -> Result<F> {
    function.function().ok_or_else(|| Error::new(Class::Arg, "the function is a null pointer"))
}

fn caller<Count: TryFrom<usize> + Default + 'static, H: 'static>(
    function: Word,
    handle: fn(u32) -> H,
) -> Result<Caller> {
    // A function of four arguments does not notice the fifth.
    let function: extern "C" fn(*const u8, *mut u8, *mut Count, *mut H, usize) = required(function)?;
    Ok(Box::new(move |input, inout, count, ty, fifth| {
        function(input, inout, &mut count.try_into().unwrap_or_default(), &mut handle(ty), fifth)
    }))
}

/// An operation whose function gets datatypes as `handle` makes them.
pub(super) fn create_with<H: 'static>(
    width: Width,
    function: Word,
    commutative: bool,
    handle: fn(u32) -> H,
) -> Result<Arc<Object<UserOp>>> {
    let (call, most) = match width {
        Width::Small => (caller::<i32, H>(function, handle)?, i32::MAX as usize),
        Width::Large => (caller::<i64, H>(function, handle)?, i64::MAX as usize),
    };
    Ok(Object::new(UserOp { call, most, commutative, fifth: AtomicUsize::new(0) }))
}

pub fn create_op<A: Abi>(width: Width, function: Word, commutative: bool) -> Result<Arc<Object<UserOp>>> {
    create_with(width, function, commutative, A::Handle::from_bits)
}

pub fn create_stateful<A: Abi>(
    function: Word,
    destructor: Word,
    commutative: bool,
    state: Word,
) -> Result<Arc<Object<UserOp>>> {
    let function: extern "C" fn(*const u8, *mut u8, i64, A::Handle, usize) = required(function)?;
    let state = State::new(state, destructor);
    let call: Caller = Box::new(move |input, inout, count, ty, _| {
        function(input, inout, count as i64, Bits::from_bits(ty), state.get())
    });
    Ok(Object::new(UserOp { call, most: i64::MAX as usize, commutative, fifth: AtomicUsize::new(0) }))
}

/// Open MPI's C++ bindings give all operations one function, which gets the program's as a fifth argument.
pub fn set_fifth_argument(op: u32, function: usize) {
    Object::<UserOp>::find(op).into_iter().for_each(|user| user.fifth.store(function, Relaxed));
}

pub fn free_op(op: Operation) -> Result<()> {
    let Operation::User(user) = op else { bail!(Op, "a predefined operation cannot be freed") };
    user.take_back(Class::Op).map(drop)
}

pub fn is_commutative(op: Operation) -> Result<bool> {
    Ok(match op {
        Operation::Builtin(op) => !matches!(op, Op::Replace | Op::NoOp),
        Operation::User(user) => user.commutative,
    })
}
