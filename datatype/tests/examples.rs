//! Cases that a naive type map cannot reach: huge types, distributed arrays, and other representations.

use railmpi_datatype::{Basic, Buffer, Datatype, Distribution, Error, Order, pack_external32, unpack_external32};

fn int() -> &'static Datatype {
    Datatype::basic(Basic::Int)
}

fn runs(ty: &Datatype, offset: usize, len: usize) -> Vec<(isize, usize)> {
    let mut runs = Vec::new();
    ty.blocks(offset, len, &mut |at, len| runs.push((at, len)));
    runs
}

#[test]
fn predefined_types_have_their_sizes_and_a_buffer_is_small() {
    for (index, &basic) in Basic::ALL.iter().enumerate() {
        let ty = Datatype::basic(basic);
        assert_eq!((basic as usize, ty.size(), ty.external32_size()), (index, basic.size(), basic.external32_size()));
    }
    assert_eq!(Datatype::basic(Basic::LongDoubleInt).extent(), 32);
    assert!(size_of::<Buffer>() <= 32);
}

#[test]
fn a_copy_past_the_cache_writes_just_its_bytes_at_any_alignment() {
    let mut source: Vec<u8> = (0..500).map(|at| (at % 251 + 1) as u8).collect();
    for (start, len) in (0..64).flat_map(|start| [0, 127, 128, 191, 192, 433].map(|len| (start, len))) {
        let (mut target, mut expected) = (vec![0u8; 600], vec![0; 600]);
        expected[start..start + len].copy_from_slice(&source[3..3 + len]);
        // SAFETY: both views lie in their vectors, and end with this statement.
        unsafe {
            Buffer::bytes(target.as_mut_ptr().add(start), len)
                .stream_from(&Buffer::bytes(source.as_mut_ptr().add(3), 450))
        };
        assert_eq!(target, expected, "{len} bytes at {start}");
    }
}

#[test]
fn a_long_copy_writes_just_its_bytes_at_any_distance() {
    let before: Vec<u8> = (0..40_000).map(|at| (at % 251) as u8).collect();
    for distance in [1, 16, 31, 32, 4096 + 16, 3 * 4096, 3 * 4096 + 1, 3 * 4096 + 31] {
        let (mut bytes, mut expected, len) = (before.clone(), before.clone(), 10_001);
        expected.copy_within(..len, distance);
        let base = bytes.as_mut_ptr();
        // SAFETY: both views lie in the vector, may overlap, and end with this statement.
        unsafe { Buffer::bytes(base.add(distance), len).copy_from(&Buffer::bytes(base, len)) };
        assert!(bytes == expected, "at a distance of {distance}");
    }
}

#[test]
fn the_columns_of_a_matrix_are_packed_and_unpacked_in_any_range() {
    let (rows, columns, width) = (5usize, 19, 21);
    for element in [Basic::Int, Basic::Double, Basic::CDoubleComplex, Basic::Short].map(Datatype::basic) {
        let each = element.size();
        let column = Datatype::vector(rows as i64, 1, width as i64, element).unwrap();
        let column = Datatype::resized(&column, 0, each as _).unwrap();
        let place = |at: usize| (at / each % rows * width + at / each / rows) * each + at % each;
        let total = rows * columns * each;
        for range in [0..total, 3..total - 1, rows * each..9 * rows * each + 1] {
            let mut matrix: Vec<u8> = (0..rows * width * each).map(|at| (at % 251 + 1) as u8).collect();
            let (mut copy, mut expected) = (vec![0; matrix.len()], vec![0; matrix.len()]);
            range.clone().for_each(|at| expected[place(at)] = matrix[place(at)]);
            // SAFETY: each vector holds those columns, and outlives its view.
            let view = |bytes: &mut Vec<u8>| unsafe { Buffer::new(bytes.as_mut_ptr(), columns, &column) };
            let packed = view(&mut matrix).slice(range.start, range.len()).to_vec();
            assert_eq!(packed, Vec::from_iter(range.clone().map(|at| matrix[place(at)])));
            view(&mut copy).unpack(range.start, &packed);
            assert_eq!(copy, expected);
        }
    }
}

#[test]
fn a_huge_type_is_compact_and_seeks_at_once() {
    let (huge, mut wire) = (Datatype::vector(1 << 40, 1, 2, int()).unwrap(), Vec::new());
    assert_eq!(runs(&huge, (1 << 41) + 2, 4), [((1 << 42) + 2, 2), ((1 << 42) + 8, 2)]);
    assert_eq!(huge.elements_in(1 << 41), Some(1 << 39));
    huge.encode(&mut wire);
    assert!(wire.len() < 20);
}

#[test]
fn bad_arguments_and_overflow_are_errors() {
    assert_eq!(Datatype::contiguous(-1, int()).unwrap_err(), Error::NegativeCount);
    assert_eq!(Datatype::contiguous(1 << 62, int()).unwrap_err(), Error::Overflow);
    assert_eq!(Datatype::vector(i64::MAX, i64::MAX, 0, int()).unwrap_err(), Error::Overflow);
    assert_eq!(Datatype::hvector(3, 1, i64::MIN, int()).unwrap_err(), Error::Overflow);
    assert_eq!(Datatype::resized(int(), i64::MAX, 1).unwrap_err(), Error::Overflow);
    assert!(matches!(Datatype::subarray(&[4], &[3], &[2], Order::C, int()), Err(Error::Argument(_))));
    assert!(Datatype::darray(2, 0, &[9], &[Distribution::Block(Some(4))], &[2], Order::C, int()).is_err());
}

