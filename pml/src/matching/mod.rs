//! The queues of posted receives and unexpected messages, one pair for each context.
//!
//! Both are lists in order of age, and are searched from the oldest entry. A search that passes more than a few entries
//! builds a hash index, which makes every later one take constant time, wildcards included, until the list is empty.

mod index;
mod list;
mod posted;
mod unexpected;

use rustc_hash::FxHashMap;
use slab::Slab;

pub use posted::Posted;
pub use unexpected::Unexpected;

use crate::{Alarm, Forecast, Message, RequestId};

/// In a [`Selector`], any source or any tag.
pub const ANY: i32 = -1;
/// How many entries a search looks at before it turns to an index.
const SCAN_LIMIT: usize = 8;

/// A source and a tag. In what a receive asks for, either may be [`ANY`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    /// The sender's rank in the context.
    pub source: i32,
    /// The tag.
    pub tag: i32,
}

impl Selector {
    #[inline(always)]
    pub(crate) fn accepts(self, message: Self) -> bool {
        (self.source == message.source || self.source == ANY) && (self.tag == message.tag || self.tag == ANY)
    }

    /// Which fields are wildcards: a number below four.
    #[inline(always)]
    fn class(self) -> usize {
        usize::from(self.source == ANY) | usize::from(self.tag == ANY) << 1
    }

    /// The selector of this class that accepts a message.
    #[inline(always)]
    fn widened(self, class: usize) -> Self {
        Self {
            source: if class & 1 == 0 { self.source } else { ANY },
            tag: if class & 2 == 0 { self.tag } else { ANY },
        }
    }

    #[inline(always)]
    fn key(self) -> u64 {
        u64::from(self.source as u32) << 32 | u64::from(self.tag as u32)
    }
}

/// What senders call a [`Context`] of a receiver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContextId(pub u32);

/// A space of messages that match only each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    id: ContextId,
    slot: u32,
}

impl Context {
    /// What senders must put into their envelopes.
    pub fn id(self) -> ContextId {
        self.id
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    pub id: ContextId,
    pub posted: Posted<RequestId>,
    pub unexpected: Unexpected<Message>,
    /// Whether the context only lives on until its posted receives are matched.
    pub retired: bool,
    /// Whether it has no fast path: it is retired, has a forecast, or is matched in a rail.
    pub is_special: bool,
    pub forecast: Option<Forecast>,
    pub alarm: Option<Alarm>,
}

#[derive(Default)]
pub(crate) struct Contexts {
    queues: Slab<Queues>,
    slots: FxHashMap<ContextId, u32>,
    /// The context of the last arrival.
    recent: Option<Context>,
    are_all_special: bool,
}

impl Contexts {
    pub fn open(&mut self, id: ContextId) -> Context {
        let slot = self.queues.insert(Queues { id, is_special: self.are_all_special, ..Queues::default() }) as u32;
        assert!(self.slots.insert(id, slot).is_none(), "the context is open already");
        Context { id, slot }
    }

    pub fn make_all_special(&mut self) {
        self.are_all_special = true;
        self.queues.iter_mut().for_each(|(_, queues)| queues.is_special = true);
    }

    pub fn is_open(&self, id: ContextId) -> bool {
        self.slots.contains_key(&id)
    }

    pub fn remove(&mut self, id: ContextId) {
        self.recent = None;
        if let Some(slot) = self.slots.remove(&id) {
            self.queues.remove(slot as usize);
        }
    }

    #[inline(always)]
    pub fn of(&mut self, context: Context) -> &mut Queues {
        &mut self.queues[context.slot as usize]
    }

    #[inline(always)]
    pub fn find(&mut self, id: ContextId) -> Option<&mut Queues> {
        let context = match self.recent {
            Some(recent) if recent.id == id => recent,
            _ => *self.recent.insert(Context { id, slot: *self.slots.get(&id)? }),
        };
        Some(self.of(context))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Queues> {
        self.queues.iter().map(|(_, queues)| queues)
    }
}
