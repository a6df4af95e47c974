//! The short way of a blocking receive, which needs no request if its message is eager.
//!
//! While no other receive is posted in its context, it may look at each arrival itself. It is posted, as any other,
//! before an event that it cannot take is handled.

use railmpi_btl_api::Event;
use railmpi_datatype::Buffer;

use crate::engine::{IDLE_INTERVAL, State};
use crate::event::lane_in;
use crate::message::Payload;
use crate::request::Phase;
use crate::wire::{self, Kind};
use crate::{Context, Engine, RequestId, Selector, Summary};

/// What became of a blocking receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Received {
    /// This message is in its buffer.
    Done(Summary),
    /// It completes with this request.
    Pending(RequestId),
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
            if let Event::Frame(frame) = &event
                && frame.head.0 as u8 == Kind::Eager as u8
                && let (envelope, credit) = wire::envelope(frame.head)
                && let label = (Selector { source: envelope.source, tag: envelope.tag })
                && envelope.context == context.number()
                && wanted.accepts(label)
                && frame.body.len() <= into().len()
                && let Some(lane) = lane_in(&rail.lanes, frame.from)
            {
                let summary = Summary::new(label, frame.body.len());
                into().unpack(0, frame.body);
                drop(event);
                self.state.take_credit(lane, credit);
                self.state.return_credit(lane, summary.len);
                if !self.state.lanes.busy.is_empty() {
                    self.pump();
                }
                return Received::Done(summary);
            }
            let id = self.state.post(context, wanted, &into);
            if let Some(rest) = self.state.on_event_aside(&rail.lanes, &rail.paths, event) {
                self.follow_up(index, rest);
            }
            if self.state.has_work() {
                self.pump();
            }
            return Received::Pending(id);
        }
        Received::Pending(self.state.post(context, wanted, into))
    }
}
