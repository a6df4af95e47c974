//! The collectives that move data. The ranks' datatypes differ, and both in-place forms are taken in turn.

use std::cell::Cell;

use railmpi_collectives::{self as coll, Blocks, Channel};

use crate::data::{UNTOUCHED, Words, everywhere, values, worlds};
use crate::world::{Rank, World};

fn gaps(rank: &Rank, turn: usize) -> bool {
    (rank.rank() + turn).is_multiple_of(3)
}

/// Equal counts, or uneven ones with zeros among them.
fn counts(rank: &Rank, count: usize, varying: bool) -> Vec<usize> {
    (0..rank.size()).map(|owner| if varying { count * ((owner + 1) % 3) } else { count }).collect()
}

fn joined(counts: &[usize]) -> Vec<u64> {
    counts.iter().enumerate().flat_map(|(owner, &count)| values(owner, count)).collect()
}

/// Room for all blocks, of which only this rank's is filled, and that only for the in-place form.
fn room(rank: &Rank, counts: &[usize], in_place: bool, gaps: bool) -> Words {
    let block =
        |(owner, &count)| if in_place && owner == rank.rank() { values(owner, count) } else { vec![UNTOUCHED; count] };
    Words::new(&counts.iter().enumerate().flat_map(block).collect::<Vec<_>>(), gaps)
}

#[test]
fn nobody_leaves_a_barrier_before_all_have_entered() {
    for world in worlds("barrier", 1..=33) {
        let entered = Cell::new(0);
        world.run(async |rank| {
            for turn in 1..=6 {
                entered.set(entered.get() + 1);
                coll::barrier(rank).await.unwrap();
                assert!(entered.get() >= turn * rank.size());
            }
        });
    }
}

#[test]
fn bcast_copies_the_roots_data() {
    everywhere("bcast", 300_001, async |rank, count, turn| {
        let (root, expected) = (turn % rank.size(), values(turn, count));
        let data = if rank.rank() == root {
            Words::new(&expected, gaps(rank, turn))
        } else {
            Words::blank(count, gaps(rank, turn))
        };
        coll::bcast(rank, &data.buffer(), root).await.unwrap();
        assert!(data.read() == expected);
    });
}

#[test]
fn gather_puts_blocks_in_rank_order() {
    for (operation, varying) in [("gather", false), ("gatherv", true)] {
        everywhere(operation, 1_500, async |rank, count, turn| {
            let (me, root, counts) = (rank.rank(), turn % rank.size(), counts(rank, count, varying));
            let in_place = me == root && turn % 2 == 0;
            let (mine, all) = (
                Words::new(&values(me, counts[me]), gaps(rank, turn)),
                room(rank, &counts, in_place, gaps(rank, turn + 1)),
            );
            let send = (!in_place).then(|| mine.buffer());
            let recv = if me != root {
                Blocks::NONE
            } else if varying {
                all.varying(&counts)
            } else {
                all.equal(count)
            };
            if varying {
                coll::gatherv(rank, send.as_ref(), &recv, root).await.unwrap();
            } else {
                coll::gather(rank, send.as_ref(), &recv, root).await.unwrap();
            }
            assert!(me != root || all.read() == joined(&counts));
        });
    }
}

#[test]
fn scatter_gives_each_rank_its_block() {
    for (operation, varying) in [("scatter", false), ("scatterv", true)] {
        everywhere(operation, 1_500, async |rank, count, turn| {
            let (me, root, counts) = (rank.rank(), turn % rank.size(), counts(rank, count, varying));
            let in_place = me == root && turn % 2 == 0;
            let (mine, all) =
                (Words::blank(counts[me], gaps(rank, turn)), Words::new(&joined(&counts), gaps(rank, turn + 1)));
            let recv = (!in_place).then(|| mine.buffer());
            let send = if me != root {
                Blocks::NONE
            } else if varying {
                all.varying(&counts)
            } else {
                all.equal(count)
            };
            if varying {
                coll::scatterv(rank, &send, recv.as_ref(), root).await.unwrap();
            } else {
                coll::scatter(rank, &send, recv.as_ref(), root).await.unwrap();
            }
            assert!(in_place || mine.read() == values(me, counts[me]));
        });
    }
}

