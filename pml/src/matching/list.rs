//! A list in order of age whose entries keep their place in one vector, so that indexes can point at them.

use rustc_hash::FxHashMap;

use super::{SCAN_LIMIT, Selector};

pub(super) const NONE: u32 = u32::MAX;

struct Node<T> {
    older: u32,
    /// The next free node, while this one is free.
    younger: u32,
    selector: Selector,
    value: Option<T>,
}

pub(super) struct List<T> {
    nodes: Vec<Node<T>>,
    oldest: u32,
    youngest: u32,
    free: u32,
    len: u32,
    /// Where [`List::find`] has seen each name. All that is older than an entry which it has seen, it has seen too.
    seen: Option<Box<FxHashMap<u128, u32>>>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), oldest: NONE, youngest: NONE, free: NONE, len: 0, seen: None }
    }
}

impl<T> List<T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        (self.free as usize) < self.nodes.len()
    }

    #[inline(always)]
    pub fn push(&mut self, selector: Selector, value: T) -> u32 {
        let node = Node { older: self.youngest, younger: NONE, selector, value: Some(value) };
        let mut place = self.free;
        if let Some(free) = self.nodes.get_mut(place as usize) {
            self.free = free.younger;
            // A free node has no value to drop.
            std::mem::forget(std::mem::replace(free, node));
        } else {
            place = self.nodes.len() as u32;
            self.nodes.push(node);
        }
        match self.nodes.get_mut(self.youngest as usize) {
            Some(older) => older.younger = place,
            None => self.oldest = place,
        }
        self.youngest = place;
        self.len += 1;
        place
    }

    #[inline(always)]
    pub fn remove(&mut self, place: u32) -> (Selector, T) {
        let node = &mut self.nodes[place as usize];
        let (older, younger) = (node.older, std::mem::replace(&mut node.younger, self.free));
        let entry = (node.selector, node.value.take().expect("the place is in use"));
        self.free = place;
        match self.nodes.get_mut(older as usize) {
            Some(node) => node.younger = younger,
            None => self.oldest = younger,
        }
        match self.nodes.get_mut(younger as usize) {
            Some(node) => node.older = older,
            None => self.youngest = older,
        }
        self.len -= 1;
        entry
    }

    /// One more than the highest place that there has been.
    pub fn capacity(&self) -> usize {
        self.nodes.len()
    }

    #[inline(always)]
    pub fn selector(&self, place: u32) -> Selector {
        self.nodes[place as usize].selector
    }

    #[inline(always)]
    pub fn value_mut(&mut self, place: u32) -> &mut T {
        self.nodes[place as usize].value.as_mut().expect("the place is in use")
    }

    /// The oldest of the first few places whose selector `fits`.
    #[inline(always)]
    pub fn scan(&self, fits: impl Fn(Selector) -> bool) -> Option<u32> {
        let mut place = self.oldest;
        for _ in 0..SCAN_LIMIT {
            let node = self.nodes.get(place as usize)?;
            if fits(node.selector) {
                return Some(place);
            }
            place = node.younger;
        }
        None
    }

    /// Removes the oldest value if its selector `fits`.
    #[inline(always)]
    pub fn pop_if(&mut self, fits: impl Fn(Selector) -> bool) -> Option<T> {
        let node = self.nodes.get_mut(self.oldest as usize).filter(|node| fits(node.selector))?;
        let (value, younger) = (node.value.take(), std::mem::replace(&mut node.younger, self.free));
        (self.free, self.oldest) = (self.oldest, younger);
        match self.nodes.get_mut(younger as usize) {
            Some(node) => node.older = NONE,
            None => self.youngest = NONE,
        }
        self.len -= 1;
        value
    }

    #[inline(always)]
    pub fn value(&self, place: u32) -> &T {
        self.nodes[place as usize].value.as_ref().expect("the place is in use")
    }

    /// The place of the one value with this name. No entry is looked at in two searches.
    pub fn find(&mut self, name: u128, name_of: impl Fn(&T) -> Option<u128>) -> Option<u32> {
        let (seen, mut place) = (self.seen.get_or_insert_default(), self.youngest);
        if seen.len() > 2 * self.len as usize + SCAN_LIMIT {
            **seen = FxHashMap::default();
        }
        while let Some(node) = self.nodes.get(place as usize)
            && node.value.as_ref().and_then(&name_of).is_none_or(|name| seen.insert(name, place) != Some(place))
        {
            place = node.older;
        }
        seen.remove(&name).filter(|&place| self.nodes[place as usize].value.as_ref().and_then(&name_of) == Some(name))
    }

    /// The places and their selectors, oldest first.
    #[inline(always)]
    pub fn places(&self) -> impl Iterator<Item = (u32, Selector)> {
        let mut next = self.oldest;
        std::iter::from_fn(move || {
            let node = self.nodes.get(next as usize)?;
            Some((std::mem::replace(&mut next, node.younger), node.selector))
        })
    }
}
