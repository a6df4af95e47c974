//! Messages that have arrived before their receive, and the memory that holds their payloads.

use crate::lane::LaneId;
use crate::matching::Selector;
use crate::wire::Rts;
use crate::{ContextId, RequestId};

/// The longest payload that is kept within its envelope. It needs no credit, since envelopes are never refused.
pub(crate) const TINY: usize = 40;

/// What a probe learns of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The sender's rank.
    pub source: i32,
    /// The tag.
    pub tag: i32,
    /// The length of the payload in bytes.
    pub len: usize,
}

impl Summary {
    pub(crate) fn new(label: Selector, len: usize) -> Self {
        Self { source: label.source, tag: label.tag, len }
    }
}

#[derive(Debug)]
pub(crate) enum Payload {
    Tiny([u8; TINY]),
    /// `withheld` is the credit that its sender gets back once it is received.
    Buffered {
        bytes: Vec<u8>,
        withheld: usize,
    },
    /// Still with the sender.
    Rts(Rts),
    /// On its way to this room, or there.
    Late(usize),
}

/// Room that has been granted to a starved send.
pub(crate) struct Room {
    pub lane: LaneId,
    pub len: usize,
    pub occupant: Occupant,
}

pub(crate) enum Occupant {
    Nothing,
    Payload(Vec<u8>),
    Receive(RequestId),
    /// The message has been thrown away.
    Unwanted,
}

/// A message that no receive has taken.
#[derive(Debug)]
pub struct Message {
    pub(crate) summary: Summary,
    pub(crate) context: ContextId,
    pub(crate) lane: LaneId,
    /// The id of a synchronous eager send, which waits for word of the match.
    pub(crate) sync: Option<u64>,
    pub(crate) payload: Payload,
}

impl Message {
    /// Its source, tag and length.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// Its context.
    pub fn context(&self) -> ContextId {
        self.context
    }

    /// Its payload, if that is here and its sender waits for nothing. It may then go to [`Engine::discard`].
    ///
    /// [`Engine::discard`]: crate::Engine::discard
    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.payload {
            Payload::Tiny(bytes) if self.sync.is_none() => Some(&bytes[..self.summary.len]),
            Payload::Buffered { bytes, .. } if self.sync.is_none() => Some(bytes),
            _ => None,
        }
    }

    /// The id by which its sender may cancel it.
    pub(crate) fn send(&self) -> Option<u64> {
        if let Payload::Rts(rts) = &self.payload { Some(rts.send) } else { self.sync }
    }
}

/// Payload buffers that are free again, by the power of two of their capacity.
#[derive(Default)]
pub(crate) struct Pool {
    classes: Vec<Vec<Vec<u8>>>,
    idle_bytes: usize,
}

impl Pool {
    const MOST_IDLE_BYTES: usize = 8 << 20;

    /// The memory that a payload of `len` bytes takes.
    pub fn footprint(len: usize) -> usize {
        len.next_power_of_two()
    }

    pub fn copy_of(&mut self, payload: &[u8]) -> Vec<u8> {
        let capacity = Self::footprint(payload.len());
        let idle = self.classes.get_mut(capacity.ilog2() as usize).and_then(Vec::pop);
        let mut bytes = idle.inspect(|_| self.idle_bytes -= capacity).unwrap_or_else(|| Vec::with_capacity(capacity));
        bytes.extend_from_slice(payload);
        bytes
    }

    pub fn recycle(&mut self, mut bytes: Vec<u8>) {
        let capacity = Self::footprint(bytes.len());
        if self.idle_bytes + capacity <= Self::MOST_IDLE_BYTES {
            let class = capacity.ilog2() as usize;
            self.classes.resize_with(self.classes.len().max(class + 1), Vec::new);
            bytes.clear();
            self.classes[class].push(bytes);
            self.idle_bytes += capacity;
        }
    }
}
