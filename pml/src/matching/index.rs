//! A hash table over the places of a list. Each bucket is a chain of them, oldest first.

use super::Selector;
use super::list::{List, NONE};

#[derive(Clone, Copy)]
struct Ends {
    older: u32,
    younger: u32,
}

const EMPTY: Ends = Ends { older: NONE, younger: NONE };

#[derive(Default)]
pub(super) struct Index {
    /// A power of two of them, and at least as many as the list has places.
    chains: Vec<Ends>,
    /// The neighbours of each place in its chain.
    links: Vec<Ends>,
    /// The fields that are ignored in filing, as in [`Selector::widened`].
    class: usize,
}

impl Index {
    #[inline(always)]
    fn bucket(&self, selector: Selector) -> usize {
        // The high bits of the product depend on all bits of the key.
        let hash = selector.widened(self.class).key().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((u128::from(hash) * self.chains.len() as u128) >> 64) as usize
    }

    /// Files a whole list in an index that is empty.
    pub fn fill<T>(&mut self, list: &List<T>, class: usize) {
        self.class = class;
        if self.chains.len() < list.capacity() {
            let len = list.capacity().next_power_of_two();
            (self.chains, self.links) = (vec![EMPTY; len], vec![EMPTY; len]);
        }
        list.places().for_each(|(place, selector)| self.link(selector, place));
    }

    /// Files the youngest place of a list.
    #[inline]
    pub fn push<T>(&mut self, list: &List<T>, selector: Selector, place: u32) {
        if (place as usize) < self.links.len() { self.link(selector, place) } else { self.fill(list, self.class) }
    }

    #[inline(always)]
    fn link(&mut self, selector: Selector, place: u32) {
        let bucket = self.bucket(selector);
        let chain = &mut self.chains[bucket];
        let older = std::mem::replace(&mut chain.younger, place);
        self.links[place as usize] = Ends { older, younger: NONE };
        match self.links.get_mut(older as usize) {
            Some(link) => link.younger = place,
            None => chain.older = place,
        }
    }

    /// The oldest place that is filed under this selector.
    #[inline(always)]
    pub fn oldest<T>(&self, list: &List<T>, selector: Selector) -> Option<u32> {
        let mut place = self.chains[self.bucket(selector)].older;
        loop {
            let link = self.links.get(place as usize)?;
            if list.selector(place).widened(self.class) == selector {
                return Some(place);
            }
            place = link.younger;
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, selector: Selector, place: u32) {
        let (Ends { older, younger }, bucket) = (self.links[place as usize], self.bucket(selector));
        match self.links.get_mut(older as usize) {
            Some(link) => link.younger = younger,
            None => self.chains[bucket].older = younger,
        }
        match self.links.get_mut(younger as usize) {
            Some(link) => link.older = older,
            None => self.chains[bucket].younger = older,
        }
    }
}
