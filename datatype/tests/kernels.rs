//! Reduction kernels against scalar arithmetic.

use railmpi_datatype::{Basic, Op, kernel};

/// Applies a kernel to misaligned copies, and checks that the output may be either input.
fn apply(op: Op, basic: Basic, left: &[u8], right: &[u8], count: usize) -> Vec<u8> {
    let results = [0, 1, 2].map(|target| {
        let mut arrays = [left, right, left].map(|bytes| [&[0], bytes].concat());
        let pointers = arrays.each_mut().map(|array| array[1..].as_mut_ptr());
        // SAFETY: each array holds `count` elements.
        unsafe { kernel(op, basic).unwrap().apply(pointers[0], pointers[1], pointers[target], count) };
        arrays[target][1..].to_vec()
    });
    assert!(results[0] == results[1] && results[1] == results[2]);
    results[0].clone()
}

macro_rules! agrees {
    ($basic:ident as $ty:ty: $($op:ident $reference:expr),*) => {$({
        let values = |seed: i64| (0..131).map(move |i: i64| ((i * seed) % 7 * (i - 60) * 0x0101_0101) as $ty);
        let bytes = |values: &mut dyn Iterator<Item = $ty>| values.flat_map(<$ty>::to_ne_bytes).collect::<Vec<_>>();
        let reference: fn($ty, $ty) -> $ty = $reference;
        let expected = bytes(&mut values(3).zip(values(5).rev()).map(|(a, b)| reference(a, b)));
        let got = apply(Op::$op, Basic::$basic, &bytes(&mut values(3)), &bytes(&mut values(5).rev()), 131);
        assert!(got == expected, "{:?} on {:?}", Op::$op, Basic::$basic);
    })*};
}

macro_rules! integers {
    ($($basic:ident as $ty:ty),*) => {$(
        agrees!($basic as $ty: Max Ord::max, Min Ord::min, Sum <$ty>::wrapping_add, Prod <$ty>::wrapping_mul,
            Band |a, b| a & b, Bor |a, b| a | b, Bxor |a, b| a ^ b, Land |a, b| (a != 0 && b != 0).into(),
            Lor |a, b| (a != 0 || b != 0).into(), Lxor |a, b| ((a != 0) != (b != 0)).into(),
            Replace |a, _| a, NoOp |_, b| b);
    )*};
}

#[test]
fn vector_loops_agree_with_scalar_arithmetic() {
    integers!(Int8 as i8, Short as i16, Integer as i32, Long as i64, Integer16 as i128);
    integers!(Uint8 as u8, Uint16 as u16, Unsigned as u32, UnsignedLong as u64);
    agrees!(Float as f32: Max f32::max, Min f32::min, Sum |a, b| a + b, Prod |a, b| a * b);
    agrees!(Double as f64: Max f64::max, Min f64::min, Sum |a, b| a + b, Prod |a, b| a * b);
}

#[test]
fn every_float_format_does_real_and_complex_arithmetic() {
    fn long_double(value: f64) -> Vec<u8> {
        if !cfg!(target_arch = "x86_64") {
            return quad(value);
        }
        let bits = u128::from_ne_bytes(quad(value).try_into().unwrap());
        (bits >> 112 << 64 | 1 << 63 | bits << 16 >> 65).to_ne_bytes().to_vec()
    }
    fn quad(value: f64) -> Vec<u8> {
        let magnitude = (u128::from(value.abs().to_bits()) << 60) + ((16383 - 1023) << 112);
        (magnitude | u128::from(value < 0.0) << 127).to_ne_bytes().to_vec()
    }
    fn half(value: f64) -> Vec<u8> {
        let magnitude = ((value.abs().to_bits() >> 42) - ((1023 - 15) << 10)) as u16;
        (magnitude | u16::from(value < 0.0) << 15).to_ne_bytes().to_vec()
    }
    let formats = [
        (Basic::LongDouble, Basic::CLongDoubleComplex, long_double as fn(f64) -> Vec<u8>),
        (Basic::Real16, Basic::Complex32, quad),
        (Basic::Real2, Basic::Complex4, half),
        (Basic::Double, Basic::DoubleComplex, |value| value.to_ne_bytes().to_vec()),
    ];
    for (real, complex, bits) in formats {
        for (op, expected) in [(Op::Sum, -2.5), (Op::Prod, -6.0), (Op::Max, 1.5), (Op::Min, -4.0)] {
            assert_eq!(apply(op, real, &bits(1.5), &bits(-4.0), 1), bits(expected), "{op:?} on {real:?}");
        }
        let nine = |re, im| [bits(re), bits(im)].concat().repeat(9);
        assert_eq!(apply(Op::Prod, complex, &nine(1.0, 2.0), &nine(3.0, 4.0), 9), nine(-5.0, 10.0), "{complex:?}");
    }
}

#[test]
fn a_tie_goes_to_the_lower_index() {
    let pairs =
        |pairs: [(i32, i32); 3]| pairs.iter().flat_map(|p| [p.0, p.1]).flat_map(i32::to_ne_bytes).collect::<Vec<_>>();
    let (left, right) = (pairs([(1, 9), (5, 9), (5, 2)]), pairs([(2, 3), (5, 3), (5, 3)]));
    assert_eq!(apply(Op::MinLoc, Basic::TwoInt, &left, &right, 3), pairs([(1, 9), (5, 3), (5, 2)]));
    assert_eq!(apply(Op::MaxLoc, Basic::TwoInt, &left, &right, 3), pairs([(2, 3), (5, 3), (5, 2)]));
}

#[test]
fn only_the_combinations_that_mpi_allows_have_a_kernel() {
    let forbidden = [
        (Op::Sum, Basic::Byte),
        (Op::Band, Basic::Double),
        (Op::Max, Basic::Complex),
        (Op::Sum, Basic::Logical),
        (Op::MinLoc, Basic::Int),
        (Op::Sum, Basic::TwoInt),
        (Op::Sum, Basic::Wchar),
    ];
    assert!(forbidden.iter().all(|&(op, basic)| kernel(op, basic).is_none()));
    assert!(Basic::ALL.iter().all(|&basic| kernel(Op::Replace, basic).is_some() && kernel(Op::NoOp, basic).is_some()));
}
