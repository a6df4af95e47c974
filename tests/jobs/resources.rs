//! Jobs that are many, large or long, and what they may consume. The programs check the limits themselves.

use crate::harness::{Program, SM, TCP, run};

#[test]
fn two_hundred_launches_print_only_what_the_program_prints() {
    let program = Program::new("limits");
    for transport in [SM, TCP] {
        let output =
            run(transport, &format!("for _ in $(seq 200); do mpiexec -n 4 {program} hello || exit; done")).clean();
        assert_eq!(output, "4 ranks\n".repeat(200));
    }
}

#[test]
fn many_more_ranks_than_cores_run_within_the_usual_limit_on_descriptors() {
    let program = Program::new("limits");
    for transport in [SM, TCP] {
        assert_eq!(run(transport, &format!("ulimit -n 1024; mpiexec -n 256 {program} hello")).clean(), "256 ranks\n");
    }
}

#[track_caller]
fn holds(environment: &[(&str, &str)], ranks: u32, check: &str) {
    let program = Program::new("limits");
    assert_eq!(run(environment, &format!("mpiexec -n {ranks} {program} {check}")).clean(), "");
}

#[test]
fn a_blocked_rank_takes_little_memory_and_almost_no_processor_time() {
    holds(SM, 4, "idle");
    holds(TCP, 4, "idle");
}

/// `TEST_SECONDS` sets for how long.
#[test]
fn nothing_of_ours_runs_beside_a_rank_that_computes() {
    let program = Program::new("undisturbed");
    assert_eq!(run(SM, &format!("mpiexec -n 2 {program} ${{TEST_SECONDS:-2}}")).clean(), "");
}

#[test]
fn communicators_are_cheap_to_keep_and_leave_nothing_behind() {
    // Other tests share the cores, and a million hand-overs between ranks that spin would then take minutes.
    holds(&[("RAILMPI_MPI_YIELD_WHEN_IDLE", "on")], 2, "communicators");
}

#[test]
fn spawning_again_and_again_leaves_nothing_behind() {
    holds(SM, 1, "spawn");
    holds(TCP, 1, "spawn");
}

#[test]
fn an_allocated_window_needs_no_help_from_a_target_that_is_outside_mpi() {
    holds(SM, 2, "passive");
    holds(&[("RAILMPI_BTL", "self,tcp"), ("RAILMPI_MPI_PROGRESS_THREAD", "on")], 2, "passive");
}

#[test]
fn threads_mix_sends_collectives_and_accumulates() {
    let (program, seconds) = (Program::new("threads"), std::env::var("TEST_SECONDS").unwrap_or("3".into()));
    for transport in [SM, TCP] {
        assert_eq!(run(transport, &format!("mpiexec -n 8 {program} {seconds}")).clean(), "");
    }
}
