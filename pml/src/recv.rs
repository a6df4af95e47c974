//! Contexts, receives and probes, and what happens when a receive and a message have found each other.

use std::task::Waker;

use railmpi_datatype::Buffer;

use crate::engine::State;
use crate::lane::{Debt, LaneId, Op};
use crate::matching::ANY;
use crate::message::{Message, Occupant, Payload, Pool, Summary};
use crate::request::Phase;
use crate::wire::{Kind, Offer};
use crate::{Context, Engine, Outcome, RequestId, Selector};

impl Engine {
    /// Makes the queues of a context. Its number must not be in use.
    pub fn open_context(&mut self, number: u32) -> Context {
        self.state.contexts.open(number)
    }

    /// Whether a context has this number.
    pub fn has_context(&self, number: u32) -> bool {
        self.state.contexts.is_open(number)
    }

    /// Drops a context's unexpected messages, and all later ones that its posted receives do not take.
    pub fn retire_context(&mut self, context: Context) {
        self.state.contexts.of(context).retired = true;
        self.state.discard_unexpected(context.number());
        self.state.watchers.retain(|(number, _)| *number != context.number());
        self.state.drop_context_if_idle(context.number());
    }

    /// Does the same to the messages of every context, so that no sender waits for a receive that will not come.
    pub fn refuse_messages(&mut self) {
        self.state.refusing = true;
        let numbers: Vec<u32> = self.state.contexts.iter().map(|queues| queues.number).collect();
        numbers.into_iter().for_each(|number| self.state.discard_unexpected(number));
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn recv(&mut self, context: Context, wanted: Selector, into: Buffer) -> RequestId {
        let queues = self.state.contexts.of(context);
        if queues.unexpected.count() != 0
            && let Some(message) = queues.unexpected.take(wanted)
        {
            return self.recv_message(message, into);
        }
        let id = self.state.requests.start(Phase::Posted, context.number(), into).id;
        queues.posted.push(wanted, id);
        id
    }

    /// The short way to start one, when no message waits in the context and nothing needs to grow.
    #[inline(always)]
    pub fn post(&mut self, context: Context, wanted: Selector, into: impl FnOnce() -> Buffer) -> Option<RequestId> {
        let queues = self.state.contexts.of(context);
        if queues.unexpected.count() != 0 || !queues.posted.has_plain_room() || !self.state.requests.has_room() {
            return None;
        }
        let id = self.state.requests.start_with(Phase::Posted, context.number(), into).id;
        queues.posted.push(wanted, id);
        Some(id)
    }

    /// The message that a receive would get now.
    pub fn probe(&mut self, context: Context, wanted: Selector) -> Option<Summary> {
        self.state.contexts.of(context).unexpected.peek(wanted).map(Message::summary)
    }

    /// Takes that message out of matching. It must go to [`Engine::recv_message`].
    pub fn claim(&mut self, context: Context, wanted: Selector) -> Option<Message> {
        self.state.contexts.of(context).unexpected.take(wanted)
    }

    /// Has `waker` woken once, when the next unexpected message arrives in a context.
    pub fn wake_on_arrival(&mut self, context: Context, waker: &Waker) {
        let watchers = &mut self.state.watchers;
        if !watchers.iter().any(|(number, known)| *number == context.number() && known.will_wake(waker)) {
            watchers.push((context.number(), waker.clone()));
        }
    }

    /// Starts the receive of a message that has been claimed.
    #[inline(never)]
    pub fn recv_message(&mut self, message: Message, into: Buffer) -> RequestId {
        let Message { summary, context, lane, sync, payload } = message;
        let state = &mut self.state;
        let id = state.requests.start(Phase::Posted, context, into).id;
        match payload {
            Payload::Tiny(bytes) => state.deliver(id, lane, summary, &bytes[..summary.len], sync),
            Payload::Buffered { bytes, withheld } => {
                state.deliver(id, lane, summary, &bytes, sync);
                state.free_payload(bytes);
                state.return_credit(lane, withheld);
            }
            Payload::Offered(offer) => state.accept_offer(id, lane, summary, offer),
            Payload::Late(room) => {
                if let Occupant::Payload(bytes) =
                    std::mem::replace(&mut state.rooms[room].occupant, Occupant::Receive(id))
                {
                    state.rooms.remove(room);
                    state.deliver(id, lane, summary, &bytes, None);
                    state.free_payload(bytes);
                } else {
                    state.begin_receiving(id, lane, summary);
                }
            }
        }
        if state.has_work() {
            self.pump();
        }
        id
    }
}

impl State {
    /// Records which message a receive has met, and returns how many of its bytes fit.
    #[inline(always)]
    fn record_match(&mut self, id: RequestId, summary: Summary) -> usize {
        let request = self.requests.get(id);
        let report = &mut request.report;
        (report.source, report.tag, report.len) = (summary.source, summary.tag, summary.len);
        if summary.len > request.buffer.len() {
            (report.outcome, report.len) = (Outcome::Truncated, request.buffer.len());
        }
        report.len
    }

