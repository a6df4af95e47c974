//! The PML `cm`. `rigs/ofi-jobs` runs it on libfabric 2, and `rigs/verbs-jobs` on Soft-RoCE.

use crate::harness::{Program, run, source};

fn cm(provider: &str) -> [(&str, &str); 3] {
    [("RAILMPI_PML", "cm"), ("RAILMPI_BTL", "self,ofi"), ("RAILMPI_BTL_OFI_PROVIDER", provider)]
}

#[track_caller]
fn pass(environment: &[(&str, &str)], rig: &str, patterns: &str) {
    let outcome = run(environment, &format!("cd '{}' && {rig} ./run-cases {patterns}", source("cases").display()));
    assert!(outcome.clean().ends_with(" passed, 0 failed\n"));
}

#[test]
fn cases_pass_on_rxm() {
    let patterns =
        "p2p-*.c coll-p*.c comm-revoke-*.c dyn-spawn-with-*.c io-interleaved-c*.c rma-unlock-*.c thread-*.c tool-*.c";
    pass(&cm("tcp;ofi_rxm"), "", patterns);
}

#[test]
fn cases_pass_on_shm() {
    pass(&cm("shm"), "", "p2p-*.c coll-p*.c comm-revoke-*.c thread-*.c");
}

#[test]
fn a_wildcard_covers_shared_memory_and_the_fabric() {
    let launcher = "mpiexec --launcher-exec on-host -hosts h1:2,h2,h3 --mca pml cm --mca btl self,sm,ofi";
    pass(&[("MPIEXEC", launcher), ("RAILMPI_BTL_OFI_PROVIDER", "tcp;ofi_rxm")], "with-hosts 3", "p2p-[nu]*.c");
}

#[test]
fn messages_are_tagged_and_a_quiesce_and_the_hang_report_see_them() {
    let [stream, quiesce, faults] = ["stream", "quiesce", "faults"].map(Program::new);
    let traffic = run(&cm("tcp;ofi_rxm"), &format!("mpiexec -n 2 -prot {stream} 12"));
    assert!(traffic.code == Some(0) && traffic.stderr.contains("tagged"), "{traffic:#?}");
    let digest = |environment: &[(&str, &str)]| run(environment, &format!("mpiexec -n 3 {quiesce} 1")).clean();
    assert_eq!(digest(&cm("tcp;ofi_rxm")), digest(&[]));
    run(&cm("tcp;ofi_rxm"), &format!("mpiexec -n 2 --timeout 3 {faults} deadlock")).failed_saying(&["deadlock", "77"]);
}

#[test]
fn the_limits_follow_the_tag_bits() {
    let program = Program::new("tag-bits");
    let with = |bits: u32| run(&cm("tcp;ofi_rxm"), &format!("mpiexec -n 2 --mca pml_cm_tag_bits {bits} {program}"));
    assert_eq!(with(48).clean(), format!("{} 100000 no error (MPI_SUCCESS)\n", (1 << 28) - 1));
    let said = with(32).clean();
    assert!(said.starts_with("262143 2045 a rank has as many communicators"), "{said}");
    pass(&[&cm("tcp;ofi_rxm")[..], &[("RAILMPI_PML_CM_TAG_BITS", "48")]].concat(), "", "p2p-n*.c");
}

#[test]
fn cm_that_cannot_be_had_is_warned_of_and_ranks_that_differ_say_so() {
    let program = Program::new("stream");
    for (flags, reason) in [("--mca btl self,tcp", "no libfabric provider"), ("--with-ft ulfm", "fault tolerance")] {
        let outcome = run(&[], &format!("mpiexec -n 2 --mca pml cm {flags} {program} 3"));
        let is_warned = outcome.stderr.contains(&format!("the PML is ob1 and not cm: {reason}"));
        assert!(outcome.code == Some(0) && is_warned && outcome.stderr.lines().count() == 1, "{outcome:#?}");
    }
    let line = format!("mpiexec -n 1 {program} 3 : -n 1 env RAILMPI_PML=ob1 {program} 3");
    run(&cm("tcp;ofi_rxm"), &line).failed_saying(&["has the PML", "--mca pml ob1"]);
}

#[test]
fn the_files_of_a_killed_job_do_not_hinder_one_with_the_same_pids() {
    let program = Program::new("faults");
    let job = format!("unshare -pf --mount-proc mpiexec -n 2 --timeout 3 {program} deadlock");
    let outcome = run(&cm("shm"), &format!("unshare -m sh -c 'mount -t tmpfs shm /dev/shm; {job}; {job}'"));
    assert_eq!(outcome.stderr.matches("has reached its timeout").count(), 2, "{outcome:#?}");
}
