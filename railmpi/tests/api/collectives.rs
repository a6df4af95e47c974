use railmpi::{Axis, ErrorKind, Op, test};

use crate::{Padded, padded};

#[test]
fn blocks_go_to_their_ranks() {
    test(3, |world| {
        let (me, mut all, mut one) = (world.rank(), [padded(9); 3], [padded(9)]);
        world.gather(&[padded(me)], &mut all, 1)?;
        world.broadcast(&mut all, 1)?;
        world.scatter(&all, &mut one, 2)?;
        assert_eq!((all, one), ([0, 1, 2].map(padded), [padded(me)]));
        assert_eq!(world.start_all_gather(vec![me])?.wait()?, [0, 1, 2]);
        assert_eq!(world.start_all_to_all(vec![me, me + 3, me + 6])?.wait()?, [3 * me, 3 * me + 1, 3 * me + 2]);
        assert_eq!(world.all_gather(&[1], &mut [0; 2]).unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(())
    });
}

#[test]
fn blocks_may_differ_in_length() {
    test(3, |world| {
        let (me, all) = (world.rank(), vec![vec![], vec![1], vec![2, 2]]);
        assert_eq!(world.all_gather_vecs(&all[me])?, all);
        assert_eq!(world.scatter_vecs(&world.gather_vecs(&all[me], 2)?, 2)?, all[me]);
        assert_eq!(world.all_to_all_vecs(&all)?, vec![all[me].clone(); 3]);
        Ok(())
    });
}

#[test]
fn predefined_operators_reduce_and_scan() {
    test(3, |world| {
        let me = world.rank();
        let (mut reduced, mut below, mut block) = ([me + 1], [me + 1], [0]);
        world.reduce(&mut reduced, Op::PRODUCT, 1)?;
        world.exclusive_scan(&mut below, Op::SUM)?;
        world.reduce_scatter(&[me, 2 * me, 3 * me], &mut block, Op::MAX)?;
        assert_eq!((reduced, below, block), ([[1, 6, 3][me]], [[1, 1, 3][me]], [2 * me + 2]));
        assert_eq!(world.start_scan(vec![1u8 << me], Op::OR)?.wait()?, [[1, 3, 7][me]]);
        Ok(())
    });
}

#[test]
fn a_closure_sees_its_operands_in_rank_order() {
    let ends = Op::new(|low: Padded<f64>, high| Padded { small: low.small, large: high.large });
    test(4, move |world| {
        let reduced = world.start_all_reduce(vec![padded(world.rank() + 1); 3000], ends.clone())?.wait()?;
        assert_eq!(reduced, vec![Padded { small: 1, ..padded(4) }; 3000]);
        Ok(())
    });
}

#[test]
fn a_closure_that_panics_fails_the_reduction() {
    let failed = test(2, |world| Ok(world.all_reduce_one(1, Op::commutative(|_, _| panic!("on purpose"))).is_err()));
    assert!(failed.contains(&true));
}

#[test]
fn new_communicators_have_the_ranks_that_were_asked_for() {
    test(4, |world| {
        let (me, half) = (world.rank(), world.split(world.rank() % 2, 0)?);
        assert_eq!(half.duplicate()?.all_reduce_one(me, Op::SUM)?, 2 + me % 2 * 2);
        assert_eq!(world.subset(&[3, 1])?.map(|comm| comm.rank()), [None, Some(1), None, Some(0)][me]);
        assert_eq!(world.split_by_host()?.size(), 4);
        Ok(())
    });
}

#[test]
fn topologies_give_each_rank_its_neighbours() {
    test(4, |world| {
        let (me, grid) = (world.rank(), world.grid(&[Axis::Open(0), Axis::Periodic(0)])?);
        assert_eq!((grid.lengths(), grid.rank_at(&grid.coordinates(me)?)?), (vec![2, 2], me));
        let ((up, down), mut around) = (grid.shift(0, 1)?, [9; 4]);
        grid.neighbor_all_gather(&[me], &mut around)?;
        assert_eq!(around, [up.unwrap_or(9), down.unwrap_or(9), me ^ 1, me ^ 1]);
        assert_eq!(grid.slice(&[1])?.rank(), me % 2);
        let mut previous = [9];
        world.graph(&[(me + 3) % 4], &[(me + 1) % 4])?.neighbor_all_to_all(&[me], &mut previous)?;
        assert_eq!(previous, [(me + 3) % 4]);
        Ok(())
    });
}

#[test]
fn blocks_of_given_lengths_move_without_waiting() {
    test(3, |world| {
        let (me, lengths, all) = (world.rank(), [0, 1, 2], [1, 2, 2].map(padded).to_vec());
        let requests = [
            world.start_gather_varying(vec![padded(me); me], &lengths, 1)?,
            world.start_all_gather_varying(vec![padded(me); me], &lengths)?,
            world.start_scatter_varying(if me == 2 { all.clone() } else { Vec::new() }, &lengths, 2)?,
        ];
        let expected = [if me == 1 { all.clone() } else { Vec::new() }, all.clone(), vec![padded(me); me]];
        assert_eq!(requests.map(|request| request.wait().unwrap()), expected);
        assert!(world.start_all_gather_varying(all.clone(), &[3]).is_err());
        assert!(world.start_scatter_varying(all, &[3, 3, 3], me).is_err());
        assert_eq!(world.start_exclusive_scan(vec![me + 2], Op::PRODUCT)?.wait()?, [[2, 2, 6][me]]);
        assert_eq!(world.start_reduce_scatter(vec![1, 2, 3], Op::SUM)?.wait()?, [3 * me + 3]);
        Ok(())
    });
}

#[test]
fn blocks_of_any_lengths_go_into_the_callers_slices() {
    test(3, |world| {
        let (me, lengths) = (world.rank(), [2, 0, 1]);
        let (mine, all) = (vec![padded(me); lengths[me]], [0, 0, 2].map(padded));
        let mut into = [padded(9); 3];
        world.gather_varying(&mine, &mut into, if me == 2 { &lengths } else { &[] }, 2)?;
        assert_eq!(into, if me == 2 { all } else { [padded(9); 3] });
        world.all_gather_varying(&mine, &mut into, &lengths)?;
        assert_eq!(into, all);

        let mut block = vec![padded(9); lengths[me]];
        world.scatter_varying(if me == 1 { &all } else { &[] }, &lengths, &mut block, 1)?;
        assert_eq!(block, mine);

        let mut into = vec![0; 3 * lengths[me]];
        world.all_to_all_varying(&[me, me, 10 + me], &lengths, &mut into, &[lengths[me]; 3])?;
        assert_eq!(into, [&[0, 0, 1, 1, 2, 2][..], &[], &[10, 11, 12]][me]);

        for (data, lengths) in [(&[1][..], &[1, 1][..]), (&[1], &[1, 1, 2]), (&[], &[1, 1, 1])] {
            let refused = world.all_gather_varying(data, &mut [0; 3], lengths);
            assert_eq!(refused.unwrap_err().kind(), railmpi::ErrorKind::InvalidArgument);
        }
        Ok(())
    });
}
