//! A lane is one peer on one rail: what waits to be sent there, and the credit in both directions.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::{Index, IndexMut};

use railmpi_btl_api::{Btl, Endpoint, Features, Header, Pace, Remote, Sent};
use railmpi_datatype::Buffer;

use crate::failover::Bond;
use crate::rendezvous::TransferId;
use crate::rendezvous::ahead::Ahead;
use crate::wire::{Envelope, Kind, Range};
use crate::{Mode, OneSided, PeerId, RequestId, Traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaneId(pub u32);

impl LaneId {
    pub const NONE: Self = Self(u32::MAX);
}

/// A part of what a request owes, which is paid when some frame has left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Debt {
    pub request: RequestId,
    pub amount: u64,
}

/// Work that needs a rail.
#[derive(Debug)]
pub(crate) enum Op {
    /// The first frame of a send.
    Envelope { send: RequestId, envelope: Envelope, mode: Mode },
    /// A frame with no payload.
    Control { head: Header, range: Option<Range>, debt: Option<Debt> },
    /// Payload frames of the given kind.
    Stream { send: RequestId, kind: Kind, target: u64, bytes: std::ops::Range<usize> },
    /// The payload of a starved send.
    Late { send: RequestId, room: u64 },
    /// Registers a part of a receive buffer, and asks the sender to put there.
    Invite { transfer: TransferId },
    /// Writes a part of a send buffer to its receiver, which calls the transfer `target`.
    Put { transfer: TransferId, remote: Remote, target: u64 },
    /// Reads a part of a message into its receive buffer.
    Get { transfer: TransferId },
    /// An operation on a window.
    OneSided { transfer: TransferId, operation: OneSided, remote: Remote },
    /// What a bond must send before anything else.
    Upkeep,
}

pub(crate) struct Lane {
    /// For a bond, those of its carrier.
    pub rail: usize,
    pub endpoint: Endpoint,
    /// The rail's, copied here because the hot path needs it.
    pub eager_limit: usize,
    pub features: Features,
    pub peer: PeerId,
    pub backlog: VecDeque<Op>,
    /// What is paid when the rail's own buffer has drained.
    pub held: Vec<Debt>,
    /// The payload bytes that may be sent unasked.
    pub credit: usize,
    /// The credit that the peer has earned back, and has not been told of.
    pub earned: usize,
    pub traffic: Traffic,
    pub down: bool,
    pub bond: Option<Box<Bond>>,
    /// The lane that sends its frames: for a path its bond, and otherwise itself.
    pub owner: LaneId,
    /// Whether a frame has ever been queued here.
    pub has_queued: bool,
    /// The markers that await their echo.
    pub markers: u32,
    pub ahead: Ahead,
}

impl Lane {
    pub fn has_spoken(&self) -> bool {
        self.has_queued || self.traffic.eager.count != 0
    }

    #[inline(always)]
    pub fn send(&mut self, btl: &mut dyn Btl, head: Header, body: &[u8], pace: Pace) -> Sent {
        match &mut self.bond {
            None => btl.send(self.endpoint, head, body, pace),
            Some(bond) => bond.journal.send(btl, self.endpoint, head, body, pace),
        }
    }

    pub fn send_packed(
        &mut self,
        btl: &mut dyn Btl,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        match &mut self.bond {
            None => btl.send_packed(self.endpoint, head, len, pack),
            Some(bond) => bond.journal.send_packed(btl, self.endpoint, head, len, pack),
        }
    }

    /// Sends a part of a buffer as the body of one frame.
    #[inline(always)]
    pub fn send_payload(&mut self, btl: &mut dyn Btl, head: Header, data: &Buffer, pace: Pace) -> Sent {
        match data.contiguous() {
            _ if data.is_empty() => self.send(btl, head, &[], pace),
            // SAFETY: the buffer vouches for its bytes.
            Some(base) => self.send(btl, head, unsafe { std::slice::from_raw_parts(base, data.len()) }, pace),
            None => self.send_packed(btl, head, data.len(), &mut |room| data.pack(0, room)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Lanes {
    table: Vec<Lane>,
    /// The lanes that have a backlog.
    pub busy: Vec<LaneId>,
    /// Whether one has joined them since a sleeping thread was last told.
    pub fresh: bool,
    pub activity: u64,
}

impl Lanes {
    pub fn insert(&mut self, lane: Lane) -> LaneId {
        let owner = LaneId(self.table.len() as u32);
        self.table.push(Lane { owner, ..lane });
        owner
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.table.get_mut(id.0 as usize)
    }

    /// The lane stays as a tombstone, since messages that came by it may still name it.
    pub fn shut(&mut self, id: LaneId) {
        self.busy.retain(|busy| *busy != id);
        let lane = &mut self[id];
        (lane.down, lane.backlog, lane.held, lane.bond) = (true, VecDeque::new(), Vec::new(), None);
    }

    /// The backlog of a lane that is about to get work, unless it is down.
    fn engage(&mut self, id: LaneId) -> Option<&mut VecDeque<Op>> {
        let lane = Some(&mut self.table[id.0 as usize]).filter(|lane| !lane.down)?;
        if lane.backlog.is_empty() && !self.busy.contains(&id) {
            self.busy.push(id);
            self.fresh = true;
        }
        Some(&mut lane.backlog)
    }

    /// Puts a bond's upkeep before all that is waiting.
    pub fn call_for_upkeep(&mut self, id: LaneId) {
        self.fresh = true;
        if let Some(backlog) = self.engage(id).filter(|backlog| !matches!(backlog.front(), Some(Op::Upkeep))) {
            backlog.push_front(Op::Upkeep);
        }
    }

    /// Queues work behind all that is waiting. On a lane that is down it is dropped.
    pub fn enqueue(&mut self, id: LaneId, op: Op) {
        let (is_frame, is_activity) = match op {
            Op::Envelope { .. } => (true, false),
            Op::Control { head, .. } => (true, !matches!(Kind::of(head), Some(Kind::Marker | Kind::Echo))),
            Op::Stream { .. } | Op::Late { .. } => (true, true),
            _ => (false, true),
        };
        self[id].has_queued |= is_frame;
        self.activity += u64::from(is_activity);
        if let Some(backlog) = self.engage(id) {
            backlog.push_back(op);
        }
    }

    pub fn control(&mut self, id: LaneId, kind: Kind, number: u64, subject: u64) {
        self.enqueue(id, Op::Control { head: kind.header(number, subject), range: None, debt: None });
    }

    pub fn iter(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.table.iter().enumerate().map(|(index, lane)| (LaneId(index as u32), lane))
    }
}

impl Index<LaneId> for Lanes {
    type Output = Lane;

    #[inline(always)]
    fn index(&self, id: LaneId) -> &Lane {
        &self.table[id.0 as usize]
    }
}

impl IndexMut<LaneId> for Lanes {
    #[inline(always)]
    fn index_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.table[id.0 as usize]
    }
}
