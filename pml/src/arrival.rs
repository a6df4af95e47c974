//! What each kind of frame does when it arrives. Every length, offset and id in it is checked before use.
//!
//! A frame that names a request which has ended is dropped: it may have crossed a cancellation on the way.

use railmpi_btl_api::Header;

use crate::engine::State;
use crate::lane::{LaneId, Op};
use crate::matching::Queues;
use crate::message::{Message, Occupant, Payload, Pool, Summary, TINY};
use crate::request::Debt;
use crate::request::{Due, Frames, Phase, Request};
use crate::wire::{self, Kind, Malformed, Range, Rts};
use crate::{ContextId, Outcome, Prospect, RECOVERY_SOURCE, RequestId, Selector};

/// What a frame leaves to do with the rails.
pub(crate) enum Verdict {
    Carry,
    /// The PML `cm` may have something to do.
    Settle,
    Goodbye,
    /// The peer opens a bond with this `Resume`.
    Bond,
    /// The peer has given up a path.
    Lost {
        rail: usize,
        far_rail: u16,
    },
}

/// Who is waiting for an envelope.
enum Addressee {
    Receive(RequestId),
    Nobody,
}

impl State {
    pub(crate) fn on_frame(&mut self, lane: LaneId, head: Header, body: &[u8]) -> Result<Verdict, Malformed> {
        let (number, id) = (wire::number(head), RequestId(head.1));
        match Kind::of(head).ok_or(Malformed("a frame of an unknown kind"))? {
            Kind::Eager => self.on_eager(lane, head, body, None),
            Kind::EagerSync => {
                let (sync, payload) = wire::synchronous(body)?;
                self.on_eager(lane, head, payload, sync);
            }
            kind @ (Kind::DetachedEager | Kind::DetachedSync | Kind::DetachedRts) => {
                return self.on_detached(lane, kind, head, body).map(|()| Verdict::Settle);
            }
            Kind::Rts => self.on_rts(lane, head, wire::parse(body)?)?,
            Kind::Cts => {
                let range: Range = wire::parse(body)?;
                if let Some(bytes) = self.asked_for(lane, id, &range)? {
                    // Bytes that are to be confirmed are due twice.
                    self.requests.get(id).due.bytes += if number == 1 { range.len } else { 0 };
                    self.lanes.enqueue(lane, Op::Stream { send: id, kind: Kind::Data, target: range.target, bytes });
                }
            }
            Kind::CtsPut => self.on_cts_put(lane, id, number, &wire::parse(body)?)?,
            Kind::Data => {
                if self.store(lane, id, number, body)? {
                    self.confirm_if_last(id, body.len());
                    self.pay(Debt::bytes(id, body.len()));
                }
            }
            Kind::Substitute => self.on_substitute(lane, head.1, number, body)?,
            Kind::Ahead => self.on_ahead(lane, head.1, number, body)?,
            Kind::Wish => self.lanes[lane].ahead.on_wish(number, head.1 != 0),
            Kind::PutDone => self.on_put_done(lane, head.1),
            kind @ (Kind::Fin | Kind::Matched) => {
                if let Some(request) = self.answered(lane, id) {
                    request.phase = Phase::Sending;
                    let amount = if kind == Kind::Fin { Due::bytes(number) } else { Due::ONE_FRAME };
                    self.pay(Debt { request: id, amount });
                }
            }
            Kind::Grant => {
                let eager_limit = self.lanes[lane].eager_limit;
                if let Some(request) = self.answered(lane, id).filter(|request| request.buffer.len() <= eager_limit) {
                    request.phase = Phase::Sending;
                    self.lanes.enqueue(lane, Op::Late { send: id, room: number });
                }
            }
            Kind::Late => self.on_late(lane, number as usize, body)?,
            Kind::Credit => self.take_credit(lane, number as usize),
            Kind::Recall => self.on_recall(lane, number as usize, head.1 as usize),
            Kind::Refund => self.on_refund(lane, number as usize),
            Kind::Wake => self.requests.stirred = true,
            Kind::Cancel => {
                self.on_cancel(lane, ContextId(number as u32), head.1);
                self.cancel_tagged(lane, head.1);
                return Ok(Verdict::Settle);
            }
            kind @ (Kind::Cancelled | Kind::Refused) => {
                if self.answered(lane, id).is_some_and(|request| request.phase == Phase::AwaitingCts) {
                    let refusal = if number == 1 { Outcome::Revoked } else { Outcome::Dead };
                    self.end(id, if kind == Kind::Refused { refusal } else { Outcome::Cancelled });
                }
            }
            Kind::Alarm => self.on_alarm(lane, number, head.1),
            Kind::Absent => self.on_absent(lane, head.1),
            Kind::Goodbye => return Ok(Verdict::Goodbye),
            Kind::Resume => return Ok(Verdict::Bond),
            Kind::Receipt | Kind::Lost => return Err(Malformed("a frame of a bond that it has not opened")),
            Kind::Marker if self.awaits_tagged(lane, number) => return Ok(Verdict::Settle),
            Kind::Marker => self.echo(lane),
            Kind::Echo => {
                self.lanes[lane].markers = self.lanes[lane].markers.saturating_sub(1);
                self.requests.stirred = true;
            }
        }
        Ok(Verdict::Carry)
    }

