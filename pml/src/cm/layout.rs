//! How an envelope becomes a tag.
//!
//! From the top: one bit for a stub, the context, the sender's rank in the job, and the program's tag. The sender's
//! rank in the communicator is not needed for matching, and travels as the label's data, below a count of the sender's
//! messages. That shows the receiver how many it has passed over.

use railmpi_btl_api::{Error, Label, Pattern};

use super::Limits;
use crate::{ANY, ContextId, Envelope, PeerId, Selector};

/// The standard promises tags up to 32,767. Tags with the highest bit are left to the library, and so never fit.
const TAG_BITS: std::ops::RangeInclusive<u32> = 15..=30;
/// The bits of data for a source or a ticket. Higher sources, such as the library's side channels, stay with frames.
const NUMBER_BITS: u32 = 22;

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    context_bits: u32,
    peer_bits: u32,
    tag_bits: u32,
    number_bits: u32,
}

/// What a tag says. All of it comes from a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fields {
    pub is_stub: bool,
    pub context: ContextId,
    pub peer: PeerId,
    pub tag: i32,
    /// The source, or for a stub the ticket.
    pub number: u32,
}

fn ones(bits: u32) -> u64 {
    (1 << bits) - 1
}

impl Layout {
    pub fn new(bits: u32, data_bits: u32, job_size: u32) -> Result<Self, Error> {
        let peer_bits = job_size.next_power_of_two().ilog2();
        let rest = bits.saturating_sub(1 + peer_bits);
        let tag_bits = (rest - rest * 2 / 5).min(*TAG_BITS.end());
        if !TAG_BITS.contains(&tag_bits) {
            return Err(Error::new(format!("{bits} tag bits are too few for {job_size} ranks")));
        }
        Ok(Self { context_bits: rest - tag_bits, peer_bits, tag_bits, number_bits: data_bits.min(NUMBER_BITS) })
    }

    pub fn bits(self) -> u32 {
        1 + self.context_bits + self.peer_bits + self.tag_bits
    }

    pub fn limits(self) -> Limits {
        Limits { tag: ones(self.tag_bits) as i32, contexts: (1 << self.context_bits).min(Limits::WIDEST.contexts) }
    }

    /// Whether such an envelope is tagged, or whether a tagged one can match such a receive.
    #[inline]
    pub fn fits(self, context: ContextId, label: Selector) -> bool {
        u64::from(context.0) >> self.context_bits == 0
            && label.tag < 1 << self.tag_bits
            && label.source < 1 << self.number_bits
    }

    #[inline]
    fn stub_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    #[inline]
    fn tag(self, context: ContextId, peer: PeerId, tag: i32) -> u64 {
        (u64::from(context.0) << self.peer_bits | u64::from(peer.0)) << self.tag_bits | tag as u64
    }

    #[inline]
    pub fn label(self, envelope: Envelope, me: PeerId, sent: u64) -> Label {
        Label {
            tag: self.tag(envelope.context, me, envelope.tag),
            data: envelope.source as u32 | (sent as u32) << NUMBER_BITS,
        }
    }

    pub fn stub(self, envelope: Envelope, me: PeerId, sent: u64, ticket: u32) -> Label {
        let label = self.label(Envelope { source: ticket as i32, ..envelope }, me, sent);
        Label { tag: label.tag | self.stub_bit(), ..label }
    }

    pub fn ticket_after(self, ticket: u32) -> u32 {
        (ticket + 1) & ones(self.number_bits) as u32
    }

    /// How many messages its sender had sent with this one, given a number that is near that.
    #[inline]
    pub fn count_in(label: Label, near: u64) -> u64 {
        let ahead = (label.data & !ones(NUMBER_BITS) as u32).wrapping_sub((near as u32) << NUMBER_BITS) as i32;
        near.saturating_add_signed(i64::from(ahead >> NUMBER_BITS) + 1)
    }

    #[inline]
    pub fn pattern_for(self, context: ContextId, peer: PeerId, tag: i32) -> Pattern {
        let ignored = self.stub_bit() | if tag == ANY { ones(self.tag_bits) } else { 0 };
        Pattern { tag: self.tag(context, peer, tag.max(0)), ignored }
    }

    /// Accepts every message of one context, or of all.
    pub fn catch_all(self, context: Option<ContextId>) -> Pattern {
        let ignored = self.stub_bit() | ones(context.map_or(self.bits() - 1, |_| self.peer_bits + self.tag_bits));
        Pattern { tag: self.tag(context.unwrap_or_default(), PeerId(0), 0), ignored }
    }

    #[inline]
    pub fn read(self, label: Label) -> Fields {
        let above = label.tag >> self.tag_bits;
        Fields {
            is_stub: label.tag & self.stub_bit() != 0,
            context: ContextId((above >> self.peer_bits & ones(self.context_bits)) as u32),
            peer: PeerId((above & ones(self.peer_bits)) as u32),
            tag: (label.tag & ones(self.tag_bits)) as i32,
            number: label.data & ones(self.number_bits) as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_and_contexts_share_what_the_ranks_leave() {
        let limits = |bits, ranks| Layout::new(bits, 32, ranks).unwrap().limits();
        assert_eq!(limits(64, 4), Limits { tag: (1 << 30) - 1, contexts: 1 << 31 });
        assert_eq!(limits(48, 100_000), Limits { tag: (1 << 18) - 1, contexts: 1 << 12 });
        assert_eq!(Layout::new(32, 32, 1024).unwrap_err().to_string(), "32 tag bits are too few for 1024 ranks");
    }

    #[test]
    fn the_highest_of_each_field_comes_back() {
        for (bits, ranks) in [(64, 1), (64, 2), (48, 3), (48, 100_000), (32, 5)] {
            let layout = Layout::new(bits, 32, ranks).unwrap();
            let Limits { tag, contexts } = layout.limits();
            let (context, peer) = (ContextId((contexts - 1) as u32), PeerId(ranks - 1));
            let stub = layout.stub(Envelope { context, source: 0, tag }, peer, 2047, 7);
            assert_eq!(stub.tag.ilog2(), bits - 1);
            assert_eq!(layout.read(stub), Fields { is_stub: true, context, peer, tag, number: 7 });
            assert_eq!([1900, 2200].map(|near| Layout::count_in(stub, near)), [2048; 2]);
            assert!(layout.fits(context, Selector { source: ANY, tag }));
            assert!(!layout.fits(context, Selector { source: 0, tag: tag + 1 }));
        }
    }
}
