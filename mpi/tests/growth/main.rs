//! How the cost of each call grows with the job: the real library on the simulated fabric, with a thread for each rank.
//!
//! `cargo test -p railmpi-mpi --release --test growth -- --ignored --nocapture` prints the manual's table.

mod calls;
mod heap;
mod job;
mod rail;

use calls::{CALLS, Need};

#[test]
fn no_rank_pays_for_the_size_of_the_job() {
    for (name, need, call) in CALLS {
        let [small, large] = [128, 512].map(|ranks| job::run(ranks, 32, *call));
        // Four times the ranks add two steps to seven.
        let data = if *need == Need::Little { 2 } else { 6 };
        let holds = large.messages <= 2 * small.messages + 2
            && large.peers <= 2 * small.peers + 2
            && large.bytes <= data * small.bytes
            && large.heap <= data * small.heap + 4096;
        assert!(holds, "{name}: {small:?} at 128 ranks, {large:?} at 512");
    }
}

#[test]
#[ignore = "it takes minutes and gigabytes"]
fn table() {
    for (name, _, call) in CALLS {
        // With 10,000 ranks in one process, its blocks and their labels take more than 12 GB.
        let largest = if *name == "`MPI_Alltoallv`" { 6000 } else { 10_000 };
        let costs = [100, 1000, largest].map(|ranks| job::run(ranks, 128, *call));
        let column = |of: fn(&job::Cost) -> usize| costs.each_ref().map(|cost| of(cost).to_string()).join(" / ");
        let (messages, bytes) = (column(|it| it.messages), column(|it| it.bytes));
        let (peers, heap) = (column(|it| it.peers), column(|it| it.heap.div_ceil(1024)));
        println!("| {name} | {messages} | {bytes} | {peers} | {heap} |");
    }
}
