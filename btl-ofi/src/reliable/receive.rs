//! Receiving: checking the token, and restoring each peer's order.

use railmpi_btl_api::{Endpoint, Error};

use super::{Place, Rail};
use crate::libfabric::Slot;
use crate::peers::State;
use crate::wire::{HEAD, Kind, Preamble};

/// How far a message may be ahead of its turn.
const LONGEST_LEAD: u32 = 1 << 14;
/// How many callers with a wrong token are told so. Each costs an address, so later ones are ignored.
const MOST_REFUSALS: usize = 4;

impl Rail {
    /// The frame that can now be delivered, if any.
    pub(super) fn on_message(&mut self, slot: Slot, len: usize) -> Option<(Endpoint, Place)> {
        let (Preamble { token, from, kind, numbers }, _) = Preamble::parse(&self.port.bytes(slot)[..len])?;
        let place = Place::Slot(slot, len);
        if token != self.peers.token {
            return self.refuse(kind, place).and(None);
        }
        let from = self.peers.endpoint_of(from);
        let peer = &self.peers[from];
        match numbers.sequence.wrapping_sub(peer.stream.expected) {
            _ if peer.state == State::Ended => {}
            _ if kind == Kind::Refusal => self.peers.fail(from, Error::new("the peer does not accept our token")),
            0 => return self.take_in_turn(from, kind, place),
            1..LONGEST_LEAD => {
                let body = self.bytes(place).to_vec();
                self.peers[from].stream.early.insert(numbers.sequence, (kind, body));
            }
            _ => self.peers.fail(from, Error::new("the peer sent a message with an impossible number")),
        }
        None
    }

    pub(super) fn catch_up(&mut self, from: Endpoint) -> Option<(Endpoint, Place)> {
        let stream = &mut self.peers[from].stream;
        let kind;
        (kind, self.lent) = stream.early.remove(&stream.expected)?;
        self.take_in_turn(from, kind, Place::Lent)
    }

    fn take_in_turn(&mut self, from: Endpoint, kind: Kind, place: Place) -> Option<(Endpoint, Place)> {
        let stream = &mut self.peers[from].stream;
        stream.expected = stream.expected.wrapping_add(1);
        self.catching_up = (!stream.early.is_empty()).then_some(from);
        match (kind, self.peers[from].state) {
            (Kind::Frame, State::Open) if self.bytes(place).len() >= HEAD => return Some((from, place)),
            (Kind::Hello, _) => {
                let address = self.bytes(place).to_vec();
                match self.peers.learn_route(&mut self.port, from, &address) {
                    Ok(()) => self.peers.announce(from),
                    Err(cause) => self.peers.fail(from, cause),
                }
            }
            _ => self.peers.fail(from, Error::new("the peer sent a malformed message")),
        }
        None
    }

    /// Silence would not do, since a caller cannot tell it from a peer that is computing.
    fn refuse(&mut self, kind: Kind, place: Place) -> Option<()> {
        if kind != Kind::Hello || self.refusals == MOST_REFUSALS {
            return None;
        }
        self.refusals += 1;
        let address = self.bytes(place).to_vec();
        let (route, slot) = (self.peers.resolve(&mut self.port, &address).ok()?, self.port.take()?);
        self.post(route, slot, Kind::Refusal, 0, 0);
        Some(())
    }
}
