//! Jobs among strangers, on misleading interfaces, and at the limits of their hosts.

use crate::harness::{Outcome, Program, SM, TCP, run};

#[test]
fn garbage_and_five_hundred_idle_callers_on_each_port_change_no_result() {
    let program = Program::new("hardship");
    assert_eq!(run(TCP, &format!("mpiexec -n 4 {program} strangers")).clean(), "");
}

#[test]
fn a_flood_of_unexpected_messages_stays_within_its_budget() {
    let program = Program::new("hardship");
    for transport in [SM, TCP] {
        let output = run(transport, &format!("mpiexec -n 2 --mca pml_eager_budget 8M {program} flood 8192")).clean();
        assert!(output.ends_with("for 20480 messages\n"), "{output}");
    }
}

#[test]
fn whichever_descriptor_is_the_last_the_job_names_the_limit() {
    let program = Program::new("hardship");
    for transport in [&[("RAILMPI_BTL", "self,sm")], TCP] {
        let enough = (0..40).find(|spare| {
            let outcome = run(transport, &format!("mpiexec -n 2 --timeout 10 {program} descriptors {spare}"));
            if outcome.code != Some(0) {
                outcome.failed_saying(&["open files", "ulimit -n"]);
            }
            outcome.code == Some(0)
        });
        assert!(enough > Some(0), "{enough:?}");
    }
}

#[test]
fn a_rank_that_is_out_of_memory_names_the_limit() {
    let program = Program::new("hardship");
    for what in ["alloc-mem", "window", "heap"] {
        run(&[("RUST_BACKTRACE", "0")], &format!("mpiexec -n 2 {program} {what}"))
            .failed_saying(&["memory", "ulimit -v"]);
    }
}

/// A stream between two hosts that each have one more interface, which leads nowhere. `$i` is the host's number.
fn stream_beside(interface: &str, address: &str, flags: &str) -> Outcome {
    let program = Program::new("stream");
    let add = format!(
        "ip -n h$i link add {interface} up type veth peer name void && ip -n h$i link set void up && \
         ip -n h$i address add {address} dev {interface}"
    );
    let job = format!("mpiexec --launcher hydra --launcher-exec on-host -H h1,h2 -n 2 {flags} \"$0\" 40");
    let line = format!("with-hosts 2 bash -c 'for i in 1 2; do {add} || exit; done; timeout 100 {job}' {program}");
    run(&[("RAILMPI_MPI_SHOW_TRAFFIC", "on"), ("RAILMPI_BTL_TCP_CONNECT_TIMEOUT", "2")], &line)
}

#[test]
fn a_bridge_with_one_address_on_every_host_or_a_private_network_of_each_carries_nothing() {
    for (interface, address) in [("docker0", "172.17.0.1/16"), ("tun0", "10.8.$i.2/24")] {
        let outcome = stream_beside(interface, address, "");
        let said = |rail: &str| outcome.stderr.contains(&format!("rail {rail}"));
        assert!(outcome.code == Some(0) && said("eth0") && said("eth1") && !said(interface), "{outcome:#?}");
    }
}

#[test]
fn a_common_subnet_that_leads_nowhere_is_left_out() {
    let outcome = stream_beside("tun0", "10.8.0.$i/24", "");
    assert!(outcome.code == Some(0) && outcome.stderr.contains("rail eth0"), "{outcome:#?}");
}

#[test]
fn with_only_such_an_interface_the_job_ends_and_names_it() {
    for (interface, address) in [("docker0", "172.17.0.1/16"), ("tun0", "10.8.0.$i/24")] {
        let outcome = stream_beside(interface, address, &format!("--mca btl_tcp_if_include {interface}"));
        outcome.failed_saying(&[interface, "h1", "h2", "btl_tcp_if_include"]);
        assert_ne!(outcome.code, Some(124), "{outcome:#?}");
    }
}

#[test]
fn puts_reach_a_sleeping_target_on_libfabric_shm() {
    let (shm, program) =
        ([("RAILMPI_BTL", "self,ofi"), ("RAILMPI_BTL_OFI_PROVIDER", "shm")], Program::new("idle-target"));
    assert_eq!(run(&shm, &format!("mpiexec -n 2 {program}")).clean(), "");
}
