//! Moving a payload that an RTS has announced. The receiver decides how.
//!
//! It may get the bytes, or send a CTS for them: as frames, or as puts, chunk by chunk and on all rails. Wherever
//! registration or a one-sided operation is refused, that chunk goes through frames instead. A FIN tells the sender of
//! bytes that it has not moved itself.

pub(crate) mod ahead;
mod choose;
mod chunk;
mod stripe;
pub(crate) mod takeover;

use railmpi_btl_api::{Caps, Features};
use smallvec::SmallVec;

pub(crate) use choose::Chooser;
pub(crate) use chunk::{ChunkId, Chunks, Purpose};
pub(crate) use takeover::Takeover;

use crate::engine::State;
use crate::lane::{LaneId, Op, is_near};
use crate::params::Protocol;
use crate::request::{Debt, Frames};
use crate::wire::{ALL_BYTES, Kind, Range, Rts};
use crate::{Engine, RequestId};

/// The length of the frames that copy a message. Where processors do the copying, a short message is cut finer, so
/// that its receiver can begin before its sender has finished.
pub(crate) fn frame_size(caps: &Caps, message: usize) -> usize {
    if is_near(caps) { (message / 4).next_power_of_two().max(4096).min(caps.max_frame) } else { caps.max_frame }
}

impl Engine {
    pub(crate) fn answer_rts(&mut self, id: RequestId) {
        let Some(request) = self.state.requests.unfinished(id) else { return };
        let (lane, rts, wanted) = (request.bulk.lane, request.bulk.rts, request.bulk.unasked.len());
        let direct = rts.has(Rts::CONTIGUOUS) && request.buffer.contiguous().is_some();
        let into = request.buffer.clone();
        if rts.has(Rts::AHEAD) || wanted as u64 != rts.len || wanted == 0 {
            self.state.fin(id, if rts.has(Rts::AHEAD) { rts.len } else { rts.len - wanted as u64 });
        }
        if wanted != 0 {
            let protocol = if direct { self.choose(lane, &rts, &into) } else { Protocol::Copy };
            self.state.requests.get(id).bulk.uncached = protocol == Protocol::Uncached;
            self.state.tell_wish(lane, &rts, matches!(protocol, Protocol::Copy | Protocol::Uncached));
            if !rts.has(Rts::AHEAD) {
                self.ask(id, lane, protocol, direct);
            }
        }
        self.state.pay(Debt::frame(id));
    }

    fn ask(&mut self, id: RequestId, lane: LaneId, protocol: Protocol, direct: bool) {
        let bulk = &mut self.state.requests.get(id).bulk;
        let wanted = bulk.unasked.len();
        match protocol {
            Protocol::Copy | Protocol::Uncached => {
                let can_get = direct && self.state.lanes[lane].features.contains(Features::GET);
                let watched = can_get && bulk.rts.has(Rts::UNATTENDED) && self.state.config.protocol.is_none();
                if watched {
                    bulk.frames = Frames::Confirmed;
                    self.state.takeover.watch(id, wanted);
                }
                self.state.lanes.enqueue(lane, cts(id, &bulk.rts, 0..wanted, bulk.frames));
            }
            Protocol::Get => self.get(id, lane, 0..wanted),
            Protocol::Split => {
                let middle = (wanted / 2).next_multiple_of(64).min(wanted);
                // The CTS goes first, so that the sender works while this side does.
                self.state.requests.get(id).bulk.unasked = middle..wanted;
                self.clear_puts(id, lane);
                self.get(id, lane, 0..middle);
            }
            Protocol::Put => self.clear_puts(id, lane),
        }
    }

    fn get(&mut self, id: RequestId, lane: LaneId, bytes: std::ops::Range<usize>) {
        let most = self.rails[self.state.lanes[lane].rail].btl.caps().max_transfer;
        for start in bytes.clone().step_by(most) {
            let chunk = self.state.chunks.add(id, lane, Purpose::Get, start..bytes.end.min(start + most));
            self.state.lanes.enqueue(lane, Op::Get { chunk });
        }
    }

    /// Fills the pipeline of each lane, beginning with another one each time. Later chunks go to the lane that has just
    /// finished one, which shares them out by bandwidth.
    fn clear_puts(&mut self, id: RequestId, arrival: LaneId) {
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
        let all = lanes.iter().map(|&lane| self.rails[self.state.lanes[lane].rail].btl.caps());
        let (bandwidths, limits) = (all.clone().map(|caps| caps.bandwidth_mbs), all.map(|caps| caps.max_transfer));
        let bulk = &mut self.state.requests.get(id).bulk;
        bulk.chunk = limits.fold(stripe::longest_chunk(bulk.unasked.len(), bandwidths.clone()), usize::min);
        bulk.fastest_mbs = bandwidths.max().unwrap_or(0);
        for &lane in lanes.iter().cycle().take(lanes.len() * self.state.config.depth) {
            self.state.clear_next_put(id, lane);
        }
    }
}

fn cts(receive: RequestId, rts: &Rts, bytes: std::ops::Range<usize>, frames: Frames) -> Op {
    let range = Range { target: receive.0, offset: bytes.start as u64, len: bytes.len() as u64, ..Range::default() };
    Op::Control {
        head: Kind::Cts.header((frames == Frames::Confirmed).into(), rts.send),
        range: Some(range),
        debt: None,
    }
}

impl State {
    /// Tells the sender that this many bytes less are due. The receive waits until that frame has left.
    fn fin(&mut self, id: RequestId, bytes: u64) {
        let Some(request) = self.requests.unfinished(id) else { return };
        request.due.frames += 1;
        let (head, debt) = (Kind::Fin.header(bytes, request.bulk.rts.send), Some(Debt::frame(id)));
        self.lanes.enqueue(request.bulk.lane, Op::Control { head, range: None, debt });
    }

    /// Notes a frame of a payload that could have been taken over, before it is paid for.
    pub(crate) fn confirm_if_last(&mut self, id: RequestId, len: usize) {
        let request = self.requests.get(id);
        if request.bulk.frames == Frames::Confirmed {
            self.takeover.note_frame();
            if request.due.bytes == len as u64 {
                self.takeover.note_completion(|other| other == id || self.requests.unfinished(other).is_none());
                self.fin(id, ALL_BYTES);
            }
        }
    }

    fn clear_next_put(&mut self, id: RequestId, lane: LaneId) {
        let Some(request) = self.requests.unfinished(id) else { return };
        let len = stripe::chunk_for(request.bulk.chunk, self.lanes[lane].bandwidth_mbs, request.bulk.fastest_mbs);
        let unasked = &mut request.bulk.unasked;
        let bytes = unasked.start..unasked.end.min(unasked.start + len);
        if !bytes.is_empty() {
            unasked.start = bytes.end;
            let chunk = self.chunks.add(id, lane, Purpose::AwaitPut, bytes);
            self.lanes.enqueue(lane, Op::CtsPut { chunk });
        }
    }
}