    /// Reads an envelope, and takes the posted receive that it belongs to. No probe can see the message before that.
    #[inline(always)]
    fn address(&mut self, lane: LaneId, head: Header, len: usize) -> (ContextId, Summary, Addressee) {
        let (envelope, credit) = wire::envelope(head);
        self.take_credit(lane, credit);
        let label = Selector { source: envelope.source, tag: envelope.tag };
        let mut addressee = Addressee::Nobody;
        if let Some(queues) = self.contexts.find(envelope.context)
            && let Some(receive) = queues.posted.take(label)
        {
            addressee = Addressee::Receive(receive);
            if queues.is_special {
                self.note_special_match(envelope.context, receive);
            }
        }
        (envelope.context, Summary::new(label, len), addressee)
    }

    #[inline(always)]
    pub(crate) fn on_eager(&mut self, lane: LaneId, head: Header, payload: &[u8], sync: Option<u64>) {
        match self.address(lane, head, payload.len()) {
            (_, summary, Addressee::Receive(id)) => {
                self.deliver(id, lane, summary, payload, sync);
                self.return_credit(lane, payload.len());
            }
            (context, Summary { source, tag, .. }, Addressee::Nobody) => {
                self.keep_eager(context, Selector { source, tag }, lane, payload, sync);
            }
        }
    }

    #[inline(never)]
    fn keep_eager(&mut self, context: ContextId, label: Selector, lane: LaneId, payload: &[u8], sync: Option<u64>) {
        let summary = Summary::new(label, payload.len());
        if payload.len() > TINY {
            let payload = self.keep_payload(lane, payload);
            self.keep(Message { summary, context, lane, sync, payload });
        // The bytes go straight to their place, since moving them again so soon would stall the processor.
        } else if let Some(Message { payload: Payload::Tiny(room), .. }) =
            self.keep(Message { summary, context, lane, sync, payload: Payload::Tiny([0; TINY]) })
        {
            room[..payload.len()].copy_from_slice(payload);
        }
    }

    /// Checks an RTS, and lends its sender the credit that it has lacked.
    pub(crate) fn admit_rts(&mut self, lane: LaneId, mut rts: Rts) -> Result<Rts, Malformed> {
        if rts.len >= 1 << 56 {
            return Err(Malformed("a message of an impossible length"));
        }
        if rts.has(Rts::STARVED) {
            if rts.len > self.lanes[lane].eager_limit as u64 {
                rts.flags &= !Rts::STARVED;
            } else if self.buffered < self.config.budget {
                self.lend_credit(lane, rts.len as usize);
            }
        }
        Ok(rts)
    }

