//! The predefined reduction operations, and which types each allows.

mod loops;
mod number;
#[cfg(target_arch = "x86_64")]
mod x87;

use std::ops::{BitAnd, BitOr, BitXor};
use std::sync::OnceLock;

use loops::{Combine, Located, choose, elementwise, pairwise};
#[cfg(not(target_arch = "x86_64"))]
use number::Quad as LongDouble;
use number::{Complex, Half, Ordered, Quad, Ring};
#[cfg(target_arch = "x86_64")]
use x87::LongDouble;

use crate::Basic;
use crate::basic::Class;

/// A predefined operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Op {
    Max,
    Min,
    Sum,
    Prod,
    Land,
    Band,
    Lor,
    Bor,
    Lxor,
    Bxor,
    MinLoc,
    MaxLoc,
    /// Gives the left operand: as in MPI's `inout = in op inout`, the incoming value is on the left.
    Replace,
    /// Gives the right operand.
    NoOp,
}

impl Op {
    /// Every variant, in the order of their discriminants.
    pub const ALL: &[Op] = {
        use Op::*;
        &[Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor, MinLoc, MaxLoc, Replace, NoOp]
    };
}

/// One operation on one predefined type.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(unsafe fn(*const u8, *const u8, *mut u8, usize));

impl Kernel {
    /// Sets `out[i] = left[i] op right[i]`, on elements as they lie in a C array, at any alignment.
    ///
    /// # Safety
    /// Each pointer is valid for `count` elements. `out` either equals an input or does not overlap it.
    #[inline]
    pub unsafe fn apply(self, left: *const u8, right: *const u8, out: *mut u8, count: usize) {
        // SAFETY: that is the contract of every loop, and one is only chosen for a CPU that can run it.
        unsafe { (self.0)(left, right, out, count) }
    }
}

trait Integer: Ordered + Eq + Default + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> {
    fn truth(value: bool) -> Self;

    #[inline(always)]
    fn is_true(self) -> bool {
        self != Self::default()
    }
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        impl Integer for $ty {
            #[inline(always)]
            fn truth(value: bool) -> Self { value.into() }
        }
    )*};
}
integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

macro_rules! operations {
    ($($name:ident<$($param:ident: $bound:path),*> on $ty:ty = |$a:ident, $b:ident| $body:expr;)*) => {$(
        struct $name;

        impl<$($param: $bound),*> Combine<$ty> for $name {
            #[inline(always)]
            fn combine($a: $ty, $b: $ty) -> $ty { $body }
        }
    )*};
}

operations! {
    Max<T: Ordered> on T = |a, b| if b.less(a) { a } else { b };
    Min<T: Ordered> on T = |a, b| if a.less(b) { a } else { b };
    Sum<T: Ring> on T = |a, b| a.add(b);
    Prod<T: Ring> on T = |a, b| a.mul(b);
    Land<T: Integer> on T = |a, b| T::truth(a.is_true() & b.is_true());
    Lor<T: Integer> on T = |a, b| T::truth(a.is_true() | b.is_true());
    Lxor<T: Integer> on T = |a, b| T::truth(a.is_true() ^ b.is_true());
    Band<T: Integer> on T = |a, b| a & b;
    Bor<T: Integer> on T = |a, b| a | b;
    Bxor<T: Integer> on T = |a, b| a ^ b;
    MinLoc<V: Ordered, I: Ordered> on Located<V, I> = |a, b| better(a, b, a.value.less(b.value), b.value.less(a.value));
    MaxLoc<V: Ordered, I: Ordered> on Located<V, I> = |a, b| better(a, b, b.value.less(a.value), a.value.less(b.value));
    Left<T: Copy> on T = |a, _b| a;
    Right<T: Copy> on T = |_a, b| b;
}

/// A tie goes to the lower index.
#[inline(always)]
fn better<V, I: Ordered>(a: Located<V, I>, b: Located<V, I>, a_wins: bool, b_wins: bool) -> Located<V, I> {
    if a_wins || (!b_wins && a.index.less(b.index)) { a } else { b }
}

/// The kernel of `op` on `basic`, or `None` where MPI forbids the combination. Beyond the standard, characters count
/// as integers, and all integers allow the logical operations.
#[inline]
pub fn kernel(op: Op, basic: Basic) -> Option<Kernel> {
    static KNOWN: [[OnceLock<Option<Kernel>>; Op::ALL.len()]; Basic::ALL.len()] =
        [const { [const { OnceLock::new() }; _] }; _];
    *KNOWN[basic as usize][op as usize].get_or_init(|| find(op, basic))
}

/// The same where processors of both kinds combine the elements: `long double` is binary128 and `char` is unsigned, as
/// both are on aarch64.
pub fn common_kernel(op: Op, basic: Basic) -> Option<Kernel> {
    match (basic, basic.class()) {
        (_, Class::LongReal) => kernel(op, Basic::Real16),
        (_, Class::LongComplex) => kernel(op, Basic::Complex32),
        (Basic::LongDoubleInt, _) => pairs::<Quad, i32>(op),
        (Basic::Char | Basic::Character, _) => kernel(op, Basic::UnsignedChar),
        _ => kernel(op, basic),
    }
}

