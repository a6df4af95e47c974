//! Sending a message as a tagged one: injected, from a copy, or from its own buffer.

use railmpi_btl_api::{Posted, Token};

use super::memory::{self, Staging};
use super::{OVERHEAD, Operation};
use crate::lane::{Lane, LaneId, Op};
use crate::message::TINY;
use crate::pump::Attempt;
use crate::request::{Due, Phase};
use crate::{Engine, Envelope, Mode, Outcome, PeerId, RequestId, Selector, Started};

fn cost(len: usize) -> usize {
    OVERHEAD + if len > TINY { len } else { 0 }
}

impl Lane {
    fn tagged_so_far(&self) -> u64 {
        self.link.as_ref().map_or(0, |link| link.sent)
    }

    fn count_tagged(&mut self, len: usize) {
        self.credit.pay(cost(len));
        self.traffic.tagged.add(len);
        self.link.iter_mut().for_each(|link| link.sent += 1);
    }
}

impl Engine {
    /// Whether the receiver looks for this envelope among the tagged messages.
    #[inline]
    pub(crate) fn is_tagged(&self, lane: LaneId, Envelope { context, source, tag }: Envelope) -> bool {
        self.state.lanes[lane].link.is_some()
            && self.state.cm.as_ref().is_some_and(|cm| cm.layout.fits(context, Selector { source, tag }))
    }

    /// The short way of a standard send to a peer with a link, which the table of recent lanes never has.
    #[inline(never)]
    pub(crate) fn inject_run(&mut self, to: PeerId, envelope: Envelope, bytes: &[u8]) -> Option<Started> {
        let cm = self.state.cm.as_deref()?;
        let id = self.state.routes.known.get(&to)?.primary;
        let is_short = self.is_tagged(id, envelope) && bytes.len() <= cm.limits.longest_injected;
        let lane = &mut self.state.lanes[id];
        if !is_short || !lane.backlog.is_empty() || !lane.credit.has(cost(bytes.len())) {
            return None;
        }
        let label = cm.layout.label(envelope, PeerId(self.identity.me.rank), lane.tagged_so_far());
        (cm.matcher(&mut self.rails)?.inject(lane.endpoint, label, bytes) == Posted::Started).then(|| {
            self.state.lanes[id].count_tagged(bytes.len());
            self.note_use(self.state.lanes[id].rail);
            Started::Done
        })
    }

    /// Starts a send that has come to the head of its backlog.
    pub(crate) fn attempt_tagged(&mut self, id: LaneId, send: RequestId, envelope: Envelope, mode: Mode) -> Attempt {
        let data = self.state.requests.get(send).buffer.clone();
        let (cm, lane) = (self.state.cm.as_deref_mut().expect("a lane has a link"), &mut self.state.lanes[id]);
        // As under `ob1`, such a send does not wait for its receive, though the provider may.
        let is_eager = data.len() <= lane.eager_limit;
        let is_whole = is_eager || data.contiguous().is_some() && data.len() <= cm.limits.longest;
        if mode.synchronous || !is_whole || !lane.credit.has(cost(data.len())) {
            return self.attempt_detached(id, send, envelope, mode);
        }
        let label = cm.layout.label(envelope, PeerId(self.identity.me.rank), lane.tagged_so_far());
        let rail = cm.matcher(&mut self.rails).expect("the lane is up");
        let (posted, operation) = match data.as_bytes().filter(|bytes| bytes.len() <= cm.limits.longest_injected) {
            Some(bytes) => (rail.inject(lane.endpoint, label, bytes), None),
            None => {
                let mut copy = is_eager.then(|| Staging::copy_of(&data));
                let (from, token) = (copy.as_mut().map(Staging::buffer), Token(cm.operations.vacant_key() as u64));
                let posted = memory::send(rail, lane.endpoint, label, from.as_ref().unwrap_or(&data), token);
                (posted, Some(copy.map_or(Operation::Send(send), Operation::Copy)))
            }
        };
        if posted != Posted::Started {
            return Attempt::Stalled(Op::Envelope { send, envelope, mode });
        }
        lane.count_tagged(data.len());
        let needs_buffer = matches!(operation, Some(Operation::Send(_)));
        cm.sends += operation.map(|operation| cm.operations.insert(operation)).iter().count();
        if needs_buffer {
            let request = self.state.requests.get(send);
            (request.phase, request.due) = (Phase::AwaitingCts, Due::ONE_FRAME);
        } else {
            self.state.end(send, Outcome::Done);
        }
        Attempt::Finished
    }
}