    fn on_rts(&mut self, lane: LaneId, head: Header, rts: Rts) -> Result<(), Malformed> {
        let mut rts = self.admit_rts(lane, rts)?;
        match self.address(lane, head, rts.len as usize) {
            (_, summary, Addressee::Receive(id)) => {
                self.screen_rts(lane, &mut rts, Some(id));
                self.accept_rts(id, lane, summary, rts);
            }
            (context, summary, Addressee::Nobody) => {
                self.screen_rts(lane, &mut rts, None);
                let payload: Payload = self.keep_rts(lane, rts);
                self.keep(Message { summary, context, lane, sync: None, payload });
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn keep(&mut self, message: Message) -> Option<&mut Message> {
        let (context, label) = (message.context, Selector { source: message.summary.source, tag: message.summary.tag });
        let is_closed = |queues: &mut Queues| {
            queues.is_special && (queues.retired || matches!(queues.prospect(label), Prospect::Void(_)))
        };
        if self.refusing && label.source != RECOVERY_SOURCE || self.contexts.find(context).is_none_or(is_closed) {
            self.discard(message);
            return None;
        }
        self.requests.stirred = true;
        if !self.watchers.is_empty() {
            self.watchers.remove(&context).into_iter().flatten().for_each(std::task::Waker::wake);
        }
        Some(self.contexts.find(context)?.unexpected.keep(label, message))
    }

    /// An unfinished request in one of these phases, if it is with the peer of `lane`.
    fn shared_with(&mut self, lane: LaneId, id: RequestId, phases: &[Phase]) -> Option<&mut Request> {
        let request = self.requests.unfinished(id).filter(|request| phases.contains(&request.phase))?;
        (self.lanes[request.bulk.lane].peer == self.lanes[lane].peer).then_some(request)
    }

    /// The send that a receiver is answering.
    fn answered(&mut self, lane: LaneId, id: RequestId) -> Option<&mut Request> {
        self.shared_with(lane, id, &[Phase::AwaitingCts, Phase::Sending])
    }

    /// The bytes of a send that its receiver asks for.
    pub(crate) fn asked_for(
        &mut self,
        lane: LaneId,
        id: RequestId,
        range: &Range,
    ) -> Result<Option<std::ops::Range<usize>>, Malformed> {
        let Some(request) = self.answered(lane, id) else { return Ok(None) };
        let end =
            range.offset.checked_add(range.len).filter(|&end| range.len != 0 && end <= request.buffer.len() as u64);
        request.phase = Phase::Sending;
        Ok(Some(range.offset as usize..end.ok_or(Malformed("a request for bytes outside the message"))? as usize))
    }

    /// Stores a part of a payload, and says whether its receive still wants it.
    pub(crate) fn store(&mut self, lane: LaneId, id: RequestId, offset: u64, bytes: &[u8]) -> Result<bool, Malformed> {
        let Some(request) = self.shared_with(lane, id, &[Phase::Receiving]) else { return Ok(false) };
        if offset + bytes.len() as u64 > request.report.len as u64 {
            return Err(Malformed("data outside the receive buffer"));
        }
        if request.bulk.frames == Frames::Dropped {
            return Ok(false);
        } else if request.bulk.uncached {
            request.buffer.unpack_uncached(offset as usize, bytes);
        } else {
            request.buffer.unpack(offset as usize, bytes);
        }
        Ok(true)
    }

    fn on_late(&mut self, lane: LaneId, index: usize, payload: &[u8]) -> Result<(), Malformed> {
        let room = self.rooms.get_mut(index);
        let room = room.filter(|room| self.lanes[room.lane].owner == lane && room.len == payload.len());
        let room = room.ok_or(Malformed("a payload that nobody asked for"))?;
        match room.occupant {
            Occupant::Payload(_) => return Err(Malformed("one payload twice")),
            Occupant::Nothing => {
                room.occupant = Occupant::Payload(self.pool.copy_of(payload));
                return Ok(());
            }
            Occupant::Receive(id) => {
                let request = self.requests.get(id);
                request.buffer.unpack(0, &payload[..request.report.len]);
                self.requests.complete(id);
            }
            Occupant::Unwanted => {}
        }
        self.buffered -= Pool::footprint(self.rooms.remove(index).len);
        Ok(())
    }

    pub(crate) fn on_cancel(&mut self, lane: LaneId, context: ContextId, send: u64) {
        let name = |lane: LaneId, send: u64| u128::from(self.lanes[lane].peer.0) << 64 | u128::from(send);
        let name_of = |message: &Message| Some(name(message.lane, message.send()?));
        let queues = self.contexts.find(context);
        if let Some(message) = queues.and_then(|queues| queues.unexpected.withdraw(name(lane, send), name_of)) {
            self.free_message(message);
            self.lanes.control(lane, Kind::Cancelled, 0, send);
        }
    }
}
