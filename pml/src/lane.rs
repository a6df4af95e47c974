//! A lane is one peer on one rail: what waits to be sent there, and the credit in both directions.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use railmpi_btl_api::{Endpoint, Features, Header, Remote};

use crate::rendezvous::TransferId;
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
}

pub(crate) struct Lane {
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
}

#[derive(Default)]
pub(crate) struct Lanes {
    table: Vec<Lane>,
    /// The lanes that have a backlog.
    pub busy: Vec<LaneId>,
    /// Whether one has joined them since a sleeping thread was last told.
    pub fresh: bool,
}

impl Lanes {
    pub fn insert(&mut self, lane: Lane) -> LaneId {
        self.table.push(lane);
        LaneId(self.table.len() as u32 - 1)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.table.get_mut(id.0 as usize)
    }

    /// The lane stays as a tombstone, since messages that came by it may still name it.
    pub fn shut(&mut self, id: LaneId) {
        self.busy.retain(|busy| *busy != id);
        let lane = &mut self[id];
        (lane.down, lane.backlog, lane.held) = (true, VecDeque::new(), Vec::new());
    }

    /// Queues work behind all that is waiting. On a lane that is down it is dropped.
    pub fn enqueue(&mut self, id: LaneId, op: Op) {
        let lane = &mut self.table[id.0 as usize];
        if !lane.down {
            if lane.backlog.is_empty() && !self.busy.contains(&id) {
                self.busy.push(id);
                self.fresh = true;
            }
            lane.backlog.push_back(op);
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
