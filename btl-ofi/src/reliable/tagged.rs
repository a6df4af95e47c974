//! Tagged messages. They wait for the hello, by which the peer can answer pings.
//!
//! They never overtake a frame either. Unexpected ones can fill a provider, and the receiver may need that frame first.

use railmpi_btl_api::{Endpoint, Error, Event, Label, Pattern, Posted, Sent, TagLimits, TagOutcome, Tagged, Token};

use super::send::Task;
use super::{Core, Rail};
use crate::libfabric::{Operation, Port, Taken};
use crate::peers::{Route, State};

impl Core {
    #[inline]
    fn send_tagged(&mut self, to: Endpoint, send: impl FnOnce(&mut Port, Route) -> Result<Taken, Error>) -> Posted {
        if !self.peers[to].stream.is_greeted {
            match self.reserve(to, Task::Remark) {
                Ok(slot) => _ = self.free(slot),
                Err(refusal) => return if refusal == Sent::Down { Posted::Down } else { Posted::Full },
            }
        }
        self.end_burst();
        self.note_activity();
        let peer = &mut self.peers[to];
        let Some(route) = peer.route.filter(|_| peer.state == State::Open) else { return Posted::Down };
        self.liveness.note_use(to, &mut peer.stream.pulse);
        let is_next = peer.stream.is_established && peer.stream.waiting.is_empty();
        let taken = if is_next { send(&mut self.port, route) } else { Ok(Taken::NotNow) };
        self.report(Some(to), taken)
    }

    #[inline]
    fn report(&mut self, peer: Option<Endpoint>, taken: Result<Taken, Error>) -> Posted {
        match taken {
            Ok(Taken::Yes) => Posted::Started,
            Ok(Taken::NotNow) => {
                self.turned_away = true;
                Posted::Full
            }
            Err(cause) => {
                self.blame(peer, cause);
                Posted::Down
            }
        }
    }

    /// A receive that fails may have lost anybody's message.
    #[cold]
    fn blame(&mut self, peer: Option<Endpoint>, cause: Error) {
        match peer {
            Some(peer) => {
                self.peers[peer].stream.pulse.stop();
                self.peers.fail(peer, cause);
            }
            None => self.peers.fail_all(&cause),
        }
    }

    #[inline]
    pub(super) fn on_tagged(&mut self, operation: Operation, outcome: Result<TagOutcome, Error>) {
        let outcome = outcome.unwrap_or_else(|cause| {
            self.blame(operation.to, cause);
            TagOutcome::Failed
        });
        self.peers.events.push_back(Event::Tagged(operation.token, outcome));
    }
}

impl Tagged for Rail {
    fn limits(&self) -> TagLimits {
        self.tag_limits.expect("only a rail with tags is asked")
    }

    fn inject(&mut self, to: Endpoint, label: Label, bytes: &[u8]) -> Posted {
        let mut core = self.core.lock();
        self.core.rouse();
        core.send_tagged(to, |port, route| port.inject_tagged(route, label, bytes))
    }

    unsafe fn send(&mut self, to: Endpoint, label: Label, bytes: *const [u8], token: Token) -> Posted {
        let (mut core, operation) = (self.core.lock(), Operation { token, to: Some(to) });
        self.core.rouse();
        // SAFETY: the caller's promise is passed on.
        core.send_tagged(to, |port, route| unsafe { port.send_tagged(operation, route, label, bytes) })
    }

    unsafe fn recv(&mut self, pattern: Pattern, room: *mut [u8], token: Token) -> Posted {
        let mut core = self.core.lock();
        // SAFETY: the caller's promise is passed on.
        let taken = unsafe { core.port.recv_tagged(token, pattern, room) };
        core.report(None, taken)
    }

    fn cancel(&mut self, token: Token) {
        self.core.lock().port.cancel_tagged(token);
    }
}
