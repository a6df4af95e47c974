//! Alarms: frames by which one peer tells another that a context is no longer to be used.

use crate::engine::State;
use crate::lane::LaneId;
use crate::wire::Kind;
use crate::{Context, ContextId, Engine, PeerId};

/// What is wrong with a context. The engine only carries and keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alarm {
    /// A collective has met a dead peer.
    Broken,
    /// The program has revoked it.
    Revoked,
}

/// What the engine's owner should look into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// [`Engine::dead`] or [`Engine::long_dead`] may have grown.
    Deaths,
    /// A peer has left.
    Farewell,
    /// [`Engine::alarm_in`] has risen for this context.
    Alarm(ContextId),
    /// This peer no longer has its end of this context, and so will pass no alarm on.
    Absent(ContextId, PeerId),
}

impl State {
    /// Says whether the context is in use.
    fn sound(&mut self, context: ContextId, alarm: Alarm) -> bool {
        let Some(queues) = self.contexts.find(context).filter(|queues| !queues.retired) else { return false };
        if queues.alarm < Some(alarm) {
            queues.alarm = Some(alarm);
            self.notify(Notice::Alarm(context));
        }
        true
    }

    pub(crate) fn on_alarm(&mut self, lane: LaneId, number: u64, theirs: u64) {
        if !self.sound(ContextId(number as u32), if number >> 32 == 0 { Alarm::Broken } else { Alarm::Revoked }) {
            self.lanes.control(lane, Kind::Absent, 0, theirs);
        }
    }

    pub(crate) fn on_absent(&mut self, lane: LaneId, context: u64) {
        self.notify(Notice::Absent(ContextId(context as u32), self.lanes[lane].peer));
    }
}

impl Engine {
    /// The gravest alarm that a context has had.
    pub fn alarm_in(&mut self, context: Context) -> Option<Alarm> {
        self.state.contexts.of(context).alarm
    }

    /// Raises an alarm here.
    pub fn raise_alarm(&mut self, context: ContextId, alarm: Alarm) {
        self.state.sound(context, alarm);
    }

    /// Raises it at a peer, who calls the context `theirs`. One that cannot be reached has no need of it.
    pub fn send_alarm(&mut self, context: Context, (peer, theirs): (PeerId, ContextId), alarm: Alarm) {
        if let Ok(lane) = self.primary_lane(peer) {
            let number = u64::from(theirs.0) | u64::from(alarm == Alarm::Revoked) << 32;
            self.state.lanes.control(lane, Kind::Alarm, number, context.id().0.into());
            self.pump();
        }
    }
}
