//! Working off the backlogs, and paying what is due from requests as their frames leave.

use railmpi_btl_api::{Pace, Sent};

use crate::engine::State;
use crate::lane::{LaneId, Op};
use crate::request::Debt;
use crate::request::{Due, Phase};
use crate::send::Carriage;
use crate::wire::{BY_FRAMES, Kind};
use crate::{Engine, Outcome, RequestId};

/// What an attempt at the head of a backlog achieved.
pub(crate) enum Attempt {
    Finished,
    /// Something was sent, and this is what is left to do.
    Next(Op),
    /// The rail took nothing. If it is down, it will say so in an event.
    Stalled(Op),
}

/// How many frames one lane may send before the engine polls again. Two peers that stream at each other then both
/// keep emptying their rings.
const TURN: usize = 16;

impl Engine {
    /// Does what needs a rail, as far as the rails have room. Says whether anything was done.
    #[inline(never)]
    pub(crate) fn pump(&mut self) -> bool {
        let mut advanced = !self.state.matched.is_empty();
        for index in 0..self.state.matched.len() {
            self.answer_rts(self.state.matched[index]);
        }
        self.state.matched.clear();
        let mut index = 0;
        while let Some(&lane) = self.state.lanes.busy.get(index) {
            advanced |= self.pump_lane(lane);
            if self.state.lanes[lane].backlog.is_empty() {
                self.state.lanes.unlist(index);
            } else {
                self.state.requests.stirred |= advanced;
                index += 1;
            }
        }
        while let Some((rail, region)) = self.state.spent.pop() {
            self.rails[rail].btl.rdma().into_iter().for_each(|rdma| rdma.deregister(region));
        }
        advanced
    }

    fn pump_lane(&mut self, lane: LaneId) -> bool {
        let mut advanced = false;
        for _ in 0..TURN {
            let Some(op) = self.state.lanes[lane].backlog.ops.pop_front() else { break };
            match self.attempt(lane, op) {
                Attempt::Finished => {}
                Attempt::Next(op) => self.state.lanes[lane].backlog.ops.push_front(op),
                Attempt::Stalled(op) => {
                    self.state.lanes[lane].backlog.ops.push_front(op);
                    break;
                }
            }
            advanced = true;
        }
        let rail = self.state.lanes[lane].rail;
        self.note_use(rail);
        if advanced {
            self.rails[rail].btl.flush();
        }
        advanced
    }

    fn attempt(&mut self, id: LaneId, op: Op) -> Attempt {
        let lane = &mut self.state.lanes[id];
        let btl = &mut *self.rails[lane.rail].btl;
        let (sent, debt, next) = match &op {
            &Op::Envelope { send, .. } if self.state.requests.unfinished(send).is_none() => return Attempt::Finished,
            &Op::Stub { send, envelope } => return self.attempt_stub(id, send, envelope),
            &Op::Envelope { send, envelope, mode } => {
                if self.is_tagged(id, envelope) {
                    return self.attempt_tagged(id, send, envelope, mode);
                }
                let (sent, next) = self.send_envelope(id, send, envelope, mode, Carriage::Matched);
                (sent, None, next)
            }
            Op::Control { head, range, debt } => {
                let body = range.as_ref().map_or(&[][..], bytemuck::bytes_of);
                (lane.send(btl, *head, body, Pace::MoreMayFollow), *debt, None)
            }
            &Op::Late { send, room } => {
                let Some(request) = self.state.requests.unfinished(send) else { return Attempt::Finished };
                let sent = lane.send_payload(btl, Kind::Late.header(room, 0), &request.buffer, Pace::MoreMayFollow);
                (sent, Some(Debt { request: send, amount: request.due }), None)
            }
            &Op::Stream { send, kind, target, ref bytes } => {
                let Some(request) = self.state.requests.unfinished(send) else { return Attempt::Finished };
                // Messages that follow overlap with this one as well as its own frames would.
                let flow = if lane.backlog.is_empty() { request.buffer.len() } else { usize::MAX };
                let len = bytes.len().min(crate::rendezvous::frame_size(btl.caps(), flow));
                let part = request.buffer.slice(bytes.start, len);
                let sent = lane.send_payload(btl, kind.header(bytes.start as u64, target), &part, Pace::Now);
                if let Sent::Done | Sent::Held = sent {
                    lane.traffic.copied.add(len);
                }
                let (rest, debt) = (bytes.start + len..bytes.end, Debt::bytes(send, len));
                if !rest.is_empty() {
                    (sent, Some(debt), Some(Op::Stream { send, kind, target, bytes: rest }))
                } else if kind == Kind::Substitute {
                    let head = Kind::PutDone.header(BY_FRAMES, target);
                    (sent, None, Some(Op::Control { head, range: None, debt: Some(debt) }))
                } else {
                    (sent, Some(debt), None)
                }
            }
            &Op::CtsPut { chunk } => return self.attempt_cts_put(chunk),
            &Op::Put { chunk, remote, target } => return self.attempt_put(chunk, remote, target),
            &Op::OneSided { chunk, operation, remote } => {
                return self.attempt_one_sided(chunk, operation, remote);
            }
            &Op::Get { chunk } => return self.attempt_get(chunk),
            Op::Upkeep => return self.attempt_upkeep(id),
        };
        if let Sent::Full | Sent::Down = sent {
            return Attempt::Stalled(op);
        }
        debt.into_iter().for_each(|debt| self.state.pay_when_sent(id, sent, debt));
        next.map_or(Attempt::Finished, Attempt::Next)
    }
}

