//! Starting a send: its first frame carries the envelope, and either the payload or an RTS of it.

use std::mem::MaybeUninit;
use std::time::Instant;

use railmpi_btl_api::{Access, Btl, Error, Features, Header, Pace, Sent};
use railmpi_datatype::Buffer;

use crate::burst::Burst;
use crate::lane::{Lane, LaneId, Op};
use crate::message::TINY;
use crate::rendezvous::ahead;
use crate::request::{Debt, Due, Phase};
use crate::wire::{Envelope, Kind, Rts};
use crate::{Context, Engine, Outcome, PeerId, RequestId, rdma};

/// What the caller of a send does until it is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// It waits for it at once.
    Waits,
    /// It may start others, and then waits for all.
    WaitsSoon,
    /// It may go back to computing.
    Leaves,
}

/// When a send is complete, and what its caller does meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    /// Whether it completes only once a receive has matched it.
    pub synchronous: bool,
    /// Whether the receiver can count on the caller's help.
    pub caller: Caller,
}

impl Mode {
    /// A standard send that is waited for at once.
    pub const BLOCKING: Self = Self { synchronous: false, caller: Caller::Waits };
    /// A standard send that may be one of a burst.
    pub const NONBLOCKING: Self = Self { synchronous: false, caller: Caller::Leaves };
}

