//! All lanes of an engine, and which of them have a backlog.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Lane, Op};
use crate::PeerId;
use crate::wire::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LaneId(pub u32);

impl LaneId {
    pub const NONE: Self = Self(u32::MAX);
}

#[derive(Default)]
pub(crate) struct Lanes {
    table: Vec<Lane>,
    by_peer: FxHashMap<PeerId, SmallVec<[LaneId; 4]>>,
    /// The lanes that have a backlog.
    pub busy: Vec<LaneId>,
    /// Whether one has joined them since a sleeping thread was last told.
    pub fresh: bool,
    pub activity: u64,
}

impl Lanes {
    pub fn insert(&mut self, lane: Lane) -> LaneId {
        let owner = LaneId(self.table.len() as u32);
        self.by_peer.entry(lane.peer).or_default().push(owner);
        self.table.push(Lane { owner, ..lane });
        owner
    }

    /// Every lane that there has been to a peer.
    pub fn all_to(&self, peer: PeerId) -> &[LaneId] {
        self.by_peer.get(&peer).map_or(&[], |lanes| lanes)
    }

    /// The lanes to a peer that are not down.
    pub fn live_to(&self, peer: PeerId) -> Vec<LaneId> {
        self.all_to(peer).iter().copied().filter(|&id| !self[id].down).collect()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.table.get_mut(id.0 as usize)
    }

    /// The lane stays as a tombstone, since messages that came by it may still name it.
    pub fn shut(&mut self, id: LaneId) {
        if std::mem::take(&mut self[id].backlog.is_listed) {
            self.busy.retain(|busy| *busy != id);
        }
        let lane = &mut self[id];
        (lane.down, lane.backlog.ops, lane.backlog.held, lane.bond) = (true, VecDeque::new(), Vec::new(), None);
    }

    /// The backlog of a lane that is about to get work, unless it is down.
    fn engage(&mut self, id: LaneId) -> Option<&mut VecDeque<Op>> {
        let lane = Some(&mut self.table[id.0 as usize]).filter(|lane| !lane.down)?;
        if !std::mem::replace(&mut lane.backlog.is_listed, true) {
            self.busy.push(id);
            self.fresh = true;
        }
        Some(&mut lane.backlog.ops)
    }

    /// Takes the busy lane at this place off the list.
    pub fn unlist(&mut self, place: usize) {
        let id = self.busy.swap_remove(place);
        self[id].backlog.is_listed = false;
    }

    /// Puts a bond's upkeep before all that is waiting.
    pub fn call_for_upkeep(&mut self, id: LaneId) {
        self.fresh = true;
        if let Some(ops) = self.engage(id).filter(|ops| !matches!(ops.front(), Some(Op::Upkeep))) {
            ops.push_front(Op::Upkeep);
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
        self[id].backlog.has_had_frames |= is_frame;
        self.activity += u64::from(is_activity);
        if let Some(ops) = self.engage(id) {
            ops.push_back(op);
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
