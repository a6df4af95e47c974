//! What holds beyond right answers: costs, errors, wake-ups, and the futures themselves.

use railmpi_collectives::{self as coll, Call, Channel, Error, Root};

use crate::data::{Words, values};
use crate::reductions::Case;
use crate::world::World;

#[test]
fn messages_and_scratch_at_1024_ranks_are_what_each_algorithm_promises() {
    const N: usize = 1024;
    // The most messages that one rank sends, and the most scratch, in words, for N words of data.
    let promises = [
        ("barrier", "dissemination", 10, 0),
        ("bcast", "binomial", 10, 0),
        ("bcast", "pipeline", 1, 0),
        ("gather", "binomial", 1, N),
        ("scatter", "binomial", 10, N),
        ("allgather", "bruck", 10, N),
        ("allgather", "recursive_doubling", 10, N),
        ("allgather", "ring", N - 1, 0),
        ("alltoall", "bruck", 10, 2 * N),
        ("reduce", "binomial", 1, 2 * N),
        ("allreduce", "recursive_doubling", 10, N),
        ("allreduce", "scatter_allgather", 20, N / 2),
        ("allreduce", "ring", 2 * (N - 1), 0),
        ("reduce_scatter", "recursive_halving", 10, 2 * N),
    ];
    let sum = Case::new(0).reduction();
    for (operation, algorithm, messages, words) in promises {
        let cost = World { forced: Some((operation, algorithm)), ..World::one_host(N) }.run(async |rank| {
            let (one, send, recv) = (Words::blank(1, false), Words::blank(N, false), Words::blank(N, false));
            let operands = recv.operands(Some(&send), N);
            let result = match operation {
                "barrier" => coll::barrier(rank).await,
                "bcast" => coll::bcast(rank, &recv.buffer(), 5).await,
                "gather" => coll::gather(rank, Some(&one.buffer()), &recv.equal(1), 5).await,
                "scatter" => coll::scatter(rank, &send.equal(1), Some(&one.buffer()), 5).await,
                "allgather" => coll::allgather(rank, Some(&one.buffer()), &recv.equal(1)).await,
                "alltoall" => coll::alltoall(rank, Some(&send.equal(1)), &recv.equal(1)).await,
                "reduce" => coll::reduce(rank, &operands, &sum, 5).await,
                "allreduce" => coll::allreduce(rank, &operands, &sum).await,
                _ => coll::reduce_scatter(rank, &operands, &[1; N], &sum).await,
            };
            result.unwrap();
        });
        assert_eq!((cost.messages, cost.scratch), (messages, 8 * words), "{operation} by {algorithm}");
    }
}

#[test]
fn across_hosts_only_leaders_send() {
    let sum = Case::new(0).reduction();
    let world = World { hosts: (0..1024).map(|rank| rank / 32 * 4).collect(), shared: true, ..World::default() };
    let cost = world.run(async |rank| {
        let words = Words::new(&[1], false);
        coll::allreduce(rank, &words.operands(None, 1), &sum).await.unwrap();
        assert_eq!(words.read(), [1024]);
    });
    assert_eq!((cost.messages, cost.scratch), (5, 0));
}

#[test]
fn a_short_buffer_fails_on_its_rank_and_stalls_nobody() {
    for shared in [false, true] {
        World { shared, ..World::one_host(6) }.run(async |rank| {
            let expected = if rank.rank() == 2 { Err(Error::Truncated) } else { Ok(()) };
            let words = Words::blank(if rank.rank() == 2 { 3 } else { 20_000 }, false);
            assert_eq!(coll::bcast(rank, &words.buffer(), 0).await, expected);
            let (mine, all) = (Words::blank(if rank.rank() == 4 { 2 } else { 1 }, false), Words::blank(6, false));
            assert_eq!(coll::gather(rank, Some(&mine.buffer()), &all.equal(1), 2).await, expected);
            coll::barrier(rank).await.unwrap();
        });
    }
}

#[test]
fn unequal_counts_leave_the_shared_area_usable() {
    let sum = Case::new(0).reduction();
    World { shared: true, ..World::one_host(3) }.run(async |rank| {
        let words = Words::new(&values(0, 100_000), false);
        let count = if rank.rank() == 1 { 1 } else { 100_000 };
        assert_eq!(coll::allreduce(rank, &words.operands(None, count), &sum).await, Err(Error::Truncated));
        let words = Words::new(&[1], false);
        coll::allreduce(rank, &words.operands(None, 1), &sum).await.unwrap();
        assert_eq!(words.read(), [3]);
    });
}