#[test]
fn a_darray_holds_the_elements_that_are_dealt_to_its_rank() {
    use Distribution::{Block, Cyclic};
    // Each with its block length on a dimension of 7 and three processes.
    for (rows, length) in [(Block(None), 3), (Block(Some(5)), 5), (Cyclic(None), 1), (Cyclic(Some(2)), 2)] {
        for (order, rank) in
            [Order::C, Order::Fortran].into_iter().flat_map(|order| (0..6).map(move |rank| (order, rank)))
        {
            let byte = Datatype::basic(Basic::Byte);
            let ty = Datatype::darray(6, rank, &[7, 5], &[rows, Cyclic(Some(2))], &[3, 2], order, byte).unwrap();
            let owned = (0..35).filter(|at| {
                let (row, column) = if order == Order::C { (at / 5, at % 5) } else { (at % 7, at / 7) };
                row / length % 3 * 2 + column / 2 % 2 == rank as isize
            });
            let found = runs(&ty, 0, ty.size()).into_iter().flat_map(|(at, len)| at..at + len as isize);
            assert_eq!((found.collect::<Vec<_>>(), ty.lb(), ty.extent()), (owned.collect(), 0, 35));
        }
    }
}

#[test]
fn other_sizes_scale_element_strides_but_not_byte_strides() {
    let long = Datatype::basic(Basic::Long);
    let in_file = |ty: Result<Datatype, _>| ty.unwrap().with_sizes(&Basic::external32_size).unwrap();
    assert_eq!(runs(&in_file(Datatype::vector(2, 1, 3, long)), 0, 8), [(0, 4), (12, 4)]);
    assert_eq!(runs(&in_file(Datatype::hvector(2, 1, 24, long)), 0, 8), [(0, 4), (24, 4)]);
    assert_eq!(in_file(Datatype::subarray(&[10], &[2], &[1], Order::C, long)).extent(), 40);
    assert_eq!(in_file(Ok(Datatype::basic(Basic::DoubleInt).clone())).extent(), 12);

    let mut encoded = Vec::new();
    in_file(Datatype::vector(2, 1, 3, long)).encode(&mut encoded);
    let decoded = Datatype::decode(&encoded).unwrap();
    assert_eq!((runs(&decoded, 0, 8), decoded.uniform()), (vec![(0, 4), (12, 4)], Some(Basic::Byte)));
}

#[test]
fn external32_is_big_endian_with_its_own_sizes() {
    let one_and_a_half = [[0x3f, 0xff, 0x80].as_slice(), &[0; 13]].concat();
    let long_double: u128 = if cfg!(target_arch = "x86_64") { 0x3fff_c000 << 48 } else { 0x3fff_8000 << 96 };
    let cases = [
        (Basic::Long, (-2i64).to_ne_bytes().to_vec(), vec![0xff, 0xff, 0xff, 0xfe]),
        (Basic::Wchar, 0x8123u32.to_ne_bytes().to_vec(), vec![0x81, 0x23]),
        (Basic::Complex, [1f32.to_ne_bytes(), 2f32.to_ne_bytes()].concat(), vec![0x3f, 0x80, 0, 0, 0x40, 0, 0, 0]),
        (Basic::ShortInt, [&1i16.to_ne_bytes()[..], &[0; 2], &2i32.to_ne_bytes()].concat(), vec![0, 1, 0, 0, 0, 2]),
        (Basic::LongDouble, long_double.to_ne_bytes().to_vec(), one_and_a_half),
    ];
    for (basic, native, external) in cases {
        let (ty, mut memory, mut out) = (Datatype::basic(basic), native.repeat(2), vec![0; 2 * external.len()]);
        let mut back = vec![0; memory.len()];
        // SAFETY: both vectors hold two elements.
        unsafe {
            pack_external32(&Buffer::new(memory.as_mut_ptr(), 2, ty), ty, &mut out);
            unpack_external32(&Buffer::new(back.as_mut_ptr(), 2, ty), ty, &out);
        }
        assert_eq!((out, back), (external.repeat(2), memory), "{basic:?}");
    }
}

#[test]
fn no_depth_is_too_much_for_a_small_stack() {
    const LINKS: usize = 50_000;
    let body = || {
        let member = |link: usize| Datatype::basic([Basic::Int, Basic::Float][link % 2]).clone();
        let join = |ty, link| Datatype::structure(&[1, 1], &[0, 8 * link as i64], &[ty, member(link)]).unwrap();
        let chain = (1..LINKS).fold(member(0), join);
        let pair = Datatype::hvector(2, 1, 8 * LINKS as i64, &chain).unwrap();
        let ty = Datatype::structure(&[1, 1], &[0, 16 * LINKS as i64], &[pair, member(0)]).unwrap();
        drop(chain);
        let mut wire = Vec::new();
        ty.encode(&mut wire);
        for ty in [Datatype::decode(&wire).unwrap(), ty.with_sizes(&|basic| basic.size()).unwrap(), ty] {
            let (mut runs, mut kinds) = (Vec::new(), Vec::new());
            ty.blocks(40, 8 * LINKS - 36, &mut |at, len| runs.push((at as usize, len)));
            assert!(runs.into_iter().eq((10..=2 * LINKS).map(|link| (8 * link, 4))));
            ty.signature(&mut |basic, count| kinds.push((basic, count)));
            assert!(kinds.into_iter().eq((0..=2 * LINKS).map(|link| (member(link).uniform().unwrap(), 1))));
            assert_eq!((ty.elements_in(12), ty.elements_in(13), ty.bytes_of_elements(3)), (Some(3), None, 12));
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(body).unwrap().join().unwrap();
}
