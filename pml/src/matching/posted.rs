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
    fn count(&mut self, selector: Selector, place: u32) {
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
        let (is_indexed, place) = (self.indexed, self.list.push(wanted, receive));
        if is_indexed {
            self.file(wanted, place);
        }
    }

    /// Whether a push would neither grow the list nor file anything.
    #[inline(always)]
    pub(crate) fn has_plain_room(&self) -> bool {
        !self.indexed && self.list.has_room()
    }

    #[inline(never)]
    fn file(&mut self, wanted: Selector, place: u32) {
        let filing = self.filing.get_or_insert_default();
        filing.index.push(&self.list, wanted, place);
        filing.count(wanted, place);
    }

    /// Removes the receive that a message belongs to.
    #[inline(always)]
    pub fn take(&mut self, message: Selector) -> Option<T> {
        let oldest = if self.indexed { None } else { self.list.pop_if(|wanted| wanted.accepts(message)) };
        if oldest.is_some() { oldest } else { self.search(message) }
    }

    #[inline(never)]
    fn search(&mut self, message: Selector) -> Option<T> {
        if !self.indexed {
            let found = self.list.scan(|wanted| wanted.accepts(message));
            if found.is_some() || self.list.len() <= SCAN_LIMIT {
                return found.map(|place| self.list.remove(place).1);
            }
            self.build_index();
        }
        let (filing, mut oldest) = (self.filing.as_ref()?, None::<u32>);
        for class in 0..4 {
            if filing.classes[class] != 0
                && let Some(place) = filing.index.oldest(&self.list, message.widened(class))
                && oldest.is_none_or(|other| filing.ages[place as usize] < filing.ages[other as usize])
            {
                oldest = Some(place);
            }
        }
        Some(self.remove(oldest?))
    }

    #[inline(never)]
    fn build_index(&mut self) {
        self.indexed = true;
        let filing = self.filing.get_or_insert_default();
        filing.index.fill(&self.list, 0);
        self.list.places().for_each(|(place, wanted)| filing.count(wanted, place));
    }

    #[inline(always)]
    fn remove(&mut self, place: u32) -> T {
        let (wanted, receive) = self.list.remove(place);
        if let (true, Some(filing)) = (self.indexed, &mut self.filing) {
            filing.index.remove(wanted, place);
            filing.classes[wanted.class()] -= 1;
            self.indexed = self.list.len() != 0;
        }
        receive
    }

    /// Removes the one receive with this name.
    pub fn withdraw(&mut self, name: u128, name_of: impl Fn(&T) -> Option<u128>) -> Option<T> {
        let place = self.list.find(name, name_of)?;
        Some(self.remove(place))
    }

    /// How many receives wait.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.list.len()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (Selector, &T)> {
        self.list.places().map(|(place, wanted)| (wanted, self.list.value(place)))
    }

    /// What they wait for, oldest first.
    pub fn selectors(&self) -> impl Iterator<Item = Selector> {
        self.list.places().map(|(_, wanted)| wanted)
    }
}
