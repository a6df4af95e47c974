//! What a quiesce needs of the engine: markers that flush the lanes, and a count that shows whether any work has arisen.

use crate::engine::State;
use crate::lane::LaneId;
use crate::wire::Kind;
use crate::{Engine, PeerId};

impl Engine {
    /// Sends a marker behind all that has been sent to these peers. Each answers once it has handled all before it.
    pub fn send_markers(&mut self, to: impl Fn(PeerId) -> bool) {
        let lanes = self.state.lanes.iter().filter(|(_, lane)| lane.has_spoken() && !lane.down && to(lane.peer));
        for lane in lanes.map(|(id, _)| id).collect::<Vec<LaneId>>() {
            self.state.lanes[lane].markers += 1;
            let tagged = self.state.lanes[lane].link.as_ref().map_or(0, |link| link.sent);
            self.state.lanes.control(lane, Kind::Marker, tagged, 0);
        }
        self.pump();
    }

    /// Whether a marker has not been answered.
    pub fn awaits_echoes(&self) -> bool {
        self.state.lanes.iter().any(|(_, lane)| lane.markers != 0 && !lane.down)
    }

    /// A number that grows whenever the engine takes on work of its own: anything to send but an envelope or a marker.
    pub fn activity(&self) -> u64 {
        self.state.lanes.activity
    }
}

impl State {
    pub(crate) fn echo(&mut self, lane: LaneId) {
        // So that no receipt falls due as the quiesce ends.
        self.lanes.acknowledge(lane);
        self.lanes.control(lane, Kind::Echo, 0, 0);
    }
}
