//! Starting a send: its first frame carries the envelope, and either the payload or an offer of it.

use std::mem::MaybeUninit;

use railmpi_btl_api::{Access, Error, Features, Header, Pace, Sent};
use railmpi_datatype::Buffer;

use crate::engine::Burst;
use crate::lane::{Debt, LaneId, Op};
use crate::message::TINY;
use crate::rendezvous::ahead;
use crate::request::Phase;
use crate::wire::{Envelope, Kind, Offer};
use crate::{Context, Engine, Outcome, PeerId, RequestId};

/// When a send is complete, and what its caller does meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    /// Whether it completes only once a receive has matched it.
    pub synchronous: bool,
    /// Whether the caller will wait for it at once.
    pub attended: bool,
}

impl Mode {
    /// A standard send that is waited for at once.
    pub const BLOCKING: Self = Self { synchronous: false, attended: true };
    /// A standard send that may be one of a burst.
    pub const NONBLOCKING: Self = Self { synchronous: false, attended: false };
}

/// What became of a send that was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Started {
    /// It is complete, and needs no request.
    Done,
    /// It completes with this request.
    Pending(RequestId),
}

impl Engine {
    #[inline(always)]
    fn pace(&mut self, mode: Mode) -> Pace {
        if mode.attended {
            return Pace::Now;
        }
        let pace = if self.burst == Burst::None { Pace::Now } else { Pace::MoreMayFollow };
        self.burst = if pace == Pace::Now { Burst::Begun } else { Burst::Gathering };
        pace
    }

    /// The short way for a standard eager send of one run of bytes to a peer that has a lane. With `None` nothing has
    /// happened, and [`Engine::send`] must do it.
    ///
    /// It takes no [`Buffer`], since one that is passed through memory makes the processor wait for its earlier stores,
    /// the last message among them.
    #[inline(always)]
    pub fn send_run(
        &mut self,
        context: Context,
        to: PeerId,
        envelope: Envelope,
        bytes: &[u8],
        mode: Mode,
    ) -> Option<Started> {
        let id = *self.state.routes.primary.get(to.0 as usize).filter(|_| !mode.synchronous)?;
        if bytes.len() > TINY {
            return self.send_on_credit(context, id, envelope, bytes, mode);
        }
        self.send_at_once(context, id, Kind::Eager.envelope(envelope, 0), bytes, mode)
    }

    #[inline(never)]
    fn send_on_credit(
        &mut self,
        context: Context,
        id: LaneId,
        envelope: Envelope,
        bytes: &[u8],
        mode: Mode,
    ) -> Option<Started> {
        let fare = self.state.lanes.get_mut(id)?.fare(bytes.len())?;
        let started = self.send_at_once(context, id, Kind::Eager.envelope(envelope, fare.returned), bytes, mode)?;
        self.state.lanes[id].spend(fare);
        Some(started)
    }

    #[inline(always)]
    fn send_at_once(
        &mut self,
        context: Context,
        id: LaneId,
        head: Header,
        bytes: &[u8],
        mode: Mode,
    ) -> Option<Started> {
        let pace = self.pace(mode);
        let lane = self.state.lanes.get_mut(id).filter(|lane| lane.backlog.is_empty())?;
        let rail = lane.rail;
        let sent = lane.send(&mut *self.rails[rail].btl, head, bytes, pace);
        if let Sent::Full | Sent::Down = sent {
            return None;
        }
        lane.traffic.eager.add(bytes.len());
        self.note_use(rail);
        Some(if sent == Sent::Done { Started::Done } else { Started::Pending(self.await_drain(context, id)) })
    }

    /// A request for a send whose one frame the rail is holding.
    #[inline(never)]
    fn await_drain(&mut self, context: Context, lane: LaneId) -> RequestId {
        let request = self.state.requests.start(Phase::Sending, context.number(), Buffer::EMPTY);
        (request.report.len, request.bulk.lane) = (0, lane);
        self.state.lanes[lane].held.push(Debt { request: request.id, amount: 1 });
        request.id
    }

    /// Starts a send on behalf of the caller's `context`.
    ///
    /// # Errors
    /// The peer cannot be reached.
    pub fn send(
        &mut self,
        context: Context,
        to: PeerId,
        envelope: Envelope,
        data: Buffer,
        mode: Mode,
    ) -> Result<Started, Error> {
        let (lane, pace) = (self.primary_lane(to)?, self.pace(mode));
        let may_pass = !mode.synchronous && self.state.lanes[lane].backlog.is_empty();
        match may_pass.then(|| self.send_eager(lane, envelope, &data, pace)).flatten() {
            Some(Sent::Done) => return Ok(Started::Done),
            Some(Sent::Held) => return Ok(Started::Pending(self.await_drain(context, lane))),
            _ => {}
        }
        let request = self.state.requests.start(Phase::Queued, context.number(), data);
        let send = request.id;
        request.report.len = 0;
        (request.report.source, request.report.tag) = (envelope.source, envelope.tag);
        (request.bulk.lane, request.bulk.context) = (lane, envelope.context);
        self.state.lanes.enqueue(lane, Op::Envelope { send, envelope, mode });
        self.pump();
        Ok(Started::Pending(send))
    }

