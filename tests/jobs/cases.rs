//! The self-checking programs of `cases/`, on each transport and each ABI.

use crate::harness::{SM, TCP, run, source};

/// Those whose names match one of the patterns.
#[track_caller]
fn pass(environment: &[(&str, &str)], patterns: &str) {
    let outcome = run(environment, &format!("cd '{}' && ./run-cases {patterns}", source("cases").display()));
    assert!(outcome.clean().ends_with(" passed, 0 failed\n"));
}

fn libfabric(provider: &str) {
    // That case gives a megabyte 150 ms, which datagrams on a busy machine do not always make.
    let messages = if provider == "udp" { "$(ls p2p-*.c | grep -v sender-computes)" } else { "p2p-*.c" };
    pass(
        &[("RAILMPI_BTL", "self,ofi"), ("RAILMPI_BTL_OFI_PROVIDER", provider)],
        &format!("{messages} rma-*.c progress-*.c thread-*.c comm-keyval-*.c"),
    );
}

#[test]
fn all_pass_on_shared_memory() {
    pass(SM, "*.c");
}

#[test]
fn all_pass_on_tcp() {
    pass(TCP, "*.c");
}

#[test]
fn all_but_the_largest_pass_on_the_mpich_abi() {
    pass(&[("MPICC", "mpicc --abi=mpich")], "$(ls *.c | grep -v 2gib)");
}

#[test]
fn all_but_the_largest_pass_on_the_mpich_abi_over_tcp() {
    pass(&[TCP, &[("MPICC", "mpicc --abi=mpich"), ("CASE_LAUNCH", "0")]].concat(), "$(ls *.c | grep -v 2gib)");
}

#[test]
fn all_but_the_largest_pass_on_the_open_mpi_abi() {
    pass(&[("MPICC", "mpicc --abi=openmpi"), ("CASE_LAUNCH", "1")], "$(ls *.c | grep -v 2gib)");
}

#[test]
fn fortran_flags_are_served_on_each_abi() {
    pass(&[("MPIFORT", "mpifort --abi=openmpi")], "fortran-*.sh");
    pass(SM, "fortran-*.sh");
    pass(&[TCP, &[("MPIFORT", "mpifort --abi=mpich")]].concat(), "fortran-*.sh");
}

#[test]
fn point_to_point_passes_with_each_way_to_move_a_large_message() {
    for protocol in ["copy", "uncached", "put", "get", "split"] {
        pass(&[("RAILMPI_PML_RENDEZVOUS_PROTOCOL", protocol)], "p2p-*.c");
    }
    pass(&[("RAILMPI_BTL_SM_SINGLE_COPY_MECHANISM", "none")], "p2p-*.c");
}

#[test]
fn the_progress_thread_changes_no_result() {
    pass(&[("RAILMPI_MPI_PROGRESS_THREAD", "on")], "p2p-*.c rma-*.c thread-*.c life-*.c coll-p*.c");
}

#[test]
fn messages_windows_and_threads_pass_on_libfabric_tcp() {
    libfabric("tcp;ofi_rxm");
}

#[test]
fn messages_windows_and_threads_pass_on_libfabric_shm() {
    libfabric("shm");
}

#[test]
fn messages_windows_and_threads_pass_on_libfabric_datagrams() {
    libfabric("udp");
}
