//! C's `long double` on x86-64: 80 bits in 16 bytes. Results have zero padding, so that equal values are equal bytes.

use std::arch::asm;

use super::number::{Ordered, Ring};
use crate::long_double::x87 as soft;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct LongDouble(u128);

macro_rules! x87 {
    ($instruction:literal, $left:expr, $right:expr) => {{
        let mut out = 0u128;
        // SAFETY: it reads ten bytes of each operand, writes ten of `out`, and leaves the x87 stack empty.
        unsafe {
            asm!(
                "fld tbyte ptr [{left}]",
                "fld tbyte ptr [{right}]",
                $instruction,
                "fstp tbyte ptr [{out}]",
                left = in(reg) &raw const $left,
                right = in(reg) &raw const $right,
                out = in(reg) &raw mut out,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        LongDouble(out)
    }};
}

impl Ring for LongDouble {
    fn add(self, other: Self) -> Self {
        x87!("faddp st(1), st", self.0, other.0)
    }

    fn mul(self, other: Self) -> Self {
        x87!("fmulp st(1), st", self.0, other.0)
    }
}

impl Ordered for LongDouble {
    fn sub(self, other: Self) -> Self {
        x87!("fsubp st(1), st", self.0, other.0)
    }

    fn less(self, other: Self) -> bool {
        soft(self.0) < soft(other.0)
    }
}
