//! Contexts, receives and probes, and what happens when a receive and a message have found each other.

use std::task::Waker;

use railmpi_datatype::Buffer;

use crate::engine::State;
use crate::lane::{LaneId, Op};
use crate::matching::Queues;
use crate::message::{Message, Occupant, Payload, Pool, Summary};
use crate::request::Debt;
use crate::request::{Due, Frames, Phase};
use crate::wire::{Kind, Rts};
use crate::{Context, ContextId, Engine, Outcome, PeerId, Prospect, RECOVERY_SOURCE, RequestId, Selector};

impl Engine {
    /// Makes the queues of a context. Its id must not be in use.
    pub fn open_context(&mut self, id: ContextId) -> Context {
        self.state.contexts.open(id)
    }

    /// Whether a context has this id.
    pub fn has_context(&self, id: ContextId) -> bool {
        self.state.contexts.is_open(id) || self.offloaded().any(|(_, context, _)| context == id)
    }

    /// Drops a context's unexpected messages, and all later ones that its posted receives do not take.
    pub fn retire_context(&mut self, context: Context) {
        let queues = self.state.contexts.of(context);
        (queues.retired, queues.is_special) = (true, true);
        self.state.discard_unexpected(context.id(), |_, _| true);
        self.state.watchers.remove(&context.id());
        self.state.drop_context_if_idle(context.id());
    }

    /// Does the same to the messages of every context, so that no sender waits for a receive that will not come.
    pub fn refuse_messages(&mut self) {
        self.state.refusing = true;
        let ids: Vec<_> = self.state.contexts.iter().map(|queues| queues.id).collect();
        ids.into_iter().for_each(|id| self.state.discard_unexpected(id, |_, label| label.source != RECOVERY_SOURCE));
        self.settle();
    }

    /// Starts a receive. `into` makes its buffer, which then need not pass through memory.
    #[inline(always)]
    pub fn recv(&mut self, context: Context, wanted: Selector, into: impl FnOnce() -> Buffer) -> RequestId {
        self.recv_from(context, wanted, || None, into)
    }

    /// The same, where `from` gives the one peer that can answer it. That lets a rail match it.
    #[inline(always)]
    pub fn recv_from(
        &mut self,
        context: Context,
        wanted: Selector,
        from: impl FnOnce() -> Option<PeerId>,
        into: impl FnOnce() -> Buffer,
    ) -> RequestId {
        match self.take_unexpected(context, wanted) {
            Some(message) => self.recv_message(message, into()),
            None if self.state.contexts.of(context).is_special => self.post_specially(context, wanted, from(), into()),
            None => self.state.post(context, wanted, into),
        }
    }

    /// The short way to start one, when no message waits in the context and nothing needs to grow.
    #[inline(always)]
    pub fn post(&mut self, context: Context, wanted: Selector, into: impl FnOnce() -> Buffer) -> Option<RequestId> {
        let queues = self.state.contexts.of(context);
        let is_plain = !queues.is_special
            && queues.unexpected.count() == 0
            && queues.posted.has_plain_room()
            && self.state.requests.has_room();
        is_plain.then(
            #[inline(always)]
            || self.state.post(context, wanted, into),
        )
    }

    /// The message that a receive would get now.
    #[inline(always)]
    pub fn probe(&mut self, context: Context, wanted: Selector) -> Option<Summary> {
        let found = self.state.contexts.of(context).unexpected.peek(wanted).map(Message::summary);
        if found.is_none() && self.is_cm() {
            self.sweep_for(context.id(), wanted);
        }
        found
    }

    /// Takes that message out of matching. It must go to [`Engine::recv_message`].
    #[inline(always)]
    pub fn claim(&mut self, context: Context, wanted: Selector) -> Option<Message> {
        let found = self.take_unexpected(context, wanted);
        if found.is_none() && self.is_cm() {
            self.sweep_for(context.id(), wanted);
        }
        found
    }

    #[inline(always)]
    pub(crate) fn take_unexpected(&mut self, context: Context, wanted: Selector) -> Option<Message> {
        self.state.contexts.of(context).unexpected.take(wanted)
    }

    /// Has `waker` woken once, when the next unexpected message arrives in a context.
    pub fn wake_on_arrival(&mut self, context: Context, waker: &Waker) {
        let watchers = self.state.watchers.entry(context.id()).or_default();
        if !watchers.iter().any(|known| known.will_wake(waker)) {
            watchers.push(waker.clone());
        }
    }

    /// Throws away a message that has been claimed.
    #[inline]
    pub fn discard(&mut self, message: Message) {
        self.state.discard(message);
        if self.state.has_work() {
            self.pump();
        }
    }

    /// Starts the receive of a message that has been claimed.
    #[inline(always)]
    pub fn recv_message(&mut self, message: Message, into: Buffer) -> RequestId {
        let Message { summary, context, lane, sync, payload } = message;
        let state = &mut self.state;
        let id = state.requests.start(Phase::Posted, context, into).id;
        match payload {
            Payload::Tiny(bytes) => state.deliver(id, lane, summary, &bytes[..summary.len], sync),
            payload => state.deliver_kept(id, lane, summary, payload, sync),
        }
        if state.has_work() {
            self.pump();
        }
        id
    }
}

