//! Flow control: how many payload bytes a receiver holds for messages that it has not asked for.
//!
//! A sender spends credit on each eager payload. The receiver gives it back on arrival while its budget lasts, and
//! beyond that only when the message is received. A sender with no credit sends just the envelope; if the budget has
//! room by then, the receiver grants it, since many programs count on small sends not blocking.

use crate::engine::State;
use crate::lane::{Lane, LaneId};
use crate::message::{Occupant, Payload, Pool, Room, TINY};
use crate::wire::{Kind, MAX_CREDIT, Offer};

/// The credit that an eager frame spends, and the credit that it carries back to the peer.
pub(crate) struct Fare {
    cost: usize,
    pub returned: usize,
}

impl Lane {
    /// The fare of a payload, unless it is too long to be eager or there is no credit for it.
    #[inline(always)]
    pub fn fare(&self, len: usize) -> Option<Fare> {
        let (cost, returned) = if len <= TINY { (0, 0) } else { (len, self.earned.min(MAX_CREDIT)) };
        (cost <= self.eager_limit.min(self.credit)).then_some(Fare { cost, returned })
    }

    #[inline(always)]
    pub fn spend(&mut self, fare: Fare) {
        self.credit -= fare.cost;
        self.earned -= fare.returned;
    }
}

impl State {
    #[inline(always)]
    pub(crate) fn take_credit(&mut self, id: LaneId, credit: usize) {
        if credit != 0 {
            self.lanes[id].credit = self.lanes[id].credit.saturating_add(credit);
        }
    }

    /// Lets the sender spend again what a payload of `len` bytes cost it.
    #[inline(always)]
    pub(crate) fn return_credit(&mut self, id: LaneId, len: usize) {
        if len > TINY {
            let lane = &mut self.lanes[id];
            lane.earned += len;
            if lane.earned >= self.config.allowance / 2 {
                let earned = std::mem::take(&mut lane.earned);
                self.lanes.control(id, Kind::Credit, earned as u64, 0);
            }
        }
    }

    fn reserve(&mut self, len: usize) -> bool {
        self.buffered += Pool::footprint(len);
        self.buffered <= self.config.budget
    }

    /// Keeps the payload of an unexpected eager message that is not tiny.
    pub(crate) fn keep_payload(&mut self, lane: LaneId, bytes: &[u8]) -> Payload {
        let withheld = if self.reserve(bytes.len()) { 0 } else { bytes.len() };
        self.return_credit(lane, bytes.len() - withheld);
        Payload::Buffered { bytes: self.pool.copy_of(bytes), withheld }
    }

    /// Keeps an unexpected offer, and sends for its payload if only credit was lacking.
    pub(crate) fn keep_offer(&mut self, lane: LaneId, offer: Offer) -> Payload {
        let len = offer.len as usize;
        let starved = offer.has(Offer::STARVED) && len <= self.lanes[lane].eager_limit;
        if !starved || self.buffered + Pool::footprint(len) > self.config.budget {
            return Payload::Offered(offer);
        }
        self.reserve(len);
        let room = self.rooms.insert(Room { lane, len, occupant: Occupant::Nothing });
        self.lanes.control(lane, Kind::Grant, room as u64, offer.send);
        Payload::Late(room)
    }

    pub(crate) fn free_payload(&mut self, bytes: Vec<u8>) {
        self.buffered -= Pool::footprint(bytes.len());
        self.pool.recycle(bytes);
    }
}
