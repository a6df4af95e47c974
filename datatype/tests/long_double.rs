//! Memory that holds x87 values, seen as packed bytes in binary128. It runs on any processor.

use proptest::collection::vec;
use proptest::prelude::*;
use railmpi_datatype::{Basic, Buffer, Datatype, LongDouble};

const ONE_X87: u128 = 0x3fff_8000 << 48;
const ONE_QUAD: u128 = 0x3fff << 112;
/// Where the last bit of an x87 lies in a binary128.
const SHIFT: u32 = 112 - 63;

fn view(memory: &mut [u8], ty: &Datatype) -> Buffer {
    // SAFETY: the elements fill the memory, which each test keeps for as long as it uses the view.
    unsafe { Buffer::new(memory.as_mut_ptr(), memory.len() / ty.extent() as usize, ty) }.in_quad(LongDouble::X87)
}

fn narrowed(quad: u128) -> u128 {
    let mut memory = [0xff; 16];
    view(&mut memory, Datatype::basic(Basic::LongDouble)).unpack(0, &quad.to_ne_bytes());
    u128::from_ne_bytes(memory)
}

#[test]
fn narrowing_rounds_to_the_nearest_and_a_tie_to_the_even() {
    let half = 1 << (SHIFT - 1);
    assert_eq!(
        [half - 1, half, half + 1, 3 * half].map(|fraction| narrowed(ONE_QUAD + fraction) - ONE_X87),
        [0, 0, 1, 2]
    );
}

#[test]
fn infinities_and_the_sign_of_zero_are_kept_and_too_much_becomes_infinite() {
    let (infinity, x87_infinity) = (0x7fff << 112, 0x7fff_8000 << 48);
    assert_eq!([infinity, infinity - 1, 1 << 127].map(narrowed), [x87_infinity, x87_infinity, 1 << 79]);
}

proptest! {
    #[test]
    fn pieces_that_end_within_values_convert_in_any_order(
        fractions in vec(0..1u128 << 63, 1..300),
        cuts in vec(0..7000usize, 0..12),
        order in Just(Vec::from_iter(0..13usize)).prop_shuffle(),
    ) {
        let members = [Basic::Char, Basic::LongDouble].map(|basic| Datatype::basic(basic).clone());
        let ty = Datatype::structure(&[1, 1], &[0, 16], &members).unwrap();
        let element = |fraction: &u128| [7, ONE_X87 + fraction].map(u128::to_ne_bytes).concat();
        let packed = |fraction: &u128| [&[7][..], &(ONE_QUAD + (fraction << SHIFT)).to_ne_bytes()].concat();
        let mut memory: Vec<u8> = fractions.iter().flat_map(element).collect();
        let expected: Vec<u8> = fractions.iter().flat_map(packed).collect();

        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut % expected.len()).chain([0, expected.len()]).collect();
        cuts.sort_unstable();
        let mut copy = vec![0; memory.len()];
        let (from, into) = (view(&mut memory, &ty), view(&mut copy, &ty));
        for piece in order.into_iter().filter(|piece| piece + 1 < cuts.len()) {
            let (start, len) = (cuts[piece], cuts[piece + 1] - cuts[piece]);
            let bytes = from.slice(start, len).to_vec();
            prop_assert_eq!(&bytes, &expected[start..][..len]);
            into.slice(start, len).unpack(0, &bytes);
        }
        prop_assert_eq!(copy, memory);
    }
}