impl State {
    /// Goes on with frames, which a path leaves to its bond.
    pub(crate) fn continue_with(&mut self, lane: LaneId, frames: Op) -> Attempt {
        let owner = self.lanes[lane].owner;
        if owner == lane {
            self.lanes[lane].backlog.has_had_frames = true;
            return Attempt::Next(frames);
        }
        self.lanes.enqueue(owner, frames);
        Attempt::Finished
    }

    pub(crate) fn pay_when_sent(&mut self, lane: LaneId, sent: Sent, debt: Debt) {
        if sent == Sent::Held { self.lanes[lane].backlog.held.push(debt) } else { self.pay(debt) }
    }

    pub(crate) fn drained(&mut self, lane: LaneId) {
        let mut held = std::mem::take(&mut self.lanes[lane].backlog.held);
        held.drain(..).for_each(|debt| self.pay(debt));
        self.lanes[lane].backlog.held = held;
    }

    #[inline]
    pub(crate) fn pay(&mut self, debt: Debt) {
        let Some(request) = self.requests.unfinished(debt.request) else { return };
        let Due { bytes, frames } = request.due;
        request.due =
            Due { bytes: bytes.saturating_sub(debt.amount.bytes), frames: frames.saturating_sub(debt.amount.frames) };
        if request.due == Due::default() {
            let outcome = request.report.outcome;
            self.end(debt.request, outcome);
        }
    }

    /// Completes a request, whatever is still due.
    pub(crate) fn end(&mut self, id: RequestId, outcome: Outcome) {
        let request = self.requests.get(id);
        request.report.outcome = outcome;
        if let Some(region) = request.bulk.region.take() {
            self.spent.push((self.lanes[request.bulk.lane].rail, region));
        }
        if outcome == Outcome::Failed
            && let Some(peer) = self.lanes.get_mut(request.bulk.lane).map(|lane| lane.peer)
        {
            return self.strand(id, peer);
        }
        self.requests.complete(id);
    }

    /// Ends all that was under way on lanes that have been closed. A send ends with `outcome`.
    pub(crate) fn abandon(&mut self, lanes: &[LaneId], outcome: Outcome) {
        self.abandon_chunks(lanes);
        let stranded = self.requests.in_progress().filter(|request| {
            !matches!(request.phase, Phase::Posted | Phase::Offloaded) && lanes.contains(&request.bulk.lane)
        });
        let ends: Vec<_> = stranded.map(|request| (request.id, request.phase == Phase::Receiving)).collect();
        for (id, receiving) in ends {
            self.end(id, if receiving { Outcome::Failed } else { outcome });
        }
    }
}
