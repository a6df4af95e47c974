//! Arithmetic on each representation of a number. Integers wrap; floats that the CPU lacks are done in software.

use rustc_apfloat::Float;
use rustc_apfloat::ieee;

pub(super) trait Ring: Copy {
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
}

pub(super) trait Ordered: Ring {
    fn sub(self, other: Self) -> Self;
    fn less(self, other: Self) -> bool;
}

macro_rules! number {
    ($($ty:ty),* => |$a:ident, $b:ident| $add:expr, $sub:expr, $mul:expr, $less:expr) => {$(
        impl Ring for $ty {
            #[inline(always)]
            fn add(self, $b: Self) -> Self { let $a = self; $add }
            #[inline(always)]
            fn mul(self, $b: Self) -> Self { let $a = self; $mul }
        }

        impl Ordered for $ty {
            #[inline(always)]
            fn sub(self, $b: Self) -> Self { let $a = self; $sub }
            #[inline(always)]
            fn less(self, $b: Self) -> bool { let $a = self; $less }
        }
    )*};
}

number!(i8, i16, i32, i64, i128, u8, u16, u32, u64 =>
    |a, b| a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a < b);
number!(f32, f64 => |a, b| a + b, a - b, a * b, a < b);
number!(Half, Quad => |a, b|
    Self((a.soft() + b.soft()).value.to_bits() as _),
    Self((a.soft() - b.soft()).value.to_bits() as _),
    Self((a.soft() * b.soft()).value.to_bits() as _),
    a.soft() < b.soft());

/// IEEE binary16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Half(u16);

impl Half {
    fn soft(self) -> ieee::Half {
        ieee::Half::from_bits(self.0.into())
    }
}

/// IEEE binary128.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Quad(u128);

impl Quad {
    fn soft(self) -> ieee::Quad {
        ieee::Quad::from_bits(self.0)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T>(T, T);

impl<T: Ordered> Ring for Complex<T> {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0.add(other.0), self.1.add(other.1))
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0.mul(other.0).sub(self.1.mul(other.1)), self.0.mul(other.1).add(self.1.mul(other.0)))
    }
}
