//! Sending a payload right behind its RTS, which saves the round trip of asking for it.
//!
//! A receiver that keeps having its receives posted in time, and would ask for the payload as frames anyway, says so.
//! Where it then turns out not to be ready, it drops those frames and asks as usual, so nothing is ever buffered.

use crate::RequestId;
use crate::engine::State;
use crate::lane::{LaneId, Op};
use crate::request::Debt;
use crate::wire::{Kind, Malformed, Rts};

/// Beyond this length the round trip hardly counts, and a dropped payload costs much.
pub(super) const LONGEST: usize = 128 << 10;
/// How many RTS frames in a row must have found their receive.
const STREAK: u8 = 4;

/// What a lane knows about it, in both directions.
#[derive(Default)]
pub(crate) struct Ahead {
    /// One bit for each power of two of the lengths that the peer wants ahead.
    wanted: u32,
    /// How many of the peer's RTS frames in a row have found their receive.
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

/// The frames that follow an RTS with [`Rts::AHEAD`].
pub(crate) fn frames(send: RequestId, len: usize) -> Op {
    Op::Stream { send, kind: Kind::Ahead, target: send.0, bytes: 0..len }
}

impl State {
    /// Decides about the frames behind an RTS that has just arrived, and leaves its flag set only if they are taken.
    pub(crate) fn screen_rts(&mut self, lane: LaneId, rts: &mut Rts, receive: Option<RequestId>) {
        let ahead = &mut self.lanes[lane].ahead;
        ahead.streak = receive.map_or(0, |_| STREAK.min(ahead.streak + 1));
        if !rts.has(Rts::AHEAD) {
            return;
        }
        if let Some(request) = receive.map(|id| self.requests.get(id))
            && (1..=request.buffer.len() as u64).contains(&rts.len)
        {
            ahead.taking = Some((rts.send, request.id));
        } else {
            self.tell_wish(lane, rts, false);
            rts.flags &= !Rts::AHEAD;
        }
    }

    /// Tells the sender of an RTS if it should do otherwise next time.
    pub(super) fn tell_wish(&mut self, id: LaneId, rts: &Rts, by_frames: bool) {
        let (lane, len) = (&self.lanes[id], rts.len as usize);
        let wanted = by_frames && lane.ahead.streak == STREAK && (lane.eager_limit + 1..=LONGEST).contains(&len);
        if wanted != rts.has(Rts::AHEAD) && !rts.has(Rts::UNATTENDED) {
            self.lanes.control(id, Kind::Wish, len.checked_ilog2().unwrap_or(0).into(), wanted.into());
        }
    }

    pub(crate) fn on_ahead(&mut self, lane: LaneId, send: u64, offset: u64, bytes: &[u8]) -> Result<(), Malformed> {
        if let Some((_, receive)) = self.lanes[lane].ahead.taking.filter(|taking| taking.0 == send)
            && self.store(lane, receive, offset, bytes)?
        {
            self.pay(Debt::bytes(receive, bytes.len()));
        }
        Ok(())
    }
}
