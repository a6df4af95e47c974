//! Messages that need more than the rail's matching: synchronous ones, long ones, and those that lack credit.
//!
//! Such a message is *detached*. Its first frame goes as under `ob1`, but is matched with nothing. An empty tagged
//! *stub* keeps its place in the order, and whatever takes the stub gets the message. Both halves have one ticket.

use railmpi_btl_api::{Header, Posted, Sent};

use crate::engine::State;
use crate::lane::{LaneId, Op};
use crate::message::{Message, Payload, Summary, TINY};
use crate::pump::Attempt;
use crate::request::Debt;
use crate::send::Carriage;
use crate::wire::{self, Kind, Malformed, Rts};
use crate::{Engine, Envelope, Mode, PeerId, RequestId, Selector};

/// The half that has come first.
pub(super) enum Half {
    Frame {
        message: Message,
        is_cancelled: bool,
    },
    /// With the receive that has taken it, unless the sweep has.
    Stub(Option<RequestId>),
}

impl Engine {
    pub(super) fn attempt_detached(&mut self, id: LaneId, send: RequestId, envelope: Envelope, mode: Mode) -> Attempt {
        if let (Sent::Full | Sent::Down, _) = self.send_envelope(id, send, envelope, mode, Carriage::Detached) {
            return Attempt::Stalled(Op::Envelope { send, envelope, mode });
        }
        Attempt::Next(Op::Stub { send, envelope })
    }

    pub(crate) fn attempt_stub(&mut self, id: LaneId, send: RequestId, envelope: Envelope) -> Attempt {
        let (cm, lane) = (self.state.cm.as_deref().expect("a lane has a link"), &mut self.state.lanes[id]);
        let (link, me) = (lane.link.as_mut().expect("it has a stub"), PeerId(self.identity.me.rank));
        let (rail, label) = (cm.matcher(&mut self.rails), cm.layout.stub(envelope, me, link.sent, link.tickets_sent));
        if rail.is_none_or(|rail| rail.inject(lane.endpoint, label, &[]) != Posted::Started) {
            return Attempt::Stalled(Op::Stub { send, envelope });
        }
        (link.sent, link.tickets_sent) = (link.sent + 1, cm.layout.ticket_after(link.tickets_sent));
        self.state.pay(Debt::frame(send));
        Attempt::Finished
    }
}

impl State {
    pub(crate) fn on_detached(&mut self, lane: LaneId, kind: Kind, head: Header, body: &[u8]) -> Result<(), Malformed> {
        let (link, cm) =
            self.lanes[lane].link.as_mut().zip(self.cm.as_ref()).ok_or(Malformed("a frame of the PML cm"))?;
        let ticket = link.tickets_received;
        link.tickets_received = cm.layout.ticket_after(ticket);
        let (Envelope { context, source, tag }, credit) = wire::envelope(head);
        self.take_credit(lane, credit);
        let (sync, body) = if kind == Kind::DetachedSync { wire::synchronous(body)? } else { (None, body) };
        let (len, payload, is_starved) = if kind == Kind::DetachedRts {
            let rts = self.admit_rts(lane, wire::parse(body)?)?;
            (
                rts.len as usize,
                self.keep_rts(lane, Rts { flags: rts.flags & !Rts::AHEAD, ..rts }),
                rts.has(Rts::STARVED),
            )
        } else if body.len() > TINY {
            (body.len(), self.keep_payload(lane, body), sync.is_none())
        } else {
            let mut bytes = [0; TINY];
            bytes[..body.len()].copy_from_slice(body);
            (body.len(), Payload::Tiny(bytes), sync.is_none())
        };
        if is_starved {
            // Its sender's credit may lie in the rail, with messages that nothing has taken.
            self.cm().sweeper.wish_for(None);
            if kind == Kind::DetachedEager && self.buffered < self.config.budget {
                self.lend_credit(lane, super::OVERHEAD + len);
            }
        }
        let message = Message { summary: Summary { source, tag, len }, context, lane, sync, payload };
        self.join(lane, ticket, Half::Frame { message, is_cancelled: false });
        Ok(())
    }

    pub(super) fn join(&mut self, lane: LaneId, ticket: u32, half: Half) {
        let (message, is_cancelled, taker) = match (self.cm().halves.remove(&(lane, ticket)), half) {
            (Some(Half::Frame { message, is_cancelled }), Half::Stub(taker))
            | (Some(Half::Stub(taker)), Half::Frame { message, is_cancelled }) => (message, is_cancelled, taker),
            (_, half) => return drop(self.cm().halves.insert((lane, ticket), half)),
        };
        let (context, Summary { source, tag, .. }) = (message.context, message.summary);
        let taker = taker.or_else(|| {
            self.cm().sweeper.end();
            self.contexts.find(context)?.posted.take(Selector { source, tag })
        });
        if let Some(id) = taker {
            self.deliver_kept(id, lane, message.summary, message.payload, message.sync);
            return self.drop_context_if_idle(context);
        }
        let cancelled = message.send().filter(|_| is_cancelled);
        self.keep(message);
        cancelled.into_iter().for_each(|send| self.on_cancel(lane, context, send));
    }

    /// A message can be withdrawn only once the sweep has shown that no receive in the rail has taken it.
    pub(crate) fn cancel_tagged(&mut self, lane: LaneId, send: u64) {
        let Some(cm) = self.cm.as_deref_mut().filter(|_| self.lanes[lane].link.is_some()) else { return };
        cm.sweeper.wish_for(None);
        for half in cm.halves.values_mut() {
            if let Half::Frame { message, is_cancelled } = half {
                *is_cancelled |= message.lane == lane && message.send() == Some(send);
            }
        }
    }
}
