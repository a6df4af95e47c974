//! Turns two readings of the board into a report.
//!
//! A rank is stuck only if both readings agree, and every rank that could end one of its waits is stuck or gone.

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
    let deadlocked: Vec<_> = (0..stuck.len()).filter(|rank| stuck[*rank].is_some()).collect();
    if let Some(cycle) = deadlocked.iter().find_map(|first| cycle_from(*first, &stuck)) {
        let steps: Vec<_> = cycle.iter().map(|rank| format!("rank {rank}")).collect();
        _ = writeln!(report, "  deadlock: {} waits for {}", steps[0], steps[1..].join(", which waits for "));
    } else if deadlocked.iter().any(|rank| stuck[*rank].is_some_and(|state| !state.waits.is_empty())) {
        _ = writeln!(
            report,
            "  deadlock: every rank that could release {} is blocked or has exited",
            list(&deadlocked)
        );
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

/// The cycle that following the waits of `first` leads into, with its first rank repeated at the end.
fn cycle_from(first: usize, stuck: &[Option<&WaitState>]) -> Option<Vec<usize>> {
    let mut path = vec![first];
    loop {
        let mut peers = stuck[*path.last()?]?.waits.iter().filter_map(|wait| Some(wait.peer? as usize));
        let next = peers.find(|peer| matches!(stuck.get(*peer), Some(Some(_))))?;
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
    fn ranks_that_ran_between_the_readings_are_not_stuck() {
        let reading = |sleeps| [receiving(0, Some(1)), receiving(sleeps, Some(0))];
        assert!(!explain(&reading(0), &reading(1)).contains("deadlock"));
    }
}