/// What the receiver does with the first frame of a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Carriage {
    Matched,
    /// It waits for a stub.
    Detached,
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
    /// Sends a payload of `len` bytes with its envelope, unless it is too long or there is no credit for it. `emit`
    /// hands the frame to the rail.
    #[inline(always)]
    fn send_eager(
        &mut self,
        id: LaneId,
        (kind, envelope): (Kind, Envelope),
        len: usize,
        emit: impl FnOnce(&mut Lane, &mut dyn Btl, Header, &mut Burst) -> Sent,
    ) -> Option<Sent> {
        let lane = &mut self.state.lanes[id];
        let (rail, charge) = (lane.rail, lane.credit.charge(len, lane.eager_limit)?);
        let sent = emit(lane, &mut *self.rails[rail].btl, kind.envelope(envelope, charge.returned), &mut self.burst);
        if let Sent::Done | Sent::Held = sent {
            lane.credit.spend(charge);
            lane.traffic.eager.add(len);
            self.note_use(rail);
        }
        Some(sent)
    }

    /// The same for a standard send that has just been started, if no backlog is in its way.
    #[inline(always)]
    fn send_at_once(
        &mut self,
        (context, id): (Context, LaneId),
        (envelope, caller): (Envelope, Caller),
        len: usize,
        emit: impl FnOnce(&mut Lane, &mut dyn Btl, Header, Pace) -> Sent,
    ) -> Option<Started> {
        self.state.lanes.get_mut(id).filter(|lane| lane.backlog.is_empty())?;
        let sent = self.send_eager(
            id,
            (Kind::Eager, envelope),
            len,
            #[inline(always)]
            |lane, btl, head, burst| {
                let pace = if caller == Caller::Waits { Pace::Now } else { burst.pace(&mut lane.lead, Instant::now) };
                emit(lane, btl, head, pace)
            },
        );
        match sent? {
            Sent::Done => Some(Started::Done),
            Sent::Held => Some(Started::Pending(self.await_drain(context, id))),
            Sent::Full | Sent::Down => None,
        }
    }

    /// The fast path of a standard send of one run of bytes to a peer that has a lane. With `None` nothing has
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
        caller: Caller,
    ) -> Option<Started> {
        let id = self.state.routes.recent.get(to)?;
        // Where no credit is needed, the compiler drops all that deals with it.
        if bytes.len() <= TINY {
            return self.send_bytes(context, id, envelope, bytes, caller);
        }
        self.send_bytes_on_credit(context, id, envelope, bytes, caller)
    }

    #[inline(always)]
    fn send_bytes(
        &mut self,
        context: Context,
        id: LaneId,
        envelope: Envelope,
        bytes: &[u8],
        caller: Caller,
    ) -> Option<Started> {
        self.send_at_once(
            (context, id),
            (envelope, caller),
            bytes.len(),
            #[inline(always)]
            |lane, btl, head, pace| lane.send(btl, head, bytes, pace),
        )
    }

    #[inline(never)]
    fn send_bytes_on_credit(
        &mut self,
        context: Context,
        id: LaneId,
        envelope: Envelope,
        bytes: &[u8],
        caller: Caller,
    ) -> Option<Started> {
        self.send_bytes(context, id, envelope, bytes, caller)
    }

    /// A request for a send whose one frame the rail is holding.
    #[inline(never)]
    fn await_drain(&mut self, context: Context, lane: LaneId) -> RequestId {
        let request = self.state.requests.start(Phase::Sending, context.id(), Buffer::EMPTY);
        (request.report.source, request.report.len) = (0, 0);
        (request.bulk.lane, request.due) = (lane, Due::ONE_FRAME);
        self.state.lanes[lane].backlog.held.push(Debt::frame(request.id));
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
        if !mode.synchronous
            && self.is_cm()
            && let Some(started) = data.as_bytes().and_then(|bytes| self.inject_run(to, envelope, bytes))
        {
            return Ok(started);
        }
        let lane = match self.primary_lane(to) {
            Ok(lane) => lane,
            Err(cause) => return self.start_in_vain(context, to, cause).map(Started::Pending),
        };
        let emit = |lane: &mut Lane, btl: &mut dyn Btl, head, pace| lane.send_payload(btl, head, &data, pace);
        if !mode.synchronous
            && !self.is_tagged(lane, envelope)
            && let Some(started) = self.send_at_once((context, lane), (envelope, mode.caller), data.len(), emit)
        {
            return Ok(started);
        }
        let request = self.state.requests.start(Phase::Queued, context.id(), data);
        let send = request.id;
        request.report.len = 0;
        (request.report.source, request.report.tag) = (envelope.source, envelope.tag);
        (request.bulk.lane, request.bulk.context) = (lane, envelope.context);
        self.state.lanes.enqueue(lane, Op::Envelope { send, envelope, mode });
        self.pump();
        Ok(Started::Pending(send))
    }

    /// Sends the first frame of a send that has come to the head of its backlog, and says what must follow it.
    pub(crate) fn send_envelope(
        &mut self,
        id: LaneId,
        send: RequestId,
        envelope: Envelope,
        mode: Mode,
        carriage: Carriage,
    ) -> (Sent, Option<Op>) {
        let [eager_kind, sync_kind, rts_kind] = match carriage {
            Carriage::Matched => [Kind::Eager, Kind::EagerSync, Kind::Rts],
            Carriage::Detached => [Kind::DetachedEager, Kind::DetachedSync, Kind::DetachedRts],
        };
        let data = self.state.requests.get(send).buffer.clone();
        let eager = if !mode.synchronous {
            let emit = |lane: &mut Lane, btl: &mut dyn Btl, head, _: &mut Burst| {
                lane.send_payload(btl, head, &data, Pace::MoreMayFollow)
            };
            self.send_eager(id, (eager_kind, envelope), data.len(), emit)
        } else if data.len() + 8 <= self.state.lanes[id].eager_limit {
            let mut pack = |room: &mut [MaybeUninit<u8>]| {
                room[..8].copy_from_slice(&send.0.to_ne_bytes().map(MaybeUninit::new));
                data.pack(0, &mut room[8..]);
            };
            let emit = |lane: &mut Lane, btl: &mut dyn Btl, head, _: &mut Burst| {
                lane.send_packed(btl, head, data.len() + 8, &mut pack)
            };
            self.send_eager(id, (sync_kind, envelope), data.len(), emit)
        } else {
            None
        };
        let (sent, due, next) = eager.map(|sent| (sent, Due::ONE_FRAME, None)).unwrap_or_else(|| {
            let mut rts = self.rts(id, send, &data, mode);
            rts.flags &= if carriage == Carriage::Detached { !Rts::AHEAD } else { !0 };
            let (lane, head) = (&mut self.state.lanes[id], rts_kind.envelope(envelope, 0));
            let sent = lane.send(&mut *self.rails[lane.rail].btl, head, bytemuck::bytes_of(&rts), Pace::MoreMayFollow);
            let next = rts.has(Rts::AHEAD).then(|| ahead::frames(send, data.len()));
            // Bytes that go ahead are due twice: until they have left, and until the receiver has answered.
            (sent, Due::bytes(if next.is_some() { 2 * rts.len } else { rts.len }), next)
        });
        if let Sent::Done | Sent::Held = sent {
            let request = self.state.requests.get(send);
            (request.phase, request.due) = (Phase::AwaitingCts, due);
            request.due.frames += u32::from(carriage == Carriage::Detached);
            if eager.is_some() && !mode.synchronous {
                request.phase = Phase::Sending;
                self.state.pay_when_sent(id, sent, Debt::frame(send));
            }
        }
        (sent, next)
    }

    fn rts(&mut self, id: LaneId, send: RequestId, data: &Buffer, mode: Mode) -> Rts {
        let lane = &self.state.lanes[id];
        let mut rts = Rts { send: send.0, len: data.len() as u64, flags: 0, address: 0, key: 0 };
        if data.len() <= lane.eager_limit {
            rts.flags |= if mode.synchronous { 0 } else { Rts::STARVED };
            return rts;
        }
        let by_processor = lane.features.contains(Features::CPU_COPY);
        if data.contiguous().is_some() {
            rts.flags |= Rts::CONTIGUOUS;
            // Pinning more than one chunk up front would not overlap with the transfer, and a get cannot be striped.
            let btl = &mut *self.rails[lane.rail].btl;
            let alone = self.state.routes.known.get(&lane.peer).is_some_and(|route| route.lanes.len() == 1);
            let cheap = by_processor || data.len() <= btl.caps().max_transfer;
            let region = &mut self.state.requests.get(send).bulk.region;
            let can_be_got = region.is_none() && alone && cheap && lane.features.contains(Features::GET);
            if can_be_got && (by_processor || rdma::is_worth_registering(btl, data, Access::Read)) {
                *region = rdma::register(btl, data, Access::Read).ok();
            }
            if let Some(region) = region {
                (rts.flags, rts.address, rts.key) =
                    (rts.flags | Rts::REGISTERED, region.remote.address, region.remote.key);
            }
        }
        if mode.caller == Caller::Leaves && by_processor && rts.has(Rts::REGISTERED) {
            // Frames that go ahead could fill the ring, and keep the next RTS back until the caller returns.
            rts.flags |= Rts::UNATTENDED;
        } else if lane.ahead.is_wanted(data.len()) {
            rts.flags |= Rts::AHEAD;
        }
        rts
    }

    /// Tries to take back a request that has not been matched. Either way it completes, and reports which it was.
    pub fn cancel(&mut self, id: RequestId) {
        self.state.resume(id);
        let Some(request) = self.state.requests.unfinished(id) else { return };
        let (context, lane, token) = (request.report.context, request.bulk.lane, request.bulk.token);
        match request.phase {
            Phase::Posted => {
                self.state.withdraw_posted(context, id);
                self.state.end(id, Outcome::Cancelled);
            }
            Phase::Offloaded => token.into_iter().for_each(|token| self.cancel_offloaded(token)),
            // Its envelope is dropped when it comes to the head of the backlog.
            Phase::Queued => self.state.end(id, Outcome::Cancelled),
            Phase::AwaitingCts => self.state.lanes.control(lane, Kind::Cancel, request.bulk.context.0.into(), id.0),
            _ => {}
        }
        self.pump();
    }
}
