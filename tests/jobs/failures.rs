//! A job that goes wrong ends, and says why.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::harness::{Outcome, Program, SM, TCP, run, source};

fn provoke(environment: &[(&str, &str)], flags: &str, fault: &str) -> Outcome {
    let program = Program::new("faults");
    run(environment, &format!("mpiexec -n 2 {flags} {program} {fault}"))
}

#[test]
fn a_killed_rank_is_named_with_its_signal() {
    for transport in [SM, TCP] {
        let outcome = provoke(transport, "", "die");
        outcome.failed_saying(&["rank 1", "SIGKILL"]);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:#?}");
    }
}

#[test]
fn a_fatal_error_gives_rank_call_and_cause_once() {
    let outcome = provoke(SM, "", "truncate");
    outcome.failed_saying(&["rank 1 on ", "MPI_Recv", "longer than the buffer of 4 bytes", "MPI_ERR_TRUNCATE"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:#?}");
}

#[test]
fn abort_works_at_every_stage() {
    for fault in ["abort-before-init", "abort-in-handler", "abort-after-finalize"] {
        let outcome = provoke(SM, "", fault);
        outcome.failed_saying(&["MPI_Abort"]);
        assert_eq!(outcome.code, Some(42), "{outcome:#?}");
    }
}

#[test]
fn a_crash_prints_a_backtrace_with_the_rank_and_source_of_each_line() {
    let text = std::fs::read_to_string(source("programs/faults.c")).unwrap();
    let place = |code| format!("faults.c:{}\n", text.lines().position(|line| line.contains(code)).unwrap() + 1);
    // The second ends within the allocator, which holds its lock.
    for (fault, signal, code) in [("crash", "SIGSEGV", "(volatile int *)8"), ("free-twice", "SIGABRT", "/* again */")] {
        let outcome = provoke(SM, "", fault);
        outcome.failed_saying(&[signal, " main at ", &place(code), "__libc_start_main"]);
        let frames = Vec::from_iter(outcome.stderr.lines().filter(|line| line.contains('#')));
        assert!(frames.iter().all(|line| line.starts_with("rank 1 on ")), "{outcome:#?}");
        assert!(fault != "crash" || frames[0].contains("#0 main at "), "{outcome:#?}");
    }
}

#[test]
fn two_ranks_that_both_receive_first_are_called_a_deadlock() {
    provoke(SM, "--timeout 2", "deadlock").failed_saying(&["deadlock", "77"]);
}

#[test]
fn unmatched_messages_are_listed_on_request() {
    assert_eq!(provoke(SM, "", "leave-unmatched").clean(), "");
    let outcome = provoke(SM, "--mca mpi_show_unmatched on", "leave-unmatched");
    assert!(
        outcome.code == Some(0) && outcome.stderr.contains("never received 4 bytes from rank 0 with tag 77"),
        "{outcome:#?}"
    );
}

#[test]
fn a_bad_parameter_is_an_error_and_a_misspelt_one_a_warning() {
    provoke(SM, "--mca pml_pipeline_depth deep", "none").failed_saying(&["pml_pipeline_depth", "deep", "whole number"]);
    provoke(SM, "--mca btl self,pigeon", "none").failed_saying(&["pigeon", "this build has only"]);
    let outcome = provoke(&[("RAILMPI_BTL_TCP_IF_INCLUD", "lo")], "", "none");
    assert!(outcome.code == Some(0) && outcome.stderr.to_lowercase().contains("btl_tcp_if_include"), "{outcome:#?}");
}

/// Other launchers pass on each write as it comes, so they would mix the pieces of several ranks' lines.
#[test]
fn a_line_leaves_a_rank_in_one_write() {
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    let program = Program::new("faults");
    let line = format!("RAILMPI_BTL_TCP_IF_INCLUD=lo timeout 60 {program} none");
    assert!(Command::new("sh").args(["-c", &line]).stderr(OwnedFd::from(theirs)).status().unwrap().success());
    ours.set_nonblocking(true).unwrap();
    let mut write = [0; 1024];
    let length = ours.recv(&mut write).unwrap();
    let write = String::from_utf8_lossy(&write[..length]);
    assert!(write.starts_with("railmpi: warning: ") && write.ends_with('\n'), "{write}");
}

#[test]
fn old_job_scripts_keep_running() {
    assert_eq!(
        provoke(SM, "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader", "none").clean(),
        ""
    );
    assert_eq!(provoke(&[("OMPI_MCA_btl", "^openib")], "", "none").clean(), "");
}

#[test]
fn ranks_with_no_common_transport_say_so() {
    provoke(SM, "--mca btl self", "truncate").failed_saying(&["cannot reach rank 1", "--mca btl"]);
}
