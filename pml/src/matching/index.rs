//! For each selector, the places of a list that are filed under it, oldest first.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Selector;
use super::list::NONE;

#[derive(Clone, Copy)]
struct Ends {
    older: u32,
    younger: u32,
}

#[derive(Default)]
pub(super) struct Index {
    chains: FxHashMap<u64, Ends>,
    /// The neighbours of each place in its chain.
    links: Vec<Ends>,
}

impl Index {
    pub fn push(&mut self, selector: Selector, place: u32) {
        let chain = self.chains.entry(selector.key()).or_insert(Ends { older: place, younger: NONE });
        let link = Ends { older: std::mem::replace(&mut chain.younger, place), younger: NONE };
        self.links.resize(self.links.len().max(place as usize + 1), link);
        self.links[place as usize] = link;
        if let Some(older) = self.links.get_mut(link.older as usize) {
            older.younger = place;
        }
    }

    pub fn oldest(&self, selector: Selector) -> Option<u32> {
        self.chains.get(&selector.key()).map(|chain| chain.older)
    }

    pub fn remove(&mut self, selector: Selector, place: u32) {
        let Ends { older, younger } = self.links[place as usize];
        let Entry::Occupied(mut chain) = self.chains.entry(selector.key()) else { unreachable!("the place is filed") };
        match self.links.get_mut(older as usize) {
            Some(link) => link.younger = younger,
            None => chain.get_mut().older = younger,
        }
        match self.links.get_mut(younger as usize) {
            Some(link) => link.older = older,
            None => chain.get_mut().younger = older,
        }
        if chain.get().older == NONE {
            chain.remove();
        }
    }
}