    /// Sends the payload with its envelope, unless it is too long or there is no credit for it.
    #[inline(always)]
    fn send_eager(&mut self, lane: LaneId, envelope: Envelope, data: &Buffer, pace: Pace) -> Option<Sent> {
        self.note_use(self.state.lanes[lane].rail);
        let lane = &mut self.state.lanes[lane];
        let fare = lane.fare(data.len())?;
        let head = Kind::Eager.envelope(envelope, fare.returned);
        let sent = lane.send_payload(&mut *self.rails[lane.rail].btl, head, data, pace);
        if let Sent::Done | Sent::Held = sent {
            lane.spend(fare);
            lane.traffic.eager.add(data.len());
        }
        Some(sent)
    }

    /// Sends the first frame of a send that has come to the head of its backlog, and says what must follow it.
    pub(crate) fn send_envelope(
        &mut self,
        id: LaneId,
        send: RequestId,
        envelope: Envelope,
        mode: Mode,
    ) -> (Sent, Option<Op>) {
        let data = self.state.requests.get(send).buffer.clone();
        if !mode.synchronous
            && let Some(sent) = self.send_eager(id, envelope, &data, Pace::MoreMayFollow)
        {
            if let Sent::Done | Sent::Held = sent {
                self.state.requests.get(send).phase = Phase::Sending;
                self.state.pay_when_sent(id, sent, Debt { request: send, amount: 1 });
            }
            return (sent, None);
        }
        let (lane, mut next) = (&mut self.state.lanes[id], None);
        let cost = if data.len() <= TINY { 0 } else { data.len() };
        let (sent, owed) = if mode.synchronous && data.len() + 8 <= lane.eager_limit && cost <= lane.credit {
            let mut pack = |room: &mut [MaybeUninit<u8>]| {
                room[..8].copy_from_slice(&send.0.to_ne_bytes().map(MaybeUninit::new));
                data.pack(0, &mut room[8..]);
            };
            let head = Kind::EagerSync.envelope(envelope, 0);
            let sent = lane.send_packed(&mut *self.rails[lane.rail].btl, head, data.len() + 8, &mut pack);
            if let Sent::Done | Sent::Held = sent {
                lane.credit -= cost;
                lane.traffic.eager.add(data.len());
            }
            (sent, 1)
        } else {
            let offer = self.offer(id, send, &data, mode);
            let (lane, head) = (&mut self.state.lanes[id], Kind::Offer.envelope(envelope, 0));
            let sent =
                lane.send(&mut *self.rails[lane.rail].btl, head, bytemuck::bytes_of(&offer), Pace::MoreMayFollow);
            next = offer.has(Offer::AHEAD).then(|| ahead::frames(send, data.len()));
            // Bytes that go ahead are owed twice: until they have left, and until the receiver has answered.
            (sent, if next.is_some() { 2 * offer.len } else { offer.len })
        };
        if let Sent::Done | Sent::Held = sent {
            let request = self.state.requests.get(send);
            (request.phase, request.owed) = (Phase::Offered, owed);
        }
        (sent, next)
    }

    fn offer(&mut self, id: LaneId, send: RequestId, data: &Buffer, mode: Mode) -> Offer {
        let lane = &self.state.lanes[id];
        let mut offer = Offer { send: send.0, len: data.len() as u64, flags: 0, address: 0, key: 0 };
        if data.len() <= lane.eager_limit {
            offer.flags |= if mode.synchronous { 0 } else { Offer::STARVED };
            return offer;
        }
        offer.flags |= if lane.ahead.is_wanted(data.len()) { Offer::AHEAD } else { 0 };
        let Some(base) = data.contiguous() else { return offer };
        offer.flags |= Offer::CONTIGUOUS;
        // Pinning more than one chunk up front would not overlap with the transfer, and a get cannot be striped.
        let btl = &mut self.rails[lane.rail].btl;
        let alone = self.state.routes.known.get(&lane.peer).is_some_and(|route| route.lanes.len() == 1);
        let cheap = lane.features.contains(Features::CPU_COPY) || data.len() <= btl.caps().max_transfer;
        let region = &mut self.state.requests.get(send).bulk.region;
        if region.is_none() && alone && cheap && lane.features.contains(Features::GET) {
            // SAFETY: the buffer is valid until the request completes, which ends the registration.
            *region = btl.rdma().and_then(|rdma| unsafe { rdma.register(base, data.len(), Access::Read) }.ok());
        }
        if let Some(region) = region {
            (offer.flags, offer.address, offer.key) =
                (offer.flags | Offer::REGISTERED, region.remote.address, region.remote.key);
        }
        offer
    }

    /// Tries to take back a request that has not been matched. Either way it completes, and reports which it was.
    pub fn cancel(&mut self, id: RequestId) {
        let Some(request) = self.state.requests.unfinished(id) else { return };
        let (context, lane) = (request.report.context, request.bulk.lane);
        match request.phase {
            Phase::Posted => {
                self.state.contexts.find(context).and_then(|queues| queues.posted.withdraw(|posted| *posted == id));
                self.state.drop_context_if_idle(context);
                self.state.end(id, Outcome::Cancelled);
            }
            Phase::Queued => {
                self.state.lanes[lane].backlog.retain(|op| !matches!(op, Op::Envelope { send, .. } if *send == id));
                self.state.end(id, Outcome::Cancelled);
            }
            Phase::Offered => self.state.lanes.control(lane, Kind::Cancel, request.bulk.context.into(), id.0),
            _ => {}
        }
        self.pump();
    }
}
