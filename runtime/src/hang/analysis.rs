//! Turns two readings of the board into a report.
//!
//! A rank is stuck only if both readings agree, and every rank that could end one of its waits is stuck or gone.
//! Stuck ranks are deadlocked only if they wait in a cycle, whichever of their operations they really wait for.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Status, WaitState};

/// Describes each rank, and any deadlock. The readings hold one status for each rank, and lie some time apart.
pub fn explain(earlier: &[Status], later: &[Status]) -> String {
    let mut groups = BTreeMap::<String, Vec<usize>>::new();
    let mut stuck: Vec<Option<&WaitState>> = vec![None; later.len()];
    for (rank, (before, now)) in earlier.iter().zip(later).enumerate() {
        let text = match (before, now) {
            (_, Status::Exited) => "exited".into(),
            (_, Status::Blocked(_, state)) if before == now => stuck[rank].insert(state).to_string(),
            (_, Status::Blocked(_, state)) | (Status::Blocked(_, state), _) => format!("running, lately {state}"),
            _ => "outside MPI, or polling".into(),
        };
        groups.entry(text).or_default().push(rank);
    }
    let mut groups: Vec<_> = groups.into_iter().map(|(text, ranks)| (ranks, text)).collect();
    groups.sort();
    let mut report = String::new();
    for (ranks, text) in groups {
        _ = writeln!(report, "  {}: {text}", list(&ranks));
    }

    release_the_hopeful(&mut stuck, later);
    let ranks_of = |stuck: &[Option<&WaitState>]| (0..stuck.len()).filter(|rank| stuck[*rank].is_some()).collect();
    let hopeless: Vec<_> = ranks_of(&stuck);
    let has_waits = stuck.iter().flatten().any(|state| !state.waits.is_empty());
    keep_the_knot(&mut stuck);
    let knot: Vec<_> = ranks_of(&stuck);
    if let Some(cycle) = knot.iter().find_map(|first| cycle_from(*first, &stuck)) {
        let steps: Vec<_> = cycle.iter().map(|rank| format!("rank {rank}")).collect();
        _ = writeln!(report, "  deadlock: {} waits for {}", steps[0], steps[1..].join(", which waits for "));
    } else if stuck.iter().flatten().any(|state| !state.waits.is_empty()) {
        _ = writeln!(report, "  deadlock: only {} could end the waits of {0}", list(&knot));
    } else if has_waits {
        _ = writeln!(report, "  stuck: every rank that could release {} is blocked or has exited", list(&hopeless));
    }
    report
}

/// Clears each rank that some running rank may yet release, directly or through others.
fn release_the_hopeful(stuck: &mut [Option<&WaitState>], statuses: &[Status]) {
    loop {
        let runs: Vec<_> =
            stuck.iter().zip(statuses).map(|(state, now)| state.is_none() && *now != Status::Exited).collect();
        let anyone = runs.contains(&true);
        // A peer outside this job may be running.
        let may_act = |peer: Option<u32>| peer.map_or(anyone, |peer| runs.get(peer as usize) != Some(&false));
        let hopeful = |state: &mut &WaitState| {
            state.waits.is_empty() && anyone || state.waits.iter().any(|wait| may_act(wait.peer))
        };
        if stuck.iter_mut().filter_map(|state| state.take_if(hopeful)).count() == 0 {
            return;
        }
    }
}

/// Clears each rank whose wait may lead to one that has exited.
fn keep_the_knot(stuck: &mut [Option<&WaitState>]) {
    loop {
        let members: Vec<_> = stuck.iter().map(Option::is_some).collect();
        let has_company = members.iter().filter(|member| **member).count() > 1;
        let stays = |peer: Option<u32>| peer.map_or(has_company, |peer| members.get(peer as usize) == Some(&true));
        let leaves = |state: &mut &WaitState| !state.waits.iter().all(|wait| stays(wait.peer));
        if stuck.iter_mut().filter_map(|state| state.take_if(leaves)).count() == 0 {
            return;
        }
    }
}

/// The cycle that `first` leads into, with its first rank repeated at the end. It passes only through ranks whose
/// operations all have one peer, since any other might be waiting for another.
fn cycle_from(first: usize, stuck: &[Option<&WaitState>]) -> Option<Vec<usize>> {
    let mut path = vec![first];
    loop {
        let waits = &stuck[*path.last()?]?.waits;
        let next = waits.first()?.peer.filter(|peer| waits.iter().all(|wait| wait.peer == Some(*peer)))? as usize;
        let seen = path.iter().position(|rank| *rank == next);
        path.push(next);
        if let Some(start) = seen {
            return Some(path.split_off(start));
        }
    }
}

fn list(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hang::{Envelope, Wait, WaitKind};

    fn receiving(sleeps: u64, peer: Option<u32>) -> Status {
        let waits = vec![Wait { kind: WaitKind::Receive, peer, tag: Some(77), comm: "world".into() }];
        let unmatched = [(1, "world"), (9, "other")];
        let unmatched = unmatched.map(|(source, comm)| Envelope { source, tag: 78, comm: comm.into(), bytes: 4 });
        Status::Blocked(sleeps, WaitState { call: "MPI_Recv".into(), waits, unmatched: unmatched.into() })
    }

    #[test]
    fn a_cycle_is_a_deadlock_even_while_others_run() {
        let board = [receiving(0, Some(1)), receiving(0, Some(0)), Status::Outside, Status::Outside];
        let report = explain(&board, &board);
        assert!(report.contains("deadlock: rank 0 waits for rank 1, which waits for rank 0"), "{report}");
        assert!(report.contains("ranks 2-3: outside MPI"), "{report}");
        assert!(report.contains("from rank 1 with tag 78") && !report.contains("rank 9"), "{report}");
    }

    #[test]
    fn a_wildcard_is_stuck_only_when_no_sender_runs() {
        for (third, deadlock) in [(Status::Outside, false), (Status::Exited, true)] {
            let board = [receiving(0, None), receiving(0, Some(0)), third];
            assert_eq!(explain(&board, &board).contains("deadlock"), deadlock);
        }
    }

    #[test]
    fn an_operation_that_may_be_unrelated_names_no_cycle() {
        let Status::Blocked(_, mut state) = receiving(0, Some(0)) else { unreachable!() };
        state.waits.insert(0, Wait { kind: WaitKind::Send, peer: Some(1), tag: Some(5), comm: "world".into() });
        for (first, verdict) in [(Status::Exited, "stuck: "), (receiving(0, Some(1)), "deadlock: only ranks 0-1")] {
            let board = [first, Status::Blocked(0, state.clone())];
            let report = explain(&board, &board);
            assert!(report.contains(verdict) && !report.contains("waits for rank"), "{report}");
        }
    }

    #[test]
    fn ranks_that_ran_between_the_readings_are_not_stuck() {
        let reading = |sleeps| [receiving(0, Some(1)), receiving(sleeps, Some(0))];
        assert!(!explain(&reading(0), &reading(1)).contains("deadlock"));
    }
}
