//! Messages that wait for a receive. A receive takes the oldest one that it accepts.

use super::index::Index;
use super::list::List;
use super::{SCAN_LIMIT, Selector};

/// The classes of selector that can miss the oldest message: all but the one with two wildcards.
const CLASSES: usize = 3;

/// The unexpected messages of one context.
pub struct Unexpected<T> {
    list: List<T>,
    /// One bit for each class of selector under which every message is filed.
    indexed: u8,
    indexes: Option<Box<[Index; CLASSES]>>,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { list: List::default(), indexed: 0, indexes: None }
    }
}

impl<T> Unexpected<T> {
    /// Adds the youngest message.
    #[inline]
    pub fn push(&mut self, label: Selector, message: T) {
        self.keep(label, message);
    }

    #[inline(always)]
    pub(crate) fn keep(&mut self, label: Selector, message: T) -> &mut T {
        let place = self.list.push(label, message);
        self.each_index(|index, list| index.push(list, label, place));
        self.list.value_mut(place)
    }

    #[inline(always)]
    fn each_index(&mut self, mut update: impl FnMut(&mut Index, &List<T>)) {
        let mut classes = self.indexed;
        while let (1.., Some(indexes)) = (classes, &mut self.indexes) {
            update(&mut indexes[classes.trailing_zeros() as usize], &self.list);
            classes &= classes - 1;
        }
    }

    /// The place of the message that a receive would take.
    #[inline(always)]
    fn find(&mut self, wanted: Selector) -> Option<u32> {
        if self.count() == 0 { None } else { self.search(wanted) }
    }

    #[inline(never)]
    fn search(&mut self, wanted: Selector) -> Option<u32> {
        let class = wanted.class();
        if self.indexed & 1 << class == 0 {
            let found = self.list.scan(|label| wanted.accepts(label));
            if found.is_some() || self.list.len() <= SCAN_LIMIT {
                return found;
            }
            self.indexed |= 1 << class;
            self.indexes.get_or_insert_default()[class].fill(&self.list, class);
        }
        self.indexes.as_ref()?[class].oldest(&self.list, wanted)
    }

    #[inline(always)]
    fn remove(&mut self, place: u32) -> T {
        let (label, message) = self.list.remove(place);
        self.each_index(|index, _| index.remove(label, place));
        if self.list.len() == 0 {
            self.indexed = 0;
        }
        message
    }

    /// The message that a receive would take.
    #[inline(always)]
    pub fn peek(&mut self, wanted: Selector) -> Option<&T> {
        self.find(wanted).map(|place| self.list.value(place))
    }

    /// Removes the message that a receive takes.
    #[inline(always)]
    pub fn take(&mut self, wanted: Selector) -> Option<T> {
        self.find(wanted).map(|place| self.remove(place))
    }

    /// Removes the one message with this name.
    pub fn withdraw(&mut self, name: u128, name_of: impl Fn(&T) -> Option<u128>) -> Option<T> {
        let place = self.list.find(name, name_of)?;
        Some(self.remove(place))
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = Selector> {
        self.list.places().map(|(_, label)| label)
    }

    /// How many messages wait.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// The messages, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.list.places().map(|(place, _)| self.list.value(place))
    }
}