#[test]
fn an_alltoallv_in_the_area_notices_a_long_block_and_another_collective() {
    World { shared: true, ..World::one_host(3) }.run(async |rank| {
        for count in [2, 5_000] {
            let (send, recv) = (Words::blank(3 * count, false), Words::blank(3 * count, false));
            let room = [if rank.rank() == 1 { 1 } else { count }, count, count];
            let outcome = coll::alltoallv(rank, Some(&send.equal(count)), &recv.varying(&room)).await;
            assert_eq!(outcome, if rank.rank() == 1 { Err(Error::Truncated) } else { Ok(()) });
        }
        let (send, recv) = (Words::blank(3, false), Words::blank(3, false));
        if rank.rank() == 0 {
            assert!(matches!(coll::barrier(rank).await, Err(Error::Mismatch { theirs: Call::Alltoallv, .. })));
        } else {
            let outcome = coll::alltoallv(rank, Some(&send.equal(1)), &recv.equal(1)).await;
            assert_eq!(outcome, Err(Error::Mismatch { mine: Call::Alltoallv, theirs: Call::Barrier, rank: 0 }));
        }
    });
}

#[test]
fn a_scan_in_the_area_notices_what_differs_on_a_lower_rank() {
    let sum = Case::new(0).reduction();
    World { shared: true, ..World::one_host(3) }.run(async |rank| {
        let (me, words) = (rank.rank(), Words::blank(2, false));
        let outcome = coll::scan(rank, &words.operands(None, if me == 1 { 2 } else { 1 }), &sum).await;
        assert_eq!(outcome, if me == 0 { Ok(()) } else { Err(Error::Truncated) });
        if me < 2 {
            coll::exscan(rank, &words.operands(None, 1), &sum).await.unwrap();
        } else {
            let outcome = coll::scan(rank, &words.operands(None, 1), &sum).await;
            assert_eq!(outcome, Err(Error::Mismatch { mine: Call::Scan, theirs: Call::Exscan, rank: 0 }));
        }
    });
}

#[test]
fn a_post_wakes_the_sleepers_of_its_host_and_nobody_else() {
    World { hosts: vec![0, 1, 0, 1], shared: true, ..World::default() }.run(async |rank| {
        rank.area().unwrap().set_sleeping(rank.rank() == 3);
        for _ in 0..3 {
            coll::barrier(rank).await.unwrap();
        }
        assert!(!rank.woken().is_empty() && rank.woken().iter().all(|&woken| woken == 3));
    });
}

#[test]
fn futures_are_small_and_can_move_between_threads() {
    fn size(future: impl Future + Send) -> usize {
        size_of_val(&future)
    }
    World::one_host(1).run(async |rank| {
        let (words, op) = (Words::blank(1, false), Case::new(0).reduction());
        let (buffer, blocks, operands) = (words.buffer(), words.equal(1), words.operands(None, 1));
        let sizes = [
            size(coll::barrier(rank)),
            size(coll::bcast(rank, &buffer, 0)),
            size(coll::gather(rank, None, &blocks, 0)),
            size(coll::gatherv(rank, None, &blocks, 0)),
            size(coll::scatter(rank, &blocks, None, 0)),
            size(coll::scatterv(rank, &blocks, None, 0)),
            size(coll::allgather(rank, None, &blocks)),
            size(coll::alltoall(rank, None, &blocks)),
            size(coll::alltoallv(rank, None, &blocks)),
            size(coll::reduce(rank, &operands, &op, 0)),
            size(coll::allreduce(rank, &operands, &op)),
            size(coll::reduce_scatter(rank, &operands, &[1], &op)),
            size(coll::scan(rank, &operands, &op)),
            size(coll::exscan(rank, &operands, &op)),
            size(coll::neighbor::exchange(rank, &[], &[], &blocks, &blocks, false)),
            size(coll::inter::barrier(rank, rank)),
            size(coll::inter::bcast(rank, rank, &buffer, Root::Me)),
            size(coll::inter::gather(rank, rank, None, &blocks, Root::Me)),
            size(coll::inter::scatter(rank, rank, &blocks, None, Root::Me)),
            size(coll::inter::allgather(rank, rank, None, &blocks)),
            size(coll::inter::alltoall(rank, rank, None, &blocks)),
            size(coll::inter::reduce(rank, rank, &operands, &op, Root::Me)),
            size(coll::inter::allreduce(rank, rank, &operands, &op)),
            size(coll::inter::reduce_scatter(rank, rank, &operands, &[1], &op)),
        ];
        eprintln!("{sizes:?}");
        assert!(sizes.iter().all(|&size| size <= 4096), "{sizes:?}");
    });
}

#[test]
fn the_table_has_a_line_for_each_parameter() {
    assert_eq!(coll::table().count(), coll::PARAMS.len());
    assert!(coll::table().any(|line| line.starts_with("allreduce: shared to ")));
}