#[test]
fn allgather_gives_every_rank_every_block() {
    everywhere("allgather", 40_001, async |rank, count, turn| {
        for varying in [false, true] {
            let (me, counts, in_place) = (rank.rank(), counts(rank, count, varying), turn % 2 == 0);
            let (mine, all) = (
                Words::new(&values(me, counts[me]), gaps(rank, turn)),
                room(rank, &counts, in_place, gaps(rank, turn + 1)),
            );
            let send = (!in_place).then(|| mine.buffer());
            if varying {
                coll::allgatherv(rank, send.as_ref(), &all.varying(&counts)).await.unwrap();
            } else {
                coll::allgather(rank, send.as_ref(), &all.equal(count)).await.unwrap();
            }
            assert!(all.read() == joined(&counts));
        }
    });
}

async fn transposes(rank: &Rank, count: usize, turn: usize, varying: bool) {
    let (me, peers) = (rank.rank(), 0..rank.size());
    let counts: Vec<_> = peers.clone().map(|peer| if varying { count * ((me + peer) % 3) } else { count }).collect();
    let outgoing: Vec<_> = peers.clone().flat_map(|to| values(100 * me + to, counts[to])).collect();
    let source = turn.is_multiple_of(2).then(|| Words::new(&outgoing, gaps(rank, turn)));
    let target = Words::new(&outgoing, gaps(rank, turn + 1));
    if varying {
        coll::alltoallv(rank, source.as_ref().map(|words| words.varying(&counts)).as_ref(), &target.varying(&counts))
            .await
            .unwrap();
    } else {
        coll::alltoall(rank, source.as_ref().map(|words| words.equal(count)).as_ref(), &target.equal(count))
            .await
            .unwrap();
    }
    assert!(target.read() == peers.flat_map(|from| values(100 * from + me, counts[from])).collect::<Vec<_>>());
}

#[test]
fn alltoall_transposes_blocks() {
    everywhere("alltoall", 70_001, async |rank, count, turn| transposes(rank, count, turn, false).await);
}

#[test]
fn alltoallv_transposes_uneven_blocks() {
    everywhere("alltoallv", 3_000, async |rank, count, turn| transposes(rank, count, turn, true).await);
}

#[test]
fn routed_bytes_come_by_sender_and_then_in_order() {
    for size in [1, 2, 3, 8, 13] {
        World::one_host(size).run(async |rank| {
            let sends = |from: usize| (0..from % 4).map(move |k| (from * (k / 2 + 2) % size, vec![k as u8; from * k]));
            let mine: Vec<_> = sends(rank.rank()).collect();
            let mine: Vec<_> = mine.iter().map(|(to, bytes)| (*to, &bytes[..])).collect();
            let to_me = |from| sends(from).filter(|(to, _)| *to == rank.rank()).map(move |(_, bytes)| (from, bytes));
            assert_eq!(coll::route(rank, &mine).await.unwrap(), (0..size).flat_map(to_me).collect::<Vec<_>>());
        });
    }
}

#[test]
fn a_cartesian_block_arrives_from_the_opposite_direction() {
    for size in 1..=4 {
        World::one_host(size).run(async |rank| {
            let (me, left, right) = (rank.rank(), (rank.rank() + size - 1) % size, (rank.rank() + 1) % size);
            // A ring, a periodic dimension of size 1, and one of size 1 with ends.
            let neighbors = [Some(left), Some(right), Some(me), Some(me), None, None];
            let block = |owner: usize, index: u64| 10 * owner as u64 + index;
            let (send, recv) = (Words::new(&[0, 1, 2, 3, 4, 5].map(|i| block(me, i)), false), Words::blank(6, true));
            coll::neighbor::exchange(rank, &neighbors, &neighbors, &send.equal(1), &recv.equal(1), true).await.unwrap();
            assert_eq!(
                recv.read(),
                [block(left, 1), block(right, 0), block(me, 3), block(me, 2), UNTOUCHED, UNTOUCHED]
            );
        });
    }
}
