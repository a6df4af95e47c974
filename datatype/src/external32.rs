//! The `external32` representation: big-endian, unpadded, with 4-byte `long`, 2-byte `wchar_t` and IEEE quad
//! `long double`. An integer that is too wide keeps its low bytes.

use crate::basic::Class;
use crate::{Basic, Buffer, Datatype, LongDouble};

/// Writes the elements of `buffer` to the start of `out`. It panics if they do not fit.
///
/// # Safety
/// `buffer` holds initialised elements of `ty`.
pub unsafe fn pack_external32(buffer: &Buffer, ty: &Datatype, mut out: &mut [u8]) {
    let packed = buffer.to_vec();
    let mut native = &packed[..];
    each_scalar(buffer, ty, |class, size, external| {
        let value = load(native.split_off(..size).expect("the buffer holds whole elements"));
        let value = if class == Class::LongReal { LongDouble::NATIVE.to_quad(value) } else { value };
        let room = out.split_off_mut(..external).expect("the output holds all elements");
        room.copy_from_slice(&value.to_be_bytes()[16 - external..]);
    });
}

/// Fills `buffer` with the elements at the start of `bytes`. It panics if there are too few.
///
/// # Safety
/// `buffer` views writable elements of `ty`.
pub unsafe fn unpack_external32(buffer: &Buffer, ty: &Datatype, mut bytes: &[u8]) {
    let mut packed = Vec::with_capacity(buffer.len());
    each_scalar(buffer, ty, |class, size, external| {
        let field = bytes.split_off(..external).expect("the input holds all elements");
        let mut wide = [if class == Class::Signed && field[0] >= 0x80 { 0xff } else { 0 }; 16];
        wide[16 - external..].copy_from_slice(field);
        let value = u128::from_be_bytes(wide);
        let value = if class == Class::LongReal { LongDouble::NATIVE.round(value) } else { value };
        packed.extend_from_slice(&value.to_ne_bytes()[low_bytes(size)]);
    });
    buffer.unpack(0, &packed);
}

/// Where the `size` least significant bytes of a `u128` lie.
fn low_bytes(size: usize) -> std::ops::Range<usize> {
    if cfg!(target_endian = "little") { 0..size } else { 16 - size..16 }
}

fn load(native: &[u8]) -> u128 {
    let mut wide = [0; 16];
    wide[low_bytes(native.len())].copy_from_slice(native);
    u128::from_ne_bytes(wide)
}

/// Visits the class, native size and external size of each number; a complex one is two.
fn each_scalar(buffer: &Buffer, ty: &Datatype, mut visit: impl FnMut(Class, usize, usize)) {
    ty.runs(buffer.len().checked_div(ty.size()).unwrap_or(0), &mut |basic: Basic, count| {
        let (class, parts) = match basic.class() {
            Class::Complex => (Class::Real, 2),
            Class::LongComplex => (Class::LongReal, 2),
            class => (class, 1),
        };
        (0..count * parts).for_each(|_| visit(class, basic.size() / parts, basic.external32_size() / parts));
    });
}
