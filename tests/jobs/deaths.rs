//! Jobs that outlive a rank. `TEST_TRIALS` sets the number of seeds for each case.

use crate::harness::{Outcome, Program, SM, TCP, run, source};

fn survive(environment: &[(&str, &str)], rig: &str, trials: u32) {
    let trials = std::env::var("TEST_TRIALS").unwrap_or(trials.to_string());
    let outcome = run(environment, &format!("cd '{}' && {rig} ./run {trials} *.c", source("cases/ft").display()));
    assert!(outcome.clean().ends_with(" passed, 0 failed\n"));
}

#[test]
fn survivors_go_on_over_shared_memory() {
    survive(SM, "", 12);
}

#[test]
fn survivors_go_on_over_tcp() {
    survive(TCP, "", 6);
}

#[test]
fn survivors_go_on_in_the_other_abis() {
    survive(&[("MPICC", "mpicc --abi=mpich")], "", 1);
    survive(&[("MPICC", "mpicc --abi=openmpi")], "", 1);
}

#[test]
fn survivors_go_on_across_hosts_with_two_rails() {
    let launcher = "mpiexec --launcher-exec on-host -hosts h1:2,h2:2,h3:2";
    survive(&[("MPIEXEC", launcher), ("IN_GUEST", "1")], "with-hosts 3", 2);
}

fn lose_a_host(how: &str) -> Outcome {
    let program = Program::new("outlive-a-host");
    let job =
        format!("mpiexec --launcher-exec on-host --host-timeout 4 --with-ft ulfm -hosts h1:2,h2:2,h3:2 {program}");
    run(&[], &format!("with-hosts 3 bash -c \"{job} | {{ read line; {how}; cat; }}; exit \\${{PIPESTATUS[0]}}\""))
}

#[test]
fn a_job_outlives_a_host_that_is_cut_off_or_crashes() {
    for how in ["ip link set h1-0 down; ip link set h1-1 down", "kill -KILL \\$(ip netns pids h1)"] {
        let outcome = lose_a_host(how);
        assert!(outcome.code == Some(0) && outcome.stdout == "4 ranks and 2 new ones\n", "{outcome:#?}");
        assert_eq!(outcome.stderr.matches("lost the host h1").count(), 1, "{outcome:#?}");
    }
}

#[test]
fn a_death_is_told_once_and_the_status_is_that_of_the_survivors() {
    let outcome = run(SM, "mpiexec -disable-auto-cleanup -n 2 sh -c 'kill -9 $$'");
    assert!(outcome.code == Some(137) && outcome.stderr.lines().count() == 2, "{outcome:#?}");
    let program = Program::new("../cases/ft/master-hands-work-on");
    let outcome = run(&[("RAILMPI_MPI_FT_ENABLE", "on")], &format!("mpiexec -n 6 {program} 1"));
    assert!(outcome.code == Some(0) && outcome.stderr.lines().count() == 1, "{outcome:#?}");
    assert!(outcome.stderr.ends_with("(SIGKILL, Killed); the job goes on without it\n"), "{outcome:#?}");
    run(SM, &format!("mpiexec -n 6 {program} 1")).failed_saying(&["SIGKILL"]);
}

#[test]
fn ranks_that_are_parted_but_live_end_the_job() {
    let program = Program::new("outlive-a-host");
    let flags = "--with-ft ulfm --mca mpi_ft_patience_seconds 1 --mca btl_tcp_rail_timeout 3 -iface eth1";
    let job = format!("mpiexec --launcher-exec on-host {flags} -hosts h1,h2 {program}");
    let line = format!(
        "with-hosts 2 bash -c \"{job} | {{ read line; ip link set h1-1 down; cat; }}; exit \\${{PIPESTATUS[0]}}\""
    );
    run(&[], &line).failed_saying(&["has lost", "no word that it is dead"]);
}
