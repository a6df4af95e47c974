//! What becomes of the receives and messages of a context that has lost a peer, or has been revoked.
//!
//! The engine does not know which peer a source stands for, so its owner gives such a context a [`Forecast`]. Other
//! contexts keep their fast paths.

use railmpi_datatype::Buffer;

use crate::engine::State;
use crate::matching::Queues;
use crate::request::Phase;
use crate::{Completion, Context, ContextId, Engine, Outcome, PeerId, RequestId, Selector};

/// Messages with this source serve the recovery itself, and are taken even while all others are refused.
pub const RECOVERY_SOURCE: i32 = 3 << 28;

/// What a receive can expect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    /// A message.
    Fine,
    /// The same, but its sender may have died. It reports [`Outcome::Interrupted`] while it waits.
    Doubtful,
    /// Only a message that is here already. Without one it ends with [`Outcome::Dead`].
    Orphaned,
    /// This outcome. The same goes for a send whose message it would have matched, unless that was complete at once.
    Void(Outcome),
}

/// Gives the prospect of each selector.
pub type Forecast = Box<dyn Fn(Selector) -> Prospect + Send>;

impl Queues {
    pub(crate) fn prospect(&self, wanted: Selector) -> Prospect {
        self.forecast.as_ref().map_or(Prospect::Fine, |forecast| forecast(wanted))
    }
}

impl State {
    /// Has a posted receive look complete to its owner. It stays in its queue.
    fn interrupt(&mut self, id: RequestId) {
        if self.requests.get(id).phase == Phase::Posted && !self.requests.is_detached(id) {
            self.requests.get(id).report = Completion {
                context: self.requests.get(id).report.context,
                source: crate::ANY,
                tag: crate::ANY,
                outcome: Outcome::Interrupted,
                len: 0,
            };
            self.requests.complete(id);
        }
    }

    /// Takes that back.
    pub(crate) fn resume(&mut self, id: RequestId) {
        let request = self.requests.get(id);
        if request.id == id && request.phase == Phase::Complete && request.report.outcome == Outcome::Interrupted {
            (request.phase, request.report.outcome) = (Phase::Posted, Outcome::Done);
        }
    }

    /// Ends an interrupted receive for a caller that cannot leave it pending.
    #[cold]
    pub(crate) fn give_up(&mut self, id: RequestId) -> Outcome {
        let context = self.requests.get(id).report.context;
        self.withdraw_posted(context, id);
        Outcome::Dead
    }
}

impl Engine {
    /// Applies a forecast to what waits in a context, and to all that comes later.
    pub fn set_forecast(&mut self, context: Context, forecast: Forecast) {
        let offloaded = Vec::from_iter(self.state.cm.iter().flat_map(|cm| cm.receives_in(context.id())));
        let queues = self.state.contexts.of(context);
        (queues.forecast, queues.is_special) = (Some(forecast), true);
        let receives = queues.posted.entries().map(|(wanted, id)| (wanted, *id)).chain(offloaded);
        for (prospect, id) in Vec::from_iter(receives.map(|(wanted, id)| (queues.prospect(wanted), id))) {
            self.state.resume(id);
            match prospect {
                Prospect::Fine => {}
                Prospect::Doubtful => self.state.interrupt(id),
                Prospect::Orphaned => self.withdraw(id, Outcome::Dead),
                Prospect::Void(outcome) => self.withdraw(id, outcome),
            }
        }
        self.state
            .discard_unexpected(context.id(), |queues, label| matches!(queues.prospect(label), Prospect::Void(_)));
        self.state.requests.stirred = true;
        self.pump();
        self.sweep_all();
    }

    fn withdraw(&mut self, id: RequestId, outcome: Outcome) {
        let request = self.state.requests.get(id);
        let (context, token) = (request.report.context, request.bulk.token);
        request.report = Completion { context, outcome, ..Completion::BLANK };
        if let Some(token) = token.filter(|_| request.phase == Phase::Offloaded) {
            return self.cancel_offloaded(token);
        }
        self.state.withdraw_posted(context, id);
        self.state.end(id, outcome);
    }

    /// What a receive that no message has matched could expect.
    pub fn prospect(&mut self, context: Context, wanted: Selector) -> Prospect {
        self.state.contexts.of(context).prospect(wanted)
    }

    /// Starts such a receive in a context that has no fast path.
    #[inline(never)]
    pub(crate) fn post_specially(
        &mut self,
        context: Context,
        wanted: Selector,
        from: Option<PeerId>,
        into: Buffer,
    ) -> RequestId {
        match self.prospect(context, wanted) {
            Prospect::Fine if self.is_cm() => self.post_beside_rail(context, wanted, from, into),
            Prospect::Fine => self.state.post_aside(context, wanted, into),
            Prospect::Doubtful => {
                let id = self.state.post_aside(context, wanted, into);
                self.state.interrupt(id);
                id
            }
            Prospect::Orphaned => self.doomed(context, Outcome::Dead),
            Prospect::Void(outcome) => self.doomed(context, outcome),
        }
    }

    /// Whether a send, or a receive that has been matched, may still touch its buffer. `counts` is given its label.
    pub fn has_transfers(&self, context: ContextId, counts: impl Fn(Selector) -> bool) -> bool {
        self.state.requests.in_progress().filter(|request| request.report.context == context).any(|request| {
            let Completion { source, tag, .. } = request.report;
            match request.phase {
                Phase::Posted | Phase::OneSided => false,
                Phase::Offloaded => true,
                _ => counts(Selector { source, tag }),
            }
        })
    }
}
