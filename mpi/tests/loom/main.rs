//! Every interleaving of the engine's lock, the sleep and the flags of the shared-memory collectives, on their own source.

#[path = "../../../collectives/src/area/flags.rs"]
mod flags;
#[path = "../../src/driver/lock.rs"]
mod lock;
#[path = "../../src/driver/sleep.rs"]
mod sleep;

mod bias;
mod sync;
mod waking;

use loom::thread::{Builder, JoinHandle};

fn explore(preemptions: usize, scenario: impl Fn() + Copy + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.max_duration = Some(std::time::Duration::from_secs(60));
    model.max_branches = 10_000;
    model.check(move || spawn(scenario).join().unwrap());
}

/// A thread whose stack has room for an engine.
fn spawn(work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}
