//! The locks of a window whose ranks map each other.

use std::sync::Arc;

use crate::control::{Control, LockKind};
use crate::sync::yield_now;
use crate::{Payload, explore, spawn};

/// What the target's memory holds once each rank has done its part.
fn after(parts: &[fn(&Control, &Payload)]) -> u64 {
    let target = Arc::new((Control::default(), Payload::default()));
    let start = |&part: &fn(&Control, &Payload)| {
        let target = Arc::clone(&target);
        spawn(move || part(&target.0, &target.1))
    };
    let others: Vec<_> = parts[1..].iter().map(start).collect();
    parts[0](&target.0, &target.1);
    others.into_iter().for_each(|rank| rank.join().unwrap());
    target.1.0.get()
}

fn accumulate(control: &Control, memory: &Payload) {
    control.atomically(|| false, || memory.0.set(memory.0.get() + 1));
}

fn locked(control: &Control, kind: LockKind, access: impl FnOnce()) {
    let ticket = control.take_ticket(kind);
    while !control.may_enter(ticket, kind) {
        yield_now();
    }
    access();
    control.leave(kind);
}

fn write(control: &Control, memory: &Payload) {
    locked(control, LockKind::Exclusive, || memory.0.set(memory.0.get() + 1));
}

fn read(control: &Control, memory: &Payload) {
    locked(control, LockKind::Shared, || _ = memory.0.get());
}

#[test]
fn accumulates_exclude_each_other() {
    explore(3, || assert_eq!(after(&[accumulate, accumulate]), 2));
}

#[test]
fn an_exclusive_lock_orders_its_accesses_with_those_under_any_other() {
    explore(3, || assert_eq!(after(&[write, write]), 2));
    explore(3, || assert_eq!(after(&[write, read]), 1));
    explore(3, || assert_eq!(after(&[read, write]), 1));
}
