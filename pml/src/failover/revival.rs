//! Uses a rail again that has come back.
//!
//! While a bond has traffic, its lower end now and then opens a lost path anew, on trial, and sends a probe down it. The
//! first frame to arrive there ends the trial, and is answered with a probe. A trial that fails is no news.

use std::time::{Duration, Instant};

use railmpi_btl_api::{Features, Pace, Sent};

use super::Path;
use crate::lane::LaneId;
use crate::wire::Kind;
use crate::{Engine, PeerId};

const INTERVAL: Duration = Duration::from_secs(2);
/// The second word of a `Receipt` that acknowledges nothing.
pub(super) const PROBE: u64 = 1;

impl Path {
    /// Gives a lost path a new lane.
    pub(super) fn begin_trial(&mut self, lane: LaneId) {
        (self.lane, self.next, self.is_on_trial, self.untold) = (lane, None, true, false);
    }
}

impl Engine {
    /// Whether the peer's path on this rail has been given up, and cannot come back.
    pub(crate) fn is_lost_for_good(&mut self, peer: PeerId, rail: usize) -> bool {
        self.is_lost(peer, rail) && !self.rails[rail].btl.caps().features.contains(Features::RECONNECTS)
    }

    /// Begins the trials that are due, and sends the probes.
    #[cold]
    pub(super) fn revive_paths(&mut self, id: LaneId) {
        let (peer, now) = (self.state.lanes[id].peer, Instant::now());
        let begins = self.identity.me < self.process(peer) && !self.closing;
        for index in 0..self.state.lanes.bond(id).paths.len() {
            let path = &mut self.state.lanes.bond(id).paths[index];
            let is_due =
                path.lane == LaneId::NONE && !path.untold && now >= *path.retry_at.get_or_insert(now + INTERVAL);
            if let (true, rail, Some(far_rail)) = (begins && is_due, path.rail, path.far_rail) {
                path.retry_at = None;
                let is_open =
                    !self.is_lost_for_good(peer, rail) && self.reconnect(peer, rail, far_rail.into()).is_some();
                self.state.lanes.bond(id).paths[index].probe_is_due = is_open;
            }
            let path = &mut self.state.lanes.bond(id).paths[index];
            if std::mem::take(&mut path.probe_is_due) && path.lane != LaneId::NONE {
                let (rail, lane) = (path.rail, path.lane);
                let (endpoint, probe) = (self.state.lanes[lane].endpoint, Kind::Receipt.header(0, PROBE));
                let sent = self.rails[rail].btl.send(endpoint, probe, &[], Pace::Now);
                self.state.lanes.bond(id).paths[index].probe_is_due = sent == Sent::Full;
            }
        }
    }

    fn reconnect(&mut self, peer: PeerId, rail: usize, far_rail: usize) -> Option<LaneId> {
        let (theirs, process) = (self.modex_of(peer).ok()?, self.process(peer));
        let endpoint = self.rails[rail].btl.connect(process, &theirs.ports.get(far_rail)?.address).ok()?;
        Some(self.lane_for(rail, endpoint, peer))
    }
}