    /// The same for a receive that will need its sender again.
    fn begin_receiving(&mut self, id: RequestId, lane: LaneId, summary: Summary) -> usize {
        let fits = self.record_match(id, summary);
        let request = self.requests.get(id);
        (request.phase, request.bulk.lane) = (Phase::Receiving, lane);
        if self.lanes[lane].down {
            self.end(id, Outcome::Failed);
        }
        fits
    }

    /// Gives a receive a payload that is here.
    #[inline(always)]
    pub(crate) fn deliver(&mut self, id: RequestId, lane: LaneId, summary: Summary, bytes: &[u8], sync: Option<u64>) {
        let fits = self.record_match(id, summary);
        let request = self.requests.get(id);
        request.buffer.unpack(0, &bytes[..fits]);
        match sync {
            Some(send) if !self.lanes[lane].down => {
                (request.phase, request.bulk.lane) = (Phase::Receiving, lane);
                let debt = Some(Debt { request: id, amount: 1 });
                self.lanes.enqueue(lane, Op::Control { head: Kind::Settle.header(1, send), range: None, debt });
            }
            _ => self.requests.complete(id),
        }
    }

    /// Gives a receive a payload that is still with its sender.
    pub(crate) fn accept_offer(&mut self, id: RequestId, lane: LaneId, summary: Summary, offer: Offer) {
        let fits = self.begin_receiving(id, lane, summary);
        if let Some(request) = self.requests.unfinished(id) {
            (request.bulk.offer, request.bulk.unasked) = (offer, 0..fits);
            self.matched.push(id);
        }
    }

    fn discard_unexpected(&mut self, context: u32) {
        let anything = Selector { source: ANY, tag: ANY };
        while let Some(message) = self.contexts.find(context).and_then(|queues| queues.unexpected.take(anything)) {
            self.discard(message);
        }
    }

    /// Throws a message away, and lets its sender go on.
    pub(crate) fn discard(&mut self, message: Message) {
        if let Some(send) = message.send() {
            let owed = if message.sync.is_some() { 1 } else { message.summary.len as u64 };
            self.lanes.control(message.lane, Kind::Settle, owed, send);
        }
        self.free_message(message);
    }

    pub(crate) fn free_message(&mut self, message: Message) {
        match message.payload {
            Payload::Tiny(_) | Payload::Offered(_) => {}
            Payload::Buffered { bytes, withheld } => {
                self.free_payload(bytes);
                self.return_credit(message.lane, withheld);
            }
            Payload::Late(room) => {
                if let Occupant::Payload(_) = std::mem::replace(&mut self.rooms[room].occupant, Occupant::Unwanted) {
                    self.buffered -= Pool::footprint(self.rooms.remove(room).len);
                }
            }
        }
    }

    pub(crate) fn drop_context_if_idle(&mut self, number: u32) {
        if self.contexts.find(number).is_some_and(|queues| queues.retired && queues.posted.count() == 0) {
            self.contexts.remove(number);
        }
    }
}
