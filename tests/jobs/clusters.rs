//! Ranks that do not share everything: several hosts, and a container for each rank.

use crate::harness::{Program, SM, run, source};

/// Hydra, which starts ranks on the hosts of `with-hosts`.
pub const HYDRA: &str = "mpiexec.hydra -launcher ssh -launcher-exec on-host";

#[test]
fn shared_memory_serves_each_host_and_both_rails_serve_between_them() {
    let program = Program::new("stream");
    let line = format!("with-hosts 2 {HYDRA} -hosts h1:2,h2:2 -n 4 {program} 40");
    let outcome = run(&[("RAILMPI_MPI_SHOW_TRAFFIC", "on")], &line);
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    for lane in [
        "rank 0 on h1 with rank 1 on sm",
        "rank 1 on h1 with rank 2 on tcp rail eth0",
        "rank 1 on h1 with rank 2 on tcp rail eth1",
    ] {
        assert!(outcome.stderr.contains(lane), "{lane}: {outcome:#?}");
    }
}

#[test]
fn messages_collectives_and_windows_pass_across_three_hosts() {
    let launcher = "mpiexec --launcher-exec on-host -hosts h1,h2,h3";
    let line = format!("cd '{}' && with-hosts 3 ./run-cases p2p-*.c coll-[ap]*.c rma-*.c", source("cases").display());
    assert!(run(&[("MPIEXEC", launcher)], &line).clean().ends_with(" passed, 0 failed\n"));
}

#[test]
fn ranks_in_containers_of_their_own_still_share_memory() {
    let program = Program::new("stream");
    let outcome = run(SM, &format!("mpiexec -n 2 --mca mpi_show_traffic on unshare -Urpf {program} 40"));
    assert!(
        outcome.code == Some(0) && outcome.stderr.contains("on sm rail") && !outcome.stderr.contains("tcp"),
        "{outcome:#?}"
    );
}

#[test]
fn a_job_on_one_host_opens_no_network_socket() {
    let program = Program::new("faults");
    assert_eq!(run(SM, &format!("mpiexec -n 2 {program} list-sockets")).clean(), "");
    assert!(run(crate::harness::TCP, &format!("mpiexec -n 2 {program} list-sockets")).clean().contains("LISTEN"));
}