fn find(op: Op, basic: Basic) -> Option<Kernel> {
    match (basic.class(), basic.size()) {
        (Class::Pair(..), _) => located(op, basic),
        (_, size) if op == Op::Replace => chosen::<false>(size),
        (_, size) if op == Op::NoOp => chosen::<true>(size),
        (Class::Signed, 1) => integer::<i8, 64>(op),
        (Class::Signed, 2) => integer::<i16, 32>(op),
        (Class::Signed, 4) => integer::<i32, 16>(op),
        (Class::Signed, 8) => integer::<i64, 8>(op),
        (Class::Signed, 16) => integer::<i128, 1>(op),
        (Class::Unsigned, 1) => integer::<u8, 64>(op),
        (Class::Unsigned, 2) => integer::<u16, 32>(op),
        (Class::Unsigned, 4) => integer::<u32, 16>(op),
        (Class::Unsigned, 8) => integer::<u64, 8>(op),
        (Class::Real, 2) => ordered::<Half, 1>(op),
        (Class::Real, 4) => ordered::<f32, 16>(op),
        (Class::Real, 8) => ordered::<f64, 8>(op),
        (Class::Real, 16) => ordered::<Quad, 1>(op),
        (Class::LongReal, _) => ordered::<LongDouble, 1>(op),
        (Class::Complex, 4) => ring::<Complex<Half>, 1>(op),
        (Class::Complex, 8) => ring::<Complex<f32>, 8>(op),
        (Class::Complex, 16) => ring::<Complex<f64>, 4>(op),
        (Class::Complex, 32) => ring::<Complex<Quad>, 1>(op),
        (Class::LongComplex, _) => ring::<Complex<LongDouble>, 1>(op),
        (Class::Logical, 1) => logical::<i8, 64>(op),
        (Class::Logical, 2) => logical::<i16, 32>(op),
        (Class::Logical, 4) => logical::<i32, 16>(op),
        (Class::Logical, 8) => logical::<i64, 8>(op),
        (Class::Logical, 16) => logical::<i128, 1>(op),
        (Class::Bits, _) => bitwise::<u8, 64>(op),
        _ => None,
    }
}

fn ring<T: Ring, const LANES: usize>(op: Op) -> Option<Kernel> {
    match op {
        Op::Sum => Some(elementwise::<T, Sum, LANES>()),
        Op::Prod => Some(elementwise::<T, Prod, LANES>()),
        _ => None,
    }
}

fn ordered<T: Ordered, const LANES: usize>(op: Op) -> Option<Kernel> {
    match op {
        Op::Max => Some(elementwise::<T, Max, LANES>()),
        Op::Min => Some(elementwise::<T, Min, LANES>()),
        _ => ring::<T, LANES>(op),
    }
}

fn logical<T: Integer, const LANES: usize>(op: Op) -> Option<Kernel> {
    match op {
        Op::Land => Some(elementwise::<T, Land, LANES>()),
        Op::Lor => Some(elementwise::<T, Lor, LANES>()),
        Op::Lxor => Some(elementwise::<T, Lxor, LANES>()),
        _ => None,
    }
}

fn bitwise<T: Integer, const LANES: usize>(op: Op) -> Option<Kernel> {
    match op {
        Op::Band => Some(elementwise::<T, Band, LANES>()),
        Op::Bor => Some(elementwise::<T, Bor, LANES>()),
        Op::Bxor => Some(elementwise::<T, Bxor, LANES>()),
        _ => None,
    }
}

fn integer<T: Integer, const LANES: usize>(op: Op) -> Option<Kernel> {
    ordered::<T, LANES>(op).or_else(|| logical::<T, LANES>(op)).or_else(|| bitwise::<T, LANES>(op))
}

fn chosen<const RIGHT: bool>(size: usize) -> Option<Kernel> {
    Some(Kernel(match size {
        0 => choose::<0, RIGHT>,
        1 => choose::<1, RIGHT>,
        2 => choose::<2, RIGHT>,
        4 => choose::<4, RIGHT>,
        8 => choose::<8, RIGHT>,
        16 => choose::<16, RIGHT>,
        32 => choose::<32, RIGHT>,
        _ => return None,
    }))
}

fn pairs<V: Ordered, I: Ordered>(op: Op) -> Option<Kernel> {
    Some(Kernel(match op {
        Op::MinLoc => pairwise::<V, I, MinLoc>,
        Op::MaxLoc => pairwise::<V, I, MaxLoc>,
        Op::Replace => pairwise::<V, I, Left>,
        Op::NoOp => pairwise::<V, I, Right>,
        _ => return None,
    }))
}

fn located(op: Op, basic: Basic) -> Option<Kernel> {
    match basic {
        Basic::FloatInt => pairs::<f32, i32>(op),
        Basic::DoubleInt => pairs::<f64, i32>(op),
        Basic::LongInt => pairs::<i64, i32>(op),
        Basic::TwoInt | Basic::TwoInteger => pairs::<i32, i32>(op),
        Basic::ShortInt => pairs::<i16, i32>(op),
        Basic::LongDoubleInt => pairs::<LongDouble, i32>(op),
        Basic::TwoReal => pairs::<f32, f32>(op),
        Basic::TwoDoublePrecision => pairs::<f64, f64>(op),
        _ => None,
    }
}
