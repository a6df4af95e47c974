//! Which receives are offloaded to the rail, and what becomes of them.

use std::collections::VecDeque;

use railmpi_btl_api::{Posted, TagOutcome, Token};
use railmpi_datatype::Buffer;

use super::detached::Half;
use super::layout::Layout;
use super::memory::{self, Staging};
use super::{OVERHEAD, Operation};
use crate::engine::State;
use crate::lane::LaneId;
use crate::request::Phase;
use crate::{Context, ContextId, Engine, Outcome, PeerId, RequestId, Selector, Summary};

/// A receive in the engine's queue that a tagged message might match.
#[derive(Clone, Copy)]
pub(super) struct Held {
    id: RequestId,
    wanted: Selector,
    from: Option<PeerId>,
}

pub(super) struct Offloaded {
    pub id: RequestId,
    lane: LaneId,
    pub context: ContextId,
    pub wanted: Selector,
    /// How many were offloaded before it.
    pub age: u64,
    /// Where the message goes first, if the receive's buffer is scattered.
    staging: Option<Staging>,
}

/// How the message for a receive will come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Frames,
    Tagged(LaneId),
    Either,
}

impl State {
    /// Only a peer's first tagged message shows that it has chosen that rail too.
    fn way_from(&self, peer: Option<PeerId>) -> Way {
        let lanes = peer.map_or(&[][..], |peer| self.lanes.all_to(peer));
        match lanes.iter().find_map(|&lane| Some((lane, self.lanes[lane].link.as_deref()?))) {
            Some((lane, link)) if link.received != 0 && !link.is_doubtful => Way::Tagged(lane),
            None if !lanes.is_empty() => Way::Frames,
            _ => Way::Either,
        }
    }

    pub(super) fn count_arrival(&mut self, lane: LaneId) {
        self.lanes[lane].link.iter_mut().for_each(|link| link.received += 1);
    }

    pub(super) fn on_received(&mut self, receive: Offloaded, outcome: TagOutcome) {
        let Offloaded { id, lane, wanted, staging, .. } = receive;
        self.cm().offloaded -= 1;
        self.requests.get(id).bulk.token = None;
        let TagOutcome::Received(label, len) = outcome else {
            // A forecast that withdraws a receive leaves its reason in the report.
            let reason = Some(self.requests.get(id).report.outcome).filter(|reason| *reason != Outcome::Done);
            let reason = reason.unwrap_or(Outcome::Cancelled);
            return self.end(id, if outcome == TagOutcome::Cancelled { reason } else { Outcome::Failed });
        };
        if let Some(link) = &mut self.lanes[lane].link {
            link.seen = link.seen.max(Layout::count_in(label, link.seen.max(link.received)));
            link.received += 1;
        }
        let fields = self.cm().layout.read(label);
        if fields.is_stub {
            return self.join(lane, fields.number, Half::Stub(Some(id)));
        }
        let fits = self.requests.get(id).record_match(Summary { source: wanted.source, tag: fields.tag, len });
        staging.iter().for_each(|staging| self.requests.get(id).buffer.unpack(0, staging.received(fits)));
        self.requests.complete(id);
        self.return_credit(lane, len);
        self.return_credit(lane, OVERHEAD);
    }
}

impl Engine {
    /// Starts a receive that no message in the engine has matched.
    #[inline(never)]
    pub(crate) fn post_beside_rail(
        &mut self,
        context: Context,
        wanted: Selector,
        from: Option<PeerId>,
        into: Buffer,
    ) -> RequestId {
        let (way, cm) = (self.state.way_from(from), self.state.cm());
        if way == Way::Frames || !cm.layout.fits(context.id(), wanted) {
            return self.state.post_aside(context, wanted, into);
        }
        let is_next = !cm.held.contains_key(&context.id()) && !cm.sweeper.covers(context.id());
        let id = self.state.requests.start(Phase::Posted, context.id(), into).id;
        if let (true, Way::Tagged(lane)) = (is_next, way)
            && self.offload(id, lane, context.id(), wanted)
        {
            return id;
        }
        let State { cm: Some(cm), contexts, requests, .. } = &mut self.state else { unreachable!("the PML is cm") };
        let (posted, held) = (&mut contexts.of(context).posted, cm.held.entry(context.id()).or_default());
        posted.push(wanted, id);
        // Those that have been matched behind an older one that waits.
        if held.len() > 2 * posted.count() {
            held.retain(|it| requests.unfinished(it.id).is_some_and(|request| request.phase == Phase::Posted));
        }
        held.push_back(Held { id, wanted, from });
        self.settle();
        id
    }

    /// Says whether the rail has taken it.
    fn offload(&mut self, id: RequestId, lane: LaneId, context: ContextId, wanted: Selector) -> bool {
        let State { cm: Some(cm), requests, lanes, .. } = &mut self.state else { return false };
        // The sweep needs a place too.
        let Some(rail) = cm.matcher(&mut self.rails).filter(|_| cm.offloaded + 1 < cm.limits.receives) else {
            return false;
        };
        let (request, token) = (requests.get(id), Token(cm.operations.vacant_key() as u64));
        let len = request.buffer.len().min(cm.limits.longest);
        let mut staging = request.buffer.contiguous().is_none().then(|| Staging::new(len));
        let into = staging.as_mut().map_or_else(|| request.buffer.slice(0, len), Staging::buffer);
        if memory::recv(rail, cm.layout.pattern_for(context, lanes[lane].peer, wanted.tag), &into, token)
            != Posted::Started
        {
            return false;
        }
        (request.phase, request.bulk.token) = (Phase::Offloaded, Some(token));
        cm.operations.insert(Operation::Recv(Offloaded { id, lane, context, wanted, age: cm.clock, staging }));
        (cm.offloaded, cm.clock) = (cm.offloaded + 1, cm.clock + 1);
        true
    }

    /// Offloads the oldest held receives of a context. Says whether only the sweep is in the way of more.
    pub(super) fn offload_held(&mut self, context: ContextId, held: &mut VecDeque<Held>) -> bool {
        while let Some(&Held { id, wanted, from }) = held.front() {
            let waits = self.state.requests.unfinished(id).is_some_and(|request| request.phase == Phase::Posted);
            let (way, cm) = (if waits { self.state.way_from(from) } else { Way::Frames }, self.state.cm());
            match way {
                Way::Frames => {}
                Way::Either => return false,
                // Ending the sweep for each place that comes free would cost more than it gains.
                Way::Tagged(_) if cm.sweeper.covers(context) => return cm.offloaded <= cm.limits.receives / 2,
                Way::Tagged(lane) => {
                    if !self.offload(id, lane, context, wanted) {
                        return false;
                    }
                    self.state.withdraw_posted(context, id);
                }
            }
            held.pop_front();
        }
        false
    }

    /// Asks the rail to give a receive back.
    pub(crate) fn cancel_offloaded(&mut self, token: Token) {
        self.state.cm().matcher(&mut self.rails).into_iter().for_each(|rail| rail.cancel(token));
    }
}
