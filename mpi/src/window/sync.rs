//! The primitives that a target's control words are built from. The loom tests put loom's in their place.

pub(super) use std::hint::spin_loop;
pub(super) use std::sync::atomic::{AtomicBool, AtomicU64};
pub(super) use std::thread::yield_now;
