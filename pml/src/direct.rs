//! The short ways of a receive that is being waited for, and is the first in line: it looks at each arrival itself.
//!
//! A blocking one then needs no request if its message is eager. It is posted, as any other, before an event that it
//! cannot take is handled.
//!
//! An event is read where the rail has put it, and is never dropped: a frame owns nothing, and all else is taken aside.

use std::mem::ManuallyDrop;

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

/// The envelope of an eager message that has just arrived.
struct Arrival {
    context: u32,
    label: Selector,
    credit: usize,
}

impl Arrival {
    #[inline(always)]
    fn of(frame: &Frame<'_>) -> Option<Self> {
        let (envelope, credit) = (frame.head.0 as u8 == Kind::Eager as u8).then(|| wire::envelope(frame.head))?;
        Some(Self { context: envelope.context, label: Selector { source: envelope.source, tag: envelope.tag }, credit })
    }
}

impl State {
    /// Handles an event that no short way has taken.
    #[inline(never)]
    fn take_aside(&mut self, lanes: &[LaneId], paths: &[LaneId], event: &mut Option<Event<'_>>) -> Option<Rest> {
        self.on_event_aside(lanes, paths, event.take()?)
    }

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
        let (mut count, mut from, mut credit, mut cost) = (0, None, 0, 0);
        let (mut lane, mut rest, btl) = (LaneId::NONE, None, &mut *rail.btl);
        let mut polls_left = polls;
        while let Some((wanted, &id)) = posted.next_in_line().filter(|(_, id)| id.short() == short) {
            let mut event = ManuallyDrop::new(btl.poll());
            if let Some(Event::Frame(frame)) = &*event
                && let Some(arrival) = Arrival::of(frame).filter(|it| it.context == context && wanted.accepts(it.label))
                && (from == Some(frame.from)
                    || count == 0 && {
                        (from, lane) = (Some(frame.from), lane_in(&rail.lanes, frame.from).unwrap_or(LaneId::NONE));
                        lane != LaneId::NONE
                    })
                && let request = requests.get(id)
                && frame.body.len() <= request.buffer.len()
                && !request.detached
            {
                let len = frame.body.len();
                request.buffer.unpack(0, frame.body);
                requests.release(id);
                posted.remove_next_in_line();
                done(count, Summary::new(arrival.label, len));
                count += 1;
                if arrival.credit != 0 || len > TINY {
                    (credit, cost) = (credit + arrival.credit, cost + if len > TINY { len } else { 0 });
                    if cost >= UNSETTLED_BYTES {
                        break;
                    }
                }
                let Some(next) = receives.next() else { break };
                (short, polls_left) = (next, polls);
            } else if event.is_some() {
                rest = self.state.take_aside(&rail.lanes, &rail.paths, &mut event);
                break;
            } else {
                polls_left -= 1;
                if polls_left == 0 {
                    break;
                }
            }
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
            let mut event = ManuallyDrop::new(rail.btl.poll());
            if event.is_none() {
                continue;
            }
            if let Some(Event::Frame(frame)) = &*event
                && let Some(arrival) = Arrival::of(frame)
                && arrival.context == context.number()
                && wanted.accepts(arrival.label)
                && frame.body.len() <= into().len()
                && let Some(lane) = lane_in(&rail.lanes, frame.from)
            {
                let summary = Summary::new(arrival.label, frame.body.len());
                into().unpack(0, frame.body);
                self.state.take_credit(lane, arrival.credit);
                self.state.return_credit(lane, summary.len);
                if !self.state.lanes.busy.is_empty() {
                    self.pump();
                }
                return Received::Done(summary);
            }
            let id = self.state.post(context, wanted, &into);
            let rest = self.state.take_aside(&rail.lanes, &rail.paths, &mut event);
            self.conclude_event(index, rest);
            return Received::Pending(id);
        }
        Received::Pending(self.state.post(context, wanted, into))
    }
}
