//! The *sweep*: one receive for any message, posted behind all the program's, whose catch arrives as a frame's would.
//!
//! It serves held receives and probes. It also runs whenever the rail has been idle, since unexpected messages can fill
//! a provider, hold up their senders, and belong in a hang report. There is one at a time, which keeps their order, and
//! no receive is offloaded behind it. So `cm` needs no peeking, which some providers lack.

use std::time::{Duration, Instant};

use railmpi_btl_api::{Posted, TagOutcome, Token};

use super::detached::Half;
use super::memory::{self, Staging};
use super::{OVERHEAD, Operation};
use crate::engine::State;
use crate::lane::LaneId;
use crate::wire::Kind;
use crate::{ContextId, Engine, Envelope, PeerId, Selector};

/// After so long with no completion, the rail counts as idle.
const IDLE: Duration = Duration::from_micros(500);

/// One context, or with `None` all.
type Reach = Option<ContextId>;

fn widened(reach: Option<Reach>, by: Reach) -> Option<Reach> {
    Some(by.filter(|_| reach.is_none_or(|reach| reach == by)))
}

pub(super) struct Sweeper {
    /// The one under way. It lasts until its catch has arrived, and has a token for as long as it can be cancelled.
    sweep: Option<(Reach, Option<Token>)>,
    /// What is to be swept for as long as that holds no receive back.
    wish: Option<Reach>,
    room: Staging,
    idle_since: Option<Instant>,
}

impl Sweeper {
    pub fn new(longest: usize) -> Self {
        Self { sweep: None, wish: None, room: Staging::new(longest), idle_since: None }
    }

    pub fn covers(&self, context: ContextId) -> bool {
        self.sweep.is_some_and(|(reach, _)| reach.is_none_or(|only| only == context))
    }

    pub fn wish_for(&mut self, reach: Reach) {
        self.wish = widened(self.wish, reach);
    }

    pub fn note_activity(&mut self) {
        self.idle_since = None;
    }

    pub fn end(&mut self) {
        self.sweep = None;
    }
}

impl State {
    /// Puts the echo of a marker off until so many tagged messages have arrived. Says whether they have not.
    pub(crate) fn awaits_tagged(&mut self, lane: LaneId, sent: u64) -> bool {
        let waits = self.lanes[lane].link.as_ref().is_some_and(|link| link.received < sent);
        self.cm.iter_mut().filter(|_| waits).for_each(|cm| cm.markers.push((lane, sent)));
        waits
    }
}

impl Engine {
    /// Has every message that waits in a rail brought to the engine, by the next polls.
    pub fn sweep_all(&mut self) {
        if self.is_cm() {
            self.state.cm().sweeper.wish_for(None);
            self.settle();
        }
    }

    /// The same for those that a probe has looked for in vain.
    #[inline(never)]
    pub(crate) fn sweep_for(&mut self, context: ContextId, wanted: Selector) {
        let cm = self.state.cm();
        if cm.layout.fits(context, wanted) {
            cm.sweeper.wish_for(Some(context));
            self.settle();
        }
    }

    #[inline(never)]
    pub(crate) fn sweep_if_idle(&mut self, now: impl FnOnce() -> Instant) {
        let (sweeper, now) = (&mut self.state.cm().sweeper, now());
        if now - *sweeper.idle_since.get_or_insert(now) >= IDLE {
            self.sweep_all();
        }
    }

    /// Offloads what can be, answers what is due, and starts or ends the sweep.
    pub(crate) fn settle(&mut self) {
        let is_refusing = self.state.refusing;
        let Some(cm) = self.state.cm.as_deref_mut() else { return };
        let (mut needed, mut is_in_the_way) = (is_refusing.then_some(None), false);
        if !cm.held.is_empty() {
            let mut all = std::mem::take(&mut cm.held);
            all.retain(|&context, held| {
                is_in_the_way |= self.offload_held(context, held);
                needed = if held.is_empty() { needed } else { widened(needed, Some(context)) };
                !held.is_empty()
            });
            self.state.cm().held = all;
        }
        if !self.state.cm().markers.is_empty() {
            for (lane, sent) in std::mem::take(&mut self.state.cm().markers) {
                if self.state.awaits_tagged(lane, sent) { needed = Some(None) } else { self.state.echo(lane) }
            }
        }
        let State { cm: Some(cm), requests, .. } = &mut self.state else { return };
        if is_in_the_way {
            // A thread that sleeps in a probe must ask again.
            requests.stirred |= cm.sweeper.wish.take().is_some();
        }
        let Some(needed) = cm.sweeper.wish.map_or(needed, |wish| widened(needed, wish)) else { return };
        let Some(rail) = cm.matcher(&mut self.rails) else { return };
        match &mut cm.sweeper.sweep {
            Some((reach, token)) if is_in_the_way || reach.is_some_and(|only| Some(only) != needed) => {
                token.take().into_iter().for_each(|token| rail.cancel(token));
            }
            Some(_) => {}
            None => {
                let (pattern, token) = (cm.layout.catch_all(needed), Token(cm.operations.vacant_key() as u64));
                if memory::recv(rail, pattern, &cm.sweeper.room.buffer(), token) == Posted::Started {
                    cm.operations.insert(Operation::Sweep);
                    cm.sweeper.sweep = Some((needed, Some(token)));
                }
            }
        }
    }

    /// The lane of a tagged message's sender, whose hello may be yet to come.
    fn lane_of_sender(&mut self, peer: PeerId) -> Option<LaneId> {
        let has_link = |engine: &Self, lane: &LaneId| engine.state.lanes[*lane].link.is_some();
        let known = self.state.lanes.all_to(peer).iter().copied().find(|lane| has_link(self, lane));
        known.or_else(|| {
            let rail = self.state.cm().rail;
            self.lane_on_rail(Some(peer).filter(|peer| peer.0 < self.identity.job_size)?, rail).ok()
        })
    }

    pub(super) fn on_swept(&mut self, outcome: TagOutcome) {
        let cm = self.state.cm();
        let sweep = cm.sweeper.sweep.take();
        let TagOutcome::Received(label, len) = outcome else { return };
        let fields = cm.layout.read(label);
        let Some(lane) = self.lane_of_sender(fields.peer) else { return };
        self.state.count_arrival(lane);
        if fields.is_stub {
            self.state.cm().sweeper.sweep = sweep.map(|(reach, _)| (reach, None));
            return self.state.join(lane, fields.number, Half::Stub(None));
        }
        let room = std::mem::replace(&mut self.state.cm().sweeper.room, Staging::new(0));
        let envelope = Envelope { context: fields.context, source: fields.number as i32, tag: fields.tag };
        self.state.on_eager(lane, Kind::Eager.envelope(envelope, 0), room.received(len), None);
        self.state.return_credit(lane, OVERHEAD);
        self.state.cm().sweeper.room = room;
    }
}
