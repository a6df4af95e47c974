//! Intercommunicator collectives, between groups of unequal sizes.

use std::ops::Range;

use railmpi_collectives::{Channel, Root, inter};

use crate::data::{Words, values};
use crate::reductions::Case;
use crate::world::{Rank, World};

/// The check gets the two channels, this rank's number in the world, and the other group's numbers. The root is the
/// last rank of the low group.
fn between_groups(check: impl AsyncFn(&Rank, &Rank, usize, Range<usize>, Root)) {
    for (low, high) in [(1, 1), (1, 4), (3, 2), (4, 4), (2, 11), (3, 35)] {
        World::one_host(low + high).run(async |rank| {
            let ((local, remote), me) = (rank.split(low), rank.rank());
            let root = if me >= low {
                Root::Remote(low - 1)
            } else if me == low - 1 {
                Root::Me
            } else {
                Root::Bystander
            };
            inter::barrier(&local, &remote).await.unwrap();
            check(&local, &remote, me, if me < low { low..low + high } else { 0..low }, root).await;
        });
    }
}

#[test]
fn data_moves_between_the_groups() {
    between_groups(async |local, remote, me, others, root| {
        for count in [3, 2_100] {
            let theirs: Vec<_> = others.clone().flat_map(|owner| values(owner, count)).collect();
            let (mine, blank) =
                (Words::new(&values(me, count), me % 2 == 0), || Words::blank(theirs.len(), me % 3 == 0));

            let all = blank();
            inter::gather(local, remote, Some(&mine.buffer()), &all.equal(count), root).await.unwrap();
            assert!(root != Root::Me || all.read() == theirs);
            let back = Words::blank(count, false);
            inter::scatter(local, remote, &all.equal(count), Some(&back.buffer()), root).await.unwrap();
            assert!(!matches!(root, Root::Remote(_)) || back.read() == mine.read());

            let all = blank();
            inter::allgather(local, remote, Some(&mine.buffer()), &all.equal(count)).await.unwrap();
            assert_eq!(all.read(), theirs);
            let echoes = blank();
            inter::alltoall(local, remote, Some(&all.equal(count)), &echoes.equal(count)).await.unwrap();
            assert_eq!(echoes.read(), mine.read().repeat(others.len()));

            inter::bcast(local, remote, &mine.buffer(), root).await.unwrap();
            assert_eq!(mine.read(), values(if let Root::Remote(root) = root { root } else { me }, count));
        }
    });
}

#[test]
fn each_group_gets_the_reduction_of_the_other() {
    between_groups(async |local, remote, me, others, root| {
        for (case, least) in (0..4).flat_map(|turn| [1, 33_000].map(|least: usize| (Case::new(turn), least))) {
            let count = least.next_multiple_of(2 * local.size() * remote.size());
            let (op, expected) = (case.reduction(), case.serial(others.clone(), count));
            let (send, recv) = (Words::new(&values(me, count), case.gaps), Words::blank(count, case.gaps));
            let operands = recv.operands(Some(&send), count);
            inter::reduce(local, remote, &operands, &op, root).await.unwrap();
            assert!(root != Root::Me || recv.read() == expected);
            inter::allreduce(local, remote, &operands, &op).await.unwrap();
            assert!(recv.read() == expected);
            let start = |rank: usize| count * rank * rank / (local.size() * local.size());
            let counts: Vec<_> = (0..local.size()).map(|rank| start(rank + 1) - start(rank)).collect();
            let recv = Words::blank(counts[local.rank()], case.gaps);
            inter::reduce_scatter(local, remote, &recv.operands(Some(&send), count), &counts, &op).await.unwrap();
            assert!(recv.read() == expected[start(local.rank())..start(local.rank() + 1)]);
        }
    });
}
