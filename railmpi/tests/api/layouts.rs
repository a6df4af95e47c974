use railmpi::{ErrorKind, File, Layout, test};

use crate::padded;

#[test]
fn a_layout_names_its_elements_in_order() {
    test(1, |_| {
        let data: Vec<_> = (0..12).map(padded).collect();
        for (layout, expected) in [
            (Layout::strided(1..3, 4, 3)?, &[1, 2, 5, 6, 9, 10][..]),
            (Layout::blocks([11..12, 0..2, 5..5, 1..2])?, &[11, 0, 1, 1]),
            (Layout::subarray(&[2, 2, 3], &[1..2, 0..2, 1..3])?, &[7, 8, 10, 11]),
            (Layout::strided(99..99, 1, 4)?, &[]),
        ] {
            let (packed, mut back) = (layout.pack(&data)?, [padded(77); 12]);
            assert_eq!(packed, Vec::from_iter(expected.iter().copied().map(padded)));
            layout.unpack(&packed, &mut back)?;
            assert_eq!(back, std::array::from_fn(|at| padded(if expected.contains(&at) { at } else { 77 })));
        }
        Ok(())
    });
}

#[test]
fn a_layout_that_leaves_its_slice_is_refused() {
    test(1, |world| {
        let (layout, mut short) = (Layout::strided(1..2, 3, 2)?, [padded(0); 4]);
        for refusal in [
            world.send_part(&short, &layout, 0, 0).unwrap_err(),
            world.recv_part(&mut short, &layout, 0, 0).unwrap_err(),
            layout.unpack(&[padded(1); 2], &mut short).unwrap_err(),
            layout.unpack(&short, &mut [padded(1); 5]).unwrap_err(),
            Layout::<u64>::strided(0..1, usize::MAX / 4, 3).unwrap_err(),
            Layout::<u8>::blocks([0..1, usize::MAX - 1..usize::MAX]).unwrap_err(),
            Layout::<u8>::subarray(&[2, 2], &[0..1, 1..3]).unwrap_err(),
        ] {
            assert_eq!(refusal.kind(), ErrorKind::InvalidArgument, "{refusal}");
        }
        Ok(())
    });
}

#[test]
fn columns_travel_short_and_long() {
    for rows in [2, 50_000] {
        test(2, move |world| {
            let (me, other) = (world.rank(), 1 - world.rank());
            let [a, b, c, d] = [0, 1, 2, 3].map(|column| Layout::strided(column..column + 1, 4, rows).unwrap());
            let mut matrix: Vec<_> = (0..4 * rows).map(|at| 2 * at + me).collect();
            let before = matrix.clone();
            assert_eq!(world.exchange_part(&mut matrix, &a, other, &b, other, 0)?.count::<usize>(), rows);
            world.scope(|scope| {
                scope.recv_part(&mut matrix, &c, other, 1)?;
                scope.send_part(&before, &d, other, 1)
            })?;
            world.broadcast_part(&mut matrix, &d, 1)?;
            let row = |at: usize| [2 * at + me, 2 * at + other, 2 * at + 6 + other, 2 * at + 7];
            assert!(matrix.iter().copied().eq((0..4 * rows).step_by(4).flat_map(row)));
            if me == 0 {
                return world.send_part(&before, &a, 1, 2);
            }
            world.recv_part(&mut matrix, &d, 0, 2)?;
            assert!(d.pack(&matrix)?.into_iter().eq((0..rows).map(|row| 8 * row)));
            Ok(())
        });
    }
}

#[test]
fn views_interleave_the_ranks_in_a_file() {
    let path = std::env::temp_dir().join(format!("railmpi-view-{}", std::process::id()));
    let removed = path.clone();
    test(3, move |world| {
        let (me, mut file, mut read) = (world.rank(), File::create(world, &path)?, [padded(0); 9]);
        file.set_view(5, &Layout::<crate::Padded<f64>>::strided(me..me + 1, 3, 1)?)?;
        file.write_at_all(&[me, me + 3, me + 6].map(padded), 0)?;
        file.sync()?;
        assert_eq!((file.read_at(&mut read, 17)?, read[0]), (2, padded(me + 3)));
        file.close()?;
        let file = File::open(world, &path)?;
        assert_eq!((file.size()?, file.read_at(&mut read, 5)?), (5 + 17 * 9, 9));
        assert_eq!(read, std::array::from_fn(padded));
        file.close()
    });
    std::fs::remove_file(removed).unwrap();
}
