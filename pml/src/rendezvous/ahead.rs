//! Sending a payload right behind its offer, which saves the round trip of asking for it.
//!
//! A receiver that keeps having its receives posted in time, and would pull the payload through frames anyway, says so.
//! Where it then turns out not to be ready, it drops those frames and asks as usual, so nothing is ever buffered.

use crate::RequestId;
use crate::engine::State;
use crate::lane::{Debt, LaneId, Op};
use crate::wire::{Kind, Malformed, Offer};

/// Beyond this length the round trip hardly counts, and a dropped payload costs much.
const LONGEST: usize = 128 << 10;
/// How many offers in a row must have found their receive.
const STREAK: u8 = 4;

/// What a lane knows about it, in both directions.
#[derive(Default)]
pub(crate) struct Ahead {
    /// One bit for each power of two of the lengths that the peer wants ahead.
    wanted: u32,
    /// How many of the peer's offers in a row have found their receive.
    streak: u8,
    /// The peer's send whose frames are being taken, and their receive.
    pub taking: Option<(u64, RequestId)>,
}

impl Ahead {
    pub fn is_wanted(&self, len: usize) -> bool {
        (1..=LONGEST).contains(&len) && self.wanted >> len.ilog2() & 1 != 0
    }

    pub fn on_wish(&mut self, class: u64, wanted: bool) {
        let bit = 1 << (class % u64::from(u32::BITS));
        self.wanted = if wanted { self.wanted | bit } else { self.wanted & !bit };
    }
}

/// The frames that follow an offer with [`Offer::AHEAD`].
pub(crate) fn frames(send: RequestId, len: usize) -> Op {
    Op::Stream { send, kind: Kind::Ahead, target: send.0, bytes: 0..len }
}

impl State {
    /// Decides about the frames behind an offer that has just arrived, and leaves its flag set only if they are taken.
    pub(crate) fn screen_offer(&mut self, lane: LaneId, offer: &mut Offer, receive: Option<RequestId>) {
        let ahead = &mut self.lanes[lane].ahead;
        ahead.streak = receive.map_or(0, |_| STREAK.min(ahead.streak + 1));
        if !offer.has(Offer::AHEAD) {
            return;
        }
        if let Some(request) = receive.map(|id| self.requests.get(id))
            && (1..=request.buffer.len() as u64).contains(&offer.len)
        {
            // One more for the answer, which may come only after the frames.
            (request.owed, ahead.taking) = (offer.len + 1, Some((offer.send, request.id)));
        } else {
            self.tell_wish(lane, offer, false);
            offer.flags &= !Offer::AHEAD;
        }
    }

    /// Tells the sender of an offer if it should do otherwise next time.
    pub(super) fn tell_wish(&mut self, id: LaneId, offer: &Offer, by_frames: bool) {
        let (lane, len) = (&self.lanes[id], offer.len as usize);
        let wanted = by_frames && lane.ahead.streak == STREAK && (lane.eager_limit + 1..=LONGEST).contains(&len);
        if wanted != offer.has(Offer::AHEAD) {
            self.lanes.control(id, Kind::Wish, len.checked_ilog2().unwrap_or(0).into(), wanted.into());
        }
    }

    pub(crate) fn on_ahead(&mut self, lane: LaneId, send: u64, offset: u64, bytes: &[u8]) -> Result<(), Malformed> {
        if let Some((_, receive)) = self.lanes[lane].ahead.taking.filter(|taking| taking.0 == send)
            && self.store(lane, receive, offset, bytes)?
        {
            self.pay(Debt { request: receive, amount: bytes.len() as u64 });
        }
        Ok(())
    }
}
