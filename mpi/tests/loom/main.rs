//! Every interleaving of the engine's lock, the sleep, an area's flags and gate, a window's locks and the announcement
//! of a verbs ring, on their own source.

#[path = "../../../btl-verbs/src/rail/announcement.rs"]
mod announcement;
#[path = "../../src/window/control.rs"]
mod control;
#[path = "../../../collectives/src/area/flags.rs"]
mod flags;
#[path = "../../../collectives/src/area/gate.rs"]
mod gate;
#[path = "../../src/driver/lock.rs"]
mod lock;
#[path = "../../src/driver/sleep.rs"]
mod sleep;

mod adapter;
mod areas;
mod bias;
mod sync;
mod waking;
mod windows;

use loom::thread::{Builder, JoinHandle};

/// Bytes of shared memory that a protocol guards.
#[derive(Default)]
struct Payload(loom::cell::Cell<u64>);

// SAFETY: loom fails a model in which two accesses are not ordered.
unsafe impl Sync for Payload {}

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
