//! The lock. Loom fails a model in which two accesses to the value are not ordered.

use std::sync::Arc;

use crate::lock::{Lock, Rest};
use crate::{explore, spawn};

fn add_one(lock: &Lock<u32>) -> Rest {
    let (mut value, rest) = lock.lock_as_owner().map_or_else(|| lock.lock_slowly(), |guard| (guard, Rest::Unchanged));
    *value += 1;
    rest
}

#[test]
fn a_second_thread_takes_the_bias_away() {
    explore(4, || {
        let lock = Arc::new(Lock::new(0));
        let other = Arc::clone(&lock);
        let other = spawn(move || _ = [add_one(&other), add_one(&other)]);
        _ = [add_one(&lock), add_one(&lock)];
        other.join().unwrap();
        assert!(lock.is_shared());
        assert_eq!(*lock.lock_slowly().0, 4);
    });
}

#[test]
fn the_program_gets_a_borrowed_bias_back_and_ends_every_rest() {
    explore(4, || {
        let (lock, has_rested) = (Arc::new(Lock::new(0)), Arc::new(std::sync::OnceLock::new()));
        let (theirs, rests) = (Arc::clone(&lock), Arc::clone(&has_rested));
        let progress = spawn(move || {
            if theirs.try_borrow() {
                let mut value = theirs.lock_slowly().0;
                *value += 10;
                if *rests.get_or_init(|| !value.is_recalled()) { value.rest() } else { value.give_back() }
            }
        });
        let mut rests = vec![add_one(&lock), add_one(&lock)];
        progress.join().unwrap();
        rests.push(add_one(&lock));
        let ended = rests.iter().filter(|rest| **rest == Rest::Ended).count();
        assert_eq!(ended, usize::from(has_rested.get() == Some(&true)));
        assert!(!lock.try_resume());
        assert_eq!(*lock.lock_as_owner().expect("the bias is back"), if has_rested.get().is_some() { 13 } else { 3 });
    });
}

/// The program has passed its first look at the bias, and only then gets on with entering.
#[test]
fn a_borrow_that_fails_lets_nobody_pass_the_work_of_the_one_before() {
    explore(4, || {
        let lock = Arc::new(Lock::new(0));
        let theirs = Arc::clone(&lock);
        let progress = spawn(move || {
            for _ in 0..2 {
                if theirs.try_borrow() {
                    let mut value = theirs.lock_slowly().0;
                    *value += 10;
                    value.give_back();
                }
            }
        });
        add_one(&lock);
        progress.join().unwrap();
        assert_eq!(*lock.lock_slowly().0 % 10, 1);
    });
}
