//! Receives that wait for a message. An arrival belongs to the oldest one that accepts it.

use super::index::Index;
use super::list::List;
use super::{SCAN_LIMIT, Selector};

/// Each receive is filed under its own selector, so an arrival looks under the four that accept it.
#[derive(Default)]
struct Filing {
    index: Index,
    /// How many receives there are of each class, so that an empty one costs no look-up.
    classes: [u32; 4],
    ages: Vec<u64>,
    clock: u64,
}

impl Filing {
    fn push(&mut self, selector: Selector, place: u32) {
        self.index.push(selector, place);
        self.classes[selector.class()] += 1;
        self.clock += 1;
        self.ages.resize(self.ages.len().max(place as usize + 1), 0);
        self.ages[place as usize] = self.clock;
    }
}

/// The posted receives of one context.
pub struct Posted<T> {
    list: List<T>,
    indexed: bool,
    /// Kept while it is not in use, for the sake of its memory.
    filing: Option<Box<Filing>>,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { list: List::default(), indexed: false, filing: None }
    }
}

impl<T> Posted<T> {
    /// Adds the youngest receive.
    #[inline(always)]
    pub fn push(&mut self, wanted: Selector, receive: T) {
        let place = self.list.push(wanted, receive);
        if self.indexed {
            self.filing.get_or_insert_default().push(wanted, place);
        }
    }

    /// Removes the receive that a message belongs to.
    #[inline(always)]
    pub fn take(&mut self, message: Selector) -> Option<T> {
        if !self.indexed {
            let found = self.list.places().take(SCAN_LIMIT).find(|(_, wanted)| wanted.accepts(message));
            if let Some((place, _)) = found {
                return Some(self.list.remove(place).1);
            } else if self.list.len() <= SCAN_LIMIT {
                return None;
            }
        }
        self.take_by_index(message)
    }

    #[inline(never)]
    fn take_by_index(&mut self, message: Selector) -> Option<T> {
        let filing = self.filing.get_or_insert_default();
        if !std::mem::replace(&mut self.indexed, true) {
            self.list.places().for_each(|(place, wanted)| filing.push(wanted, place));
        }
        let classes = (0..4).filter(|&class| filing.classes[class] != 0);
        let candidates = classes.filter_map(|class| filing.index.oldest(message.widened(class)));
        let oldest = candidates.min_by_key(|&place| filing.ages[place as usize])?;
        Some(self.remove(oldest))
    }

    fn remove(&mut self, place: u32) -> T {
        let (wanted, receive) = self.list.remove(place);
        if let (true, Some(filing)) = (self.indexed, &mut self.filing) {
            filing.index.remove(wanted, place);
            filing.classes[wanted.class()] -= 1;
            self.indexed = self.list.len() != 0;
        }
        receive
    }

    /// Removes the oldest receive that `is_it` recognises.
    pub fn withdraw(&mut self, is_it: impl Fn(&T) -> bool) -> Option<T> {
        let (place, _) = self.list.places().find(|&(place, _)| is_it(self.list.value(place)))?;
        Some(self.remove(place))
    }

    /// How many receives wait.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// What they wait for, oldest first.
    pub fn selectors(&self) -> impl Iterator<Item = Selector> {
        self.list.places().map(|(_, wanted)| wanted)
    }
}
