use std::process::Command;
use std::sync::Arc;

use railmpi::{Any, Attribute, ErrorKind, MergeOrder, Op, test};

#[test]
fn groups_are_ordered_sets() {
    test(4, |world| {
        let (all, me) = (world.group(), world.rank());
        let (odd, even) = (all.include([3, 1])?, all.exclude([3, 1])?);
        assert_eq!(
            (odd.size(), odd.rank(), even.rank()),
            (2, [None, Some(1), None, Some(0)][me], all.translate(me, &even))
        );
        assert_eq!((odd.translate(0, &all), odd.translate(0, &even), odd.translate(2, &all)), (Some(3), None, None));
        assert!(odd.union(&even) == all.include([3, 1, 0, 2])? && odd.union(&even) != all);
        assert!(all.difference(&odd) == even && odd.intersection(&even) == all.include([])?);
        assert_eq!(all.include([1, 1]).unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(())
    });
}

#[test]
fn a_group_becomes_a_communicator_with_or_without_the_others() {
    let results = test(4, |world| {
        let (odd, even) = (world.group().include([3, 1])?, world.group().include([0, 2])?);
        let half = world.split_by_group(if odd.rank().is_some() { &odd } else { &even })?.unwrap();
        let alone = if odd.rank().is_some() { world.for_group(&odd, 5)? } else { None };
        let sum = alone.map(|alone| alone.all_reduce_one(world.rank(), Op::SUM)).transpose()?;
        Ok((half.rank(), sum))
    });
    assert_eq!(results, [(0, None), (1, Some(4)), (1, None), (0, Some(4))]);
}

#[test]
fn an_intercommunicator_sends_to_the_other_group_and_merges() {
    let merged = test(3, |world| {
        let is_single = world.rank() == 0;
        let both = world.split(is_single.into(), 0)?.bridge(0, world, is_single.into(), 9)?;
        assert_eq!((both.size() + both.remote_size(), both.remote_group().rank()), (3, None));
        if is_single {
            assert_eq!([both.recv_one::<usize>(0, Any)?.0, both.recv_one(1, Any)?.0], [1, 2]);
        } else {
            both.send(&[world.rank()], 0, 0)?;
        }
        // The other group has more ranks than this slice has blocks.
        let refusal = both.all_gather(&[1], &mut vec![0; both.size()]).unwrap_err();
        assert!(refusal.to_string().contains("merge"), "{refusal}");
        both.barrier()?;
        Ok(both.merge(if is_single { MergeOrder::Last } else { MergeOrder::First })?.rank())
    });
    assert_eq!(merged, [2, 0, 1]);
}

#[test]
fn a_spawn_that_the_root_cannot_make_fails_on_every_rank() {
    test(2, |world| {
        let refusal = world.spawn(&[(Command::new("true").env("A", "b"), 1)], 1).unwrap_err();
        assert!(refusal.to_string().contains("environment") && world.parent().is_none(), "{refusal}");
        Ok(())
    });
}

#[test]
fn attributes_are_kept_by_type_inherited_on_request_and_dropped_with_their_communicator() {
    struct Depth(u32);
    impl Attribute for Depth {
        fn inherit(&self) -> Option<Self> {
            Some(Self(self.0 + 1))
        }
    }
    struct Token(Arc<()>);
    impl Attribute for Token {}

    test(1, |world| {
        let (token, first) = (Arc::new(()), world.duplicate()?);
        assert!(first.set_attribute(Depth(7)).is_none() && first.set_attribute(Token(Arc::clone(&token))).is_none());
        assert_eq!(first.set_attribute(Depth(1)).unwrap().0, 7);
        let second = first.duplicate()?;
        assert!(second.attribute::<Token>().is_none() && Arc::ptr_eq(&first.attribute::<Token>().unwrap().0, &token));
        assert_eq!(second.remove_attribute::<Depth>().unwrap().0, 2);
        assert!(second.attribute::<Depth>().is_none());
        drop(first);
        assert_eq!(Arc::strong_count(&token), 1);
        second.set_name("second");
        assert_eq!([world.name(), second.name()], ["MPI_COMM_WORLD", "second"]);
        Ok(())
    });
}
