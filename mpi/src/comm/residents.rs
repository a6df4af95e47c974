//! The bound on the memory that a process's areas hold for long payloads.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

/// The least and the most bytes. The budget grows whenever an area that had to go comes back, as the program then takes
/// turns among more communicators than fit.
const BUDGET: (usize, usize) = (8 << 20, 128 << 20);

pub(crate) trait Resident: Send + Sync {
    /// Gives its memory back, unless it is in use, and says whether it has.
    fn retire(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct Residents {
    /// With their bytes, from the one that has grown longest ago.
    queue: VecDeque<(Weak<dyn Resident>, usize)>,
    raise: usize,
}

impl Residents {
    /// One of them has grown to `bytes`, perhaps after it had to go.
    pub fn admit(&mut self, resident: &Arc<dyn Resident>, bytes: usize, is_back: bool) {
        let newest = Arc::downgrade(resident);
        self.queue.retain(|(other, _)| other.strong_count() != 0 && !other.ptr_eq(&newest));
        self.raise = (self.raise + if is_back { bytes } else { 0 }).min(BUDGET.1 - BUDGET.0);
        let held: usize = self.queue.iter().map(|(_, bytes)| bytes).sum();
        let mut excess = (held + bytes).saturating_sub(BUDGET.0 + self.raise);
        self.queue.retain(|(other, bytes)| {
            let goes = excess != 0 && other.upgrade().is_none_or(|other| other.retire());
            excess -= if goes { excess.min(*bytes) } else { 0 };
            !goes
        });
        self.queue.push_back((newest, bytes));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    impl Resident for AtomicU32 {
        fn retire(&self) -> bool {
            self.fetch_add(1, Relaxed);
            true
        }
    }

    #[test]
    fn the_oldest_go_until_the_program_shows_that_it_needs_them() {
        let (mut residents, areas) = (Residents::default(), [(); 6].map(|()| Arc::new(AtomicU32::new(0))));
        let mut admit = |index: usize, is_back| residents.admit(&(Arc::clone(&areas[index]) as _), 2 << 20, is_back);
        (0..6).for_each(|index| admit(index, false));
        (0..2).for_each(|index| admit(index, true));
        assert_eq!(areas.each_ref().map(|area| area.load(Relaxed)), [1, 1, 0, 0, 0, 0]);
    }
}
