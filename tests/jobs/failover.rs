//! Rails that die under a job, and peers that only seem to have.

use crate::harness::{Outcome, Program, run};

const QUICK: &[(&str, &str)] = &[("RAILMPI_BTL_TCP_RAIL_TIMEOUT", "3")];
/// How many jobs run at once. They mostly wait.
const TOGETHER: usize = 4;

/// A job on two hosts whose launcher needs no network, and so outlives any rail. It ends with the program's argument.
fn job(program: &Program) -> String {
    format!("mpiexec --mca btl self,tcp -n 2 bash -c 'exec on-host h$((PMI_RANK + 1)) \"$@\"' bash {program}")
}

#[test]
fn a_checked_stream_survives_the_loss_of_either_rail() {
    let program = Program::new("ceaseless");
    let trials = std::env::var("TEST_TRIALS").map_or(TOGETHER, |text| text.parse().unwrap());
    let trial = |number: usize| {
        // Out of its bridge, a link keeps its carrier and drops everything.
        let (rail, way, host) = (number % 2, ["down", "nomaster"][number / 2 % 2], 1 + number / 4 % 2);
        let job = job(&program);
        run(QUICK, &format!("with-hosts 2 lose-rail eth{rail} 'ip link set h{host}-{rail} {way}' {job}")).clean();
    };
    std::thread::scope(|scope| {
        for first in 0..TOGETHER {
            scope.spawn(move || (first..trials).step_by(TOGETHER).for_each(trial));
        }
    });
}

/// Runs the stream on two hosts, and beside it some shell commands in its folder.
fn disturbed(commands: &str) -> Outcome {
    let (program, folder) = (Program::new("ceaseless"), tempfile::TempDir::new().unwrap());
    let script =
        format!("{} . & until test -e running; do sleep 0.1; done; {commands}; touch stop; wait $!", job(&program));
    std::fs::write(folder.path().join("script"), script).unwrap();
    run(QUICK, &format!("cd '{}' && with-hosts 2 bash script", folder.path().display()))
}

#[test]
fn a_peer_that_does_not_read_is_no_dead_rail() {
    disturbed("touch pause; sleep 9; rm pause").clean();
}

#[test]
fn nor_is_it_where_a_firewall_swallows_the_knocks() {
    let rules = "add table ip t; add chain ip t c { type filter hook output priority 0; }; \
                 add rule ip t c tcp flags & rst == rst drop";
    disturbed(&format!("for h in h1 h2; do ip netns exec $h nft '{rules}'; done; touch pause; sleep 9; rm pause"))
        .clean();
}

#[test]
fn a_rail_that_dies_behind_a_full_window_is_noticed() {
    let outcome = disturbed("touch pause; sleep 4; ip link set h2-0 nomaster; sleep 1; rm pause");
    assert!(outcome.code == Some(0) && outcome.stderr.contains("rail eth0"), "{outcome:#?}");
}

#[test]
fn the_loss_of_the_last_rail_is_an_error_that_names_both_ends() {
    let outcome = disturbed("ip link set h2-1 nomaster; ip link set h2-0 nomaster");
    outcome.failed_saying(&["rank 0 on h1", "rank 1 on h2", "has lost", "tcp rail eth"]);
}
