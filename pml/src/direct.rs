//! The short ways of a receive that is being waited for, and is the first in line: it looks at each arrival itself.
//!
//! A blocking one then needs no request if its message is eager. It is posted, as any other, before an event that it
//! cannot take is handled.

use railmpi_btl_api::{Event, Frame};
use railmpi_datatype::Buffer;

use crate::engine::{IDLE_INTERVAL, State};
use crate::event::{Rest, lane_in};
use crate::lane::LaneId;
use crate::matching::Queues;
use crate::message::{Payload, TINY};
use crate::request::Phase;
use crate::wire::{self, Kind};
use crate::{Context, Engine, RequestId, Selector, Summary};

/// The most payload that is received in a row before its sender gets its credit back.
const UNSETTLED_BYTES: usize = 64 << 10;

/// What became of a blocking receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Received {
    /// This message is in its buffer.
    Done(Summary),
    /// It completes with this request.
    Pending(RequestId),
}

/// An eager message that has just arrived.
struct Arrival<'a> {
    lane: LaneId,
    context: u32,
    label: Selector,
    credit: usize,
    payload: &'a [u8],
}

impl<'a> Arrival<'a> {
    #[inline(always)]
    fn of(event: &Event<'a>, lanes: &[LaneId]) -> Option<Self> {
        let &Event::Frame(Frame { from, head, body }) = event else { return None };
        let (envelope, credit) = (head.0 as u8 == Kind::Eager as u8).then(|| wire::envelope(head))?;
        let label = Selector { source: envelope.source, tag: envelope.tag };
        Some(Self { lane: lane_in(lanes, from)?, context: envelope.context, label, credit, payload: body })
    }
}

impl State {
    #[inline(always)]
    fn post(&mut self, context: Context, wanted: Selector, into: impl FnOnce() -> Buffer) -> RequestId {
        let id = self.requests.start_with(Phase::Posted, context.number(), into).id;
        self.contexts.of(context).posted.push(wanted, id);
        id
    }
}

impl Engine {
    /// Starts a receive, and polls for its message up to so many times. `into` makes its buffer, which then need not
    /// pass through memory.
    #[inline(always)]
    pub fn recv_now(&mut self, context: Context, wanted: Selector, into: impl Fn() -> Buffer, polls: u32) -> Received {
        self.end_burst();
        self.round = self.round.wrapping_add(1);
        let queues = self.state.contexts.of(context);
        if queues.unexpected.count() != 0 {
            if let Some(place) = queues.unexpected.find(wanted) {
                let message = queues.unexpected.value(place);
                let (Payload::Tiny(bytes), None, true) =
                    (&message.payload, message.sync, message.summary.len <= into().len())
                else {
                    return Received::Pending(self.recv_waiting(context, place, into()));
                };
                let summary = message.summary;
                into().unpack(0, &bytes[..summary.len]);
                // It owns nothing.
                std::mem::forget(queues.unexpected.remove(place));
                return Received::Done(summary);
            }
        } else if queues.posted.count() == 0
            && !(self.company | self.state.has_work() | self.round.is_multiple_of(IDLE_INTERVAL))
        {
            return self.await_arrival(context, wanted, into, polls);
        }
        Received::Pending(self.post_and_look_round(context, wanted, into()))
    }

