//! Whole ranks on the simulated fabric, in one thread, of which up to three die at random steps.
//!
//! `TEST_SEED=N` replays one seed, and `TEST_SEEDS=N` runs so many.

mod job;
mod program;

use std::task::{Context, Waker};

use railmpi_btl_api::testkit::fabric::{Config, Fabric};

use crate::program::{Decision, History};

/// No seed needs a hundredth of this.
const MOST_STEPS: usize = 5_000_000;

/// Gives whether a rank has died while it was agreeing or shrinking.
fn run(seed: u64) -> bool {
    let mut rng = fastrand::Rng::with_seed(seed);
    // Beyond nine ranks an agreement's tree has three levels.
    let size = if seed.is_multiple_of(8) { rng.u32(10..20) } else { rng.u32(2..8) };
    let fabric = Fabric::new(seed, Config::default());
    let ranks = job::start(&fabric, size);
    let histories = Vec::from_iter(ranks.iter().map(|_| History::default()));
    let start = |(mpi, history)| Some(Box::pin(program::run(mpi, history, seed)));
    let mut programs = Vec::from_iter(ranks.iter().zip(&histories).map(start));
    let mut step = |rank: usize| {
        ranks[rank].catch_up();
        programs[rank].take_if(|it| it.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
        programs[rank].is_none()
    };
    // Low ranks coordinate, so they die most. A death often follows another closely.
    let (mut deaths, mut time) = (Vec::new(), 0);
    for _ in 0..rng.u32(0..=3).min(size - 1) {
        time += rng.usize(0..size as usize * [4, 30, 150][seed as usize % 3]);
        deaths.push((time, rng.usize(0..if seed % 5 < 3 { size.min(3) } else { size } as usize)));
    }
    let (mut living, mut waiting) = (Vec::from_iter(0..size as usize), vec![true; size as usize]);
    let (mut news, mut lengths, mut has_hit_recovery) = (Vec::new(), vec![usize::MAX; size as usize], false);
    for now in 0.. {
        assert!(now < MOST_STEPS, "seed {seed}: ranks {living:?} live, and these still wait: {waiting:?}");
        for (_, victim) in deaths.extract_if(.., |(due, _)| *due <= now) {
            if living.len() > 1 && living.extract_if(.., |rank| *rank == victim).count() == 1 {
                fabric.halt(ranks[victim].job().me);
                (waiting[victim], lengths[victim]) = (false, histories[victim].decisions.borrow().len());
                has_hit_recovery |= histories[victim].is_recovering.get();
                news.extend(living.iter().map(|rank| (now + rng.usize(0..20 * size as usize), *rank, victim)));
            }
        }
        for (_, rank, victim) in news.extract_if(.., |(due, ..)| *due <= now) {
            ranks[rank].declare_dead(ranks[victim].job().me);
        }
        let rank = living[rng.usize(0..living.len())];
        waiting[rank] = !step(rank);
        if !waiting.contains(&true) {
            break;
        }
    }
    // What a rank has been told before its death must hold too.
    let decided = |rank: usize| Vec::from_iter(histories[rank].decisions.borrow().iter().take(lengths[rank]).cloned());
    let whole: Vec<Decision> = decided(living[0]);
    for rank in 0..size as usize {
        let is_consistent =
            if living.contains(&rank) { decided(rank) == whole } else { whole.starts_with(&decided(rank)) };
        assert!(is_consistent, "seed {seed}: rank {rank} has {:?}, and rank {} {whole:?}", decided(rank), living[0]);
    }
    for decision in &whole {
        let lacks_survivor = matches!(decision, Decision::Shrunk(group) if !living.iter().all(|it| group.contains(it)));
        assert!(!lacks_survivor, "seed {seed}: {decision:?} leaves one of {living:?} out");
    }
    // Each ends alone, which frees its descriptors.
    for (rank, mpi) in ranks.iter().enumerate() {
        fabric.halt(mpi.job().me);
        ranks.iter().for_each(|other| mpi.declare_dead(other.job().me));
        assert!((0..MOST_STEPS).any(|_| step(rank)), "seed {seed}: rank {rank} does not end alone");
        mpi.shut_down().unwrap();
    }
    has_hit_recovery
}

#[test]
fn no_survivor_waits_for_ever_and_all_decide_alike() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("TEST_SEED").map_or(0..number("TEST_SEEDS").unwrap_or(10_000), |seed| seed..seed + 1);
    let (count, hits) = (seeds.end - seeds.start, seeds.filter(|seed| run(*seed)).count() as u64);
    println!("{hits} of {count} seeds had a death within an agreement");
    assert!(hits >= count / 10);
}
