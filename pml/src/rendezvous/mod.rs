//! Moving a payload that has been offered. The receiver decides how.
//!
//! It may *pull* the bytes through frames, *get* them, or *invite* the sender to put them, chunk by chunk and on all
//! rails. Wherever registration or a one-sided operation is refused, that chunk goes through frames instead.

pub(crate) mod ahead;
mod choose;
mod transfer;

use railmpi_btl_api::{Caps, Features};
use smallvec::SmallVec;

pub(crate) use choose::Chooser;
pub(crate) use transfer::{Purpose, TransferId, Transfers};

use crate::engine::State;
use crate::lane::{Debt, LaneId, Op};
use crate::params::Protocol;
use crate::wire::{Kind, Offer, Range};
use crate::{Engine, RequestId};

/// A message is not cut into chunks smaller than this in order to use more rails.
const LEAST_STRIPE: usize = 32 << 10;

/// The length of the frames that copy a message. Where processors do the copying, a short message is cut finer, so
/// that its receiver can begin before its sender has finished.
pub(crate) fn frame_size(caps: &Caps, message: usize) -> usize {
    if caps.latency_ns < 500 { (message / 4).next_power_of_two().max(4096).min(caps.max_frame) } else { caps.max_frame }
}

impl Engine {
    pub(crate) fn answer_offer(&mut self, id: RequestId) {
        let Some(request) = self.state.requests.unfinished(id) else { return };
        let (lane, offer, wanted) = (request.bulk.lane, request.bulk.offer, request.bulk.unasked.len());
        let direct = offer.has(Offer::CONTIGUOUS) && request.buffer.contiguous().is_some();
        if !offer.has(Offer::AHEAD) {
            request.owed = wanted as u64;
            if wanted as u64 != offer.len || wanted == 0 {
                self.state.settle(id, offer.len - wanted as u64);
            }
        }
        if wanted == 0 {
            return;
        }
        let protocol = if direct { self.choose(lane, &offer) } else { Protocol::Copy };
        self.state.requests.get(id).bulk.uncached = protocol == Protocol::Uncached;
        self.state.tell_wish(lane, &offer, matches!(protocol, Protocol::Copy | Protocol::Uncached));
        match protocol {
            _ if offer.has(Offer::AHEAD) => {
                self.state.settle(id, offer.len);
                self.state.pay(Debt { request: id, amount: 1 });
            }
            Protocol::Copy | Protocol::Uncached => self.state.lanes.enqueue(lane, pull(id, &offer, 0..wanted)),
            Protocol::Get => self.get(id, lane, 0..wanted),
            Protocol::Split => {
                let middle = (wanted / 2).next_multiple_of(64).min(wanted);
                // The invitation goes first, so that the sender works while this side does.
                self.state.requests.get(id).bulk.unasked = middle..wanted;
                self.invite(id, lane);
                self.get(id, lane, 0..middle);
            }
            Protocol::Put => self.invite(id, lane),
        }
    }

    fn get(&mut self, id: RequestId, lane: LaneId, bytes: std::ops::Range<usize>) {
        let chunk = self.rails[self.state.lanes[lane].rail].btl.caps().max_transfer;
        for start in bytes.clone().step_by(chunk) {
            let transfer = self.state.transfers.add(id, lane, Purpose::Get, start..bytes.end.min(start + chunk));
            self.state.lanes.enqueue(lane, Op::Get { transfer });
        }
    }

    /// Fills the pipeline of each lane, beginning with another one each time. Later chunks go to the lane that has just
    /// finished one, which shares them out by bandwidth.
    fn invite(&mut self, id: RequestId, arrival: LaneId) {
        let peer = self.state.lanes[arrival].peer;
        let striped = self.has_sibling(self.state.lanes[arrival].rail) && self.primary_lane(peer).is_ok();
        let route = striped.then(|| self.state.routes.known.get_mut(&peer)).flatten();
        let mut lanes: SmallVec<[LaneId; 4]> = match (&self.state.lanes[self.state.lanes[arrival].owner].bond, &route) {
            (Some(bond), _) => bond.live().filter(|path| path.far_rail.is_some()).map(|path| path.lane).collect(),
            (None, Some(route)) if route.lanes.contains(&arrival) => route.lanes.iter().copied().collect(),
            _ => SmallVec::new(),
        };
        lanes.retain(|lane| self.state.lanes[*lane].features.contains(Features::PUT));
        if lanes.is_empty() {
            lanes.push(arrival);
        } else if let Some(route) = route {
            route.turn += 1;
            let first = route.turn % lanes.len();
            lanes.rotate_left(first);
        }
        let limits = lanes.iter().map(|&lane| self.rails[self.state.lanes[lane].rail].btl.caps().max_transfer);
        let bulk = &mut self.state.requests.get(id).bulk;
        bulk.chunk = limits.fold(bulk.unasked.len().div_ceil(lanes.len()).max(LEAST_STRIPE), usize::min);
        for &lane in lanes.iter().cycle().take(lanes.len() * self.state.config.depth) {
            self.state.invite_next(id, lane);
        }
    }
}

fn pull(receive: RequestId, offer: &Offer, bytes: std::ops::Range<usize>) -> Op {
    let range = Range { target: receive.0, offset: bytes.start as u64, len: bytes.len() as u64, ..Range::default() };
    Op::Control { head: Kind::Pull.header(0, offer.send), range: Some(range), debt: None }
}

impl State {
    /// Tells the sender that it owes this many bytes less. The receive waits until that frame has left.
    fn settle(&mut self, id: RequestId, bytes: u64) {
        let Some(request) = self.requests.unfinished(id) else { return };
        request.owed += 1;
        let (head, debt) = (Kind::Settle.header(bytes, request.bulk.offer.send), Some(Debt { request: id, amount: 1 }));
        self.lanes.enqueue(request.bulk.lane, Op::Control { head, range: None, debt });
    }

    fn invite_next(&mut self, id: RequestId, lane: LaneId) {
        let Some(request) = self.requests.unfinished(id) else { return };
        let unasked = &mut request.bulk.unasked;
        let bytes = unasked.start..unasked.end.min(unasked.start + request.bulk.chunk);
        if !bytes.is_empty() {
            unasked.start = bytes.end;
            let transfer = self.transfers.add(id, lane, Purpose::Invited, bytes);
            self.lanes.enqueue(lane, Op::Invite { transfer });
        }
    }
}