impl State {
    #[inline(always)]
    fn post(&mut self, context: Context, wanted: Selector, into: impl FnOnce() -> Buffer) -> RequestId {
        let posted = &mut self.contexts.of(context).posted;
        let request = self.requests.start_with(
            Phase::Posted,
            context.id(),
            #[inline(always)]
            |id| {
                posted.push(wanted, id);
                into()
            },
        );
        request.id
    }

    #[inline(never)]
    pub(crate) fn post_aside(&mut self, context: Context, wanted: Selector, into: Buffer) -> RequestId {
        self.post(context, wanted, || into)
    }

    /// Gives a receive the payload of a message that has waited for it.
    #[inline(never)]
    pub(crate) fn deliver_kept(
        &mut self,
        id: RequestId,
        lane: LaneId,
        summary: Summary,
        payload: Payload,
        sync: Option<u64>,
    ) {
        match payload {
            Payload::Tiny(bytes) => self.deliver(id, lane, summary, &bytes[..summary.len], sync),
            Payload::Buffered { bytes, withheld } => {
                self.deliver(id, lane, summary, &bytes, sync);
                self.free_payload(bytes);
                self.return_credit(lane, withheld);
            }
            Payload::Rts(rts) => self.accept_rts(id, lane, summary, rts),
            Payload::Late(room) => {
                let occupant = std::mem::replace(&mut self.rooms[room].occupant, Occupant::Receive(id));
                if let Occupant::Payload(bytes) = occupant {
                    self.rooms.remove(room);
                    self.deliver(id, lane, summary, &bytes, None);
                    self.free_payload(bytes);
                } else {
                    self.begin_receiving(id, lane, summary);
                }
            }
        }
    }

    /// Records the match of a receive that will need its sender again, and returns how many bytes fit.
    fn begin_receiving(&mut self, id: RequestId, lane: LaneId, summary: Summary) -> usize {
        let request = self.requests.get(id);
        let fits = request.record_match(summary);
        (request.phase, request.bulk.lane, request.bulk.frames) = (Phase::Receiving, lane, Frames::Stored);
        // Until its RTS is answered, no frame can complete it.
        request.due = Due { bytes: fits as u64, frames: 1 };
        if self.lanes[lane].down {
            self.end(id, Outcome::Failed);
        }
        fits
    }

    /// Gives a receive a payload that is here.
    #[inline(always)]
    pub(crate) fn deliver(&mut self, id: RequestId, lane: LaneId, summary: Summary, bytes: &[u8], sync: Option<u64>) {
        match sync {
            Some(send) if !self.lanes[lane].down => {
                let request = self.requests.get(id);
                request.take_payload(summary, bytes);
                (request.phase, request.bulk.lane, request.due) = (Phase::Receiving, lane, Due::ONE_FRAME);
                let debt = Some(Debt::frame(id));
                self.lanes.enqueue(lane, Op::Control { head: Kind::Matched.header(0, send), range: None, debt });
            }
            _ => self.requests.complete_after(id, |request| request.take_payload(summary, bytes)),
        }
    }

    /// Gives a receive a payload that is still with its sender.
    pub(crate) fn accept_rts(&mut self, id: RequestId, lane: LaneId, summary: Summary, rts: Rts) {
        let fits = self.begin_receiving(id, lane, summary);
        if let Some(request) = self.requests.unfinished(id) {
            (request.bulk.rts, request.bulk.unasked) = (rts, 0..fits);
            self.matched.push(id);
        }
    }

    pub(crate) fn discard_unexpected(&mut self, context: ContextId, is_meant: impl Fn(&Queues, Selector) -> bool) {
        let Some(queues) = self.contexts.find(context) else { return };
        let labels = Vec::from_iter(queues.unexpected.labels().filter(|label| is_meant(queues, *label)));
        for message in Vec::from_iter(labels.into_iter().filter_map(|label| queues.unexpected.take(label))) {
            self.discard(message);
        }
    }

    /// Throws a message away, and lets its sender go on.
    pub(crate) fn discard(&mut self, message: Message) {
        if let Some(send) = message.send() {
            let Summary { source, tag, len } = message.summary;
            let prospect = self.contexts.find(message.context).map(|queues| queues.prospect(Selector { source, tag }));
            let (answer, number) = match prospect {
                Some(Prospect::Void(outcome)) => (Kind::Refused, (outcome == Outcome::Revoked).into()),
                _ => (if message.sync.is_some() { Kind::Matched } else { Kind::Fin }, len as u64),
            };
            self.lanes.control(message.lane, answer, number, send);
        }
        self.free_message(message);
    }

    pub(crate) fn free_message(&mut self, message: Message) {
        match message.payload {
            Payload::Tiny(_) | Payload::Rts(_) => {}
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

    pub(crate) fn withdraw_posted(&mut self, context: ContextId, id: RequestId) {
        let queues = self.contexts.find(context);
        queues.and_then(|queues| queues.posted.withdraw(id.0.into(), |posted| Some(posted.0.into())));
        self.drop_context_if_idle(context);
    }

    /// Follows the match of a posted receive in a context that has no fast path.
    #[inline(never)]
    pub(crate) fn note_special_match(&mut self, context: ContextId, receive: RequestId) {
        self.resume(receive);
        self.drop_context_if_idle(context);
    }

    pub(crate) fn drop_context_if_idle(&mut self, id: ContextId) {
        if self.contexts.find(id).is_some_and(|queues| queues.retired && queues.posted.count() == 0) {
            self.contexts.remove(id);
        }
    }
}
