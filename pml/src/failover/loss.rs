//! What happens when a lane goes down. Each end closes a lost path before it asks for anything again, so that no late
//! write can land.

use std::fmt::Display;

use crate::Engine;
use crate::lane::LaneId;

impl Engine {
    /// Handles the failure of an endpoint: its peer is lost, unless another path is left.
    #[cold]
    pub(crate) fn on_down(&mut self, lane: LaneId, cause: &dyn Display) {
        let (peer, rail) = (self.state.lanes[lane].peer, self.state.lanes[lane].rail);
        // A rank that has only received has yet to learn of the other rails. With no answer there are none.
        if !self.closing && self.has_sibling(rail) {
            _ = self.primary_lane(peer);
        }
        match self.bond_for(peer, rail) {
            Some(bond) => self.lose_path(bond, rail, Some(cause)),
            None => self.lose_peer(lane, Some(cause)),
        }
    }

    /// Handles the peer's word that it has given up a path. That shows that it lives, and so is the time to warn.
    #[cold]
    pub(crate) fn on_lost(&mut self, id: LaneId, rail: usize, far_rail: u16) {
        let peer = self.state.lanes[id].peer;
        if rail >= self.rails.len() || self.bond_for(peer, rail) != Some(id) {
            return self.lose_peer(id, Some(&"it has given up a rail that is not there"));
        }
        let path = self.state.lanes.bond(id).path_or_new(rail, LaneId::NONE);
        path.untold |= path.far_rail.replace(far_rail).is_none();
        let cause = path.cause.clone().unwrap_or_else(|| "the peer has found it dead".into());
        if path.lane != LaneId::NONE {
            self.lose_path(id, rail, None);
        }
        self.state.lanes.call_for_upkeep(id);
        let speaks = self.identity.me < self.process(peer) && !self.state.lanes[id].down;
        if speaks && !std::mem::replace(&mut self.rails[rail].mourned, true) {
            (self.identity.warn)(&format!("{}, and goes on without it: {cause}", self.describe_loss(peer, rail)));
        }
    }

    fn describe_loss(&self, peer: crate::PeerId, rail: usize) -> String {
        let (me, here, caps) = (self.identity.me, &self.identity.host, self.rails[rail].btl.caps());
        format!("{me} on {here} has lost {} rail {} to {}", caps.plugin, caps.port, self.describe(peer))
    }

    fn lose_path(&mut self, id: LaneId, rail: usize, cause: Option<&dyn Display>) {
        let bond = self.state.lanes.bond(id);
        let heir = bond.live().find(|path| path.rail != rail).map(|path| path.lane).filter(|_| !bond.unprotected);
        let path = bond.path(rail).expect("the lane is a path");
        let dead = path.lane;
        if std::mem::take(&mut path.is_on_trial) {
            path.lane = LaneId::NONE;
            return self.close_lane(dead);
        }
        let Some(heir) = heir else {
            return self.lose_peer(dead, Some(cause.unwrap_or(&"the peer has found the rail dead")));
        };
        (path.lane, path.cause, path.untold) = (LaneId::NONE, cause.map(ToString::to_string), true);
        if bond.carrier == dead {
            (bond.carrier, bond.resume_is_due, bond.receipt_is_due) = (heir, true, true);
            bond.paths.iter_mut().for_each(|path| path.untold = path.lane == LaneId::NONE);
            let lanes = &mut self.state.lanes;
            let traffic = std::mem::take(&mut lanes[id].traffic);
            lanes[dead].traffic.absorb(&traffic);
            lanes[id].backlog.has_had_frames = true;
            (lanes[id].rail, lanes[id].endpoint) = (lanes[heir].rail, lanes[heir].endpoint);
            // What the old carrier held is in the journal.
            self.state.drained(id);
        }
        self.close_lane(dead);
        self.state.lanes.call_for_upkeep(id);
        self.state.redo_chunks(dead, heir);
    }
}
