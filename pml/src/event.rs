//! A rail's events. What needs the rails themselves is put off until the frame that they lend has been released.

use railmpi_btl_api::{Endpoint, Error, Event, Frame, Header, Process, TagOutcome, Token};

use crate::Engine;
use crate::arrival::Verdict;
use crate::engine::State;
use crate::lane::LaneId;
use crate::wire::{Kind, Malformed};

/// What is left to do about an event.
pub(crate) enum Rest {
    Frame(LaneId, Header, Result<Verdict, Malformed>),
    Accepted(Endpoint, Process),
    Drained(Endpoint),
    Down(Endpoint, Error),
    Tagged(Token, TagOutcome),
}

#[inline(always)]
pub(crate) fn lane_in(table: &[LaneId], endpoint: Endpoint) -> Option<LaneId> {
    let lane = *table.get(endpoint.0 as usize)?;
    (lane != LaneId::NONE).then_some(lane)
}

/// The most common event: an eager message on a lane of one rail.
#[inline(always)]
pub(crate) fn as_eager<'a, 'b>(lanes: &[LaneId], event: &'a Option<Event<'b>>) -> Option<(LaneId, &'a Frame<'b>)> {
    match event {
        Some(Event::Frame(frame)) if frame.head.0 as u8 == Kind::Eager as u8 => {
            Some((lane_in(lanes, frame.from)?, frame))
        }
        _ => None,
    }
}

impl State {
    /// Handles an event of the rail whose tables these are. It is read where the rail has put it, and taken only if it
    /// is not the most common kind, a frame, which owns nothing.
    #[inline(always)]
    pub(crate) fn on_event(
        &mut self,
        lanes: &[LaneId],
        paths: &[LaneId],
        event: &mut Option<Event<'_>>,
    ) -> Option<Rest> {
        if let Some((lane, frame)) = as_eager(lanes, event) {
            self.on_eager(lane, frame.head, frame.body, None);
            return None;
        }
        self.on_event_aside(lanes, paths, event)
    }

    #[inline(never)]
    pub(crate) fn on_event_aside(
        &mut self,
        lanes: &[LaneId],
        paths: &[LaneId],
        event: &mut Option<Event<'_>>,
    ) -> Option<Rest> {
        match event.take()? {
            Event::Frame(frame) => {
                let (lane, verdict) = match lane_in(lanes, frame.from) {
                    Some(lane) => (lane, self.on_frame(lane, frame.head, frame.body)),
                    None => lane_in(paths, frame.from)
                        .map(|path| (path, self.on_path_frame(path, frame.head, frame.body)))?,
                };
                (!matches!(verdict, Ok(Verdict::Carry))).then_some(Rest::Frame(lane, frame.head, verdict))
            }
            Event::RdmaDone(token) => {
                self.on_rdma_done(token);
                None
            }
            Event::Accepted(endpoint, process) => Some(Rest::Accepted(endpoint, process)),
            Event::Drained(endpoint) => Some(Rest::Drained(endpoint)),
            Event::Down(endpoint, cause) => Some(Rest::Down(endpoint, cause)),
            Event::Tagged(token, outcome) => Some(Rest::Tagged(token, outcome)),
            _ => None,
        }
    }
}

impl Engine {
    #[inline(never)]
    pub(crate) fn follow_up(&mut self, rail: usize, rest: Rest) {
        match rest {
            Rest::Frame(lane, head, verdict) => self.carry_out(lane, head, verdict),
            Rest::Tagged(token, outcome) => self.on_tagged(token, outcome),
            Rest::Accepted(endpoint, process) => self.on_accepted(rail, endpoint, process),
            Rest::Drained(endpoint) => self.lane_at(rail, endpoint).into_iter().for_each(|lane| self.on_drained(lane)),
            Rest::Down(endpoint, cause) => match self.lane_at(rail, endpoint) {
                Some(lane) => self.on_down(lane, &cause),
                None => self.rails[rail].btl.close(endpoint),
            },
        }
    }

    fn carry_out(&mut self, lane: LaneId, head: Header, verdict: Result<Verdict, Malformed>) {
        match verdict {
            Ok(Verdict::Carry) => {}
            Ok(Verdict::Settle) => self.settle(),
            Ok(Verdict::Goodbye) => self.lose_peer(lane, None),
            Ok(Verdict::Bond) => {
                let verdict = self.accept_bond(lane, head);
                self.carry_out(lane, head, verdict);
            }
            Ok(Verdict::Lost { rail, far_rail }) => self.on_lost(self.state.lanes[lane].owner, rail, far_rail),
            Err(malformed) => self.lose_peer(lane, Some(&format_args!("it sent {}", malformed.0))),
        }
    }

    fn on_drained(&mut self, lane: LaneId) {
        self.state.drained(lane);
        let owner = self.state.lanes[lane].owner;
        if self.state.lanes[owner].bond.as_ref().is_some_and(|bond| bond.carrier == lane) {
            self.state.drained(owner);
        }
    }
}