    /// Ends posted receives, which the short forms of their ids name, for as long as their messages arrive in just that
    /// order, from one peer, and each within so many polls. `done` gets each one's number, and their count is returned.
    #[inline(never)]
    pub fn collect_arrivals(
        &mut self,
        mut receives: impl Iterator<Item = u32>,
        polls: u32,
        mut done: impl FnMut(usize, Summary),
    ) -> usize {
        let (State { requests, contexts, .. }, index) = (&mut self.state, self.hot);
        let Some(mut short) = receives.next().filter(|_| !self.company) else { return 0 };
        let Some(context) = requests.by_short(short).map(|request| request.report.context) else { return 0 };
        let (Some(rail), Some(Queues { posted, retired: false, .. })) =
            (self.rails.get_mut(index), contexts.find(context))
        else {
            return 0;
        };
        let (mut count, mut lane, mut credit, mut cost, mut rest) = (0, LaneId::NONE, 0, 0, None);
        let mut polls_left = polls;
        while let Some((wanted, &id)) = posted.next_in_line().filter(|(_, id)| id.short() == short) {
            let Some(event) = rail.btl.poll() else {
                polls_left -= 1;
                if polls_left == 0 { break } else { continue }
            };
            let request = requests.get(id);
            let Some(arrival) = Arrival::of(&event, &rail.lanes).filter(|arrival| {
                let fits = arrival.payload.len() <= request.buffer.len() && !request.detached;
                fits && arrival.context == context
                    && wanted.accepts(arrival.label)
                    && (count == 0 || arrival.lane == lane)
            }) else {
                rest = self.state.on_event_aside(&rail.lanes, &rail.paths, event);
                break;
            };
            request.buffer.unpack(0, arrival.payload);
            requests.release(id);
            posted.remove_next_in_line();
            done(count, Summary::new(arrival.label, arrival.payload.len()));
            (count, lane, credit) = (count + 1, arrival.lane, credit + arrival.credit);
            cost += if arrival.payload.len() > TINY { arrival.payload.len() } else { 0 };
            // A frame owns nothing.
            std::mem::forget(event);
            let Some(next) = receives.next().filter(|_| cost < UNSETTLED_BYTES) else { break };
            (short, polls_left) = (next, polls);
        }
        self.state.take_credit(lane, credit);
        self.state.return_credit(lane, cost);
        if rest.is_some() || self.state.has_work() {
            self.conclude_event(index, rest);
        }
        count
    }

    #[inline(never)]
    fn conclude_event(&mut self, rail: usize, rest: Option<Rest>) {
        rest.into_iter().for_each(|rest| self.follow_up(rail, rest));
        if self.state.has_work() {
            self.pump();
        }
    }

    #[inline(never)]
    fn recv_waiting(&mut self, context: Context, place: u32, into: Buffer) -> RequestId {
        let message = self.state.contexts.of(context).unexpected.remove(place);
        self.recv_message(message, into)
    }

    /// Gives the idle rails the turn that the short way denies them.
    #[inline(never)]
    fn post_and_look_round(&mut self, context: Context, wanted: Selector, into: Buffer) -> RequestId {
        let id = self.state.post(context, wanted, || into);
        self.round = self.round.wrapping_sub(1);
        self.step();
        id
    }

    #[inline(always)]
    fn await_arrival(&mut self, context: Context, wanted: Selector, into: impl Fn() -> Buffer, polls: u32) -> Received {
        let index = self.hot;
        let Some(rail) = self.rails.get_mut(index) else {
            return Received::Pending(self.state.post(context, wanted, into));
        };
        for _ in 0..polls.min(rail.patience) {
            let Some(event) = rail.btl.poll() else { continue };
            if let Some(arrival) = Arrival::of(&event, &rail.lanes)
                && arrival.context == context.number()
                && wanted.accepts(arrival.label)
                && arrival.payload.len() <= into().len()
            {
                into().unpack(0, arrival.payload);
                let summary = Summary::new(arrival.label, arrival.payload.len());
                self.state.take_credit(arrival.lane, arrival.credit);
                self.state.return_credit(arrival.lane, summary.len);
                // A frame owns nothing.
                std::mem::forget(event);
                if !self.state.lanes.busy.is_empty() {
                    self.pump();
                }
                return Received::Done(summary);
            }
            let id = self.state.post(context, wanted, &into);
            let rest = self.state.on_event_aside(&rail.lanes, &rail.paths, event);
            self.conclude_event(index, rest);
            return Received::Pending(id);
        }
        Received::Pending(self.state.post(context, wanted, into))
    }
}
