//! Receiving: checking the token, and restoring each peer's order.

use std::ops::Range;

use railmpi_btl_api::{Endpoint, Error, Event, Header};

use super::{ACK_EVERY, Core, WINDOW, weight};
use crate::libfabric::{Completion, Message, Reader};
use crate::peers::State;
use crate::wire::{self, Kind, PREAMBLE, Preamble};

/// How many callers with a wrong token are told so. Each costs an address, so later ones are ignored.
const MOST_REFUSALS: usize = 4;
/// The most completions that the thread handles in one look.
const MOST_AT_ONCE: usize = 4096;

/// A whole message, with its preamble.
pub enum Content {
    Posted(Message),
    Copied(Vec<u8>),
}

impl Content {
    #[inline]
    fn bytes<'a>(&'a self, reader: &'a Reader) -> &'a [u8] {
        match self {
            Self::Posted(message) => reader.read(message),
            Self::Copied(bytes) => bytes,
        }
    }
}

/// A well-formed message of frames, and where in it those are that have not been delivered.
pub struct Lent {
    pub from: Endpoint,
    pub content: Content,
    kind: Kind,
    rest: Range<usize>,
}

impl Lent {
    #[inline]
    pub fn has_more(&self) -> bool {
        !self.rest.is_empty()
    }

    pub fn skip_rest(&mut self) {
        self.rest.start = self.rest.end;
    }

    #[inline]
    pub fn next_frame<'a>(&'a mut self, reader: &'a Reader) -> Option<(Header, &'a [u8])> {
        let (head, body, rest) = wire::next_frame(self.kind, &self.content.bytes(reader)[self.rest.clone()])?;
        self.rest.start = self.rest.end - rest.len();
        Some((head, body))
    }
}

impl Core {
    /// The next message of frames, or else the next other event.
    #[inline]
    pub(super) fn next(&mut self) -> Option<Result<Lent, Event<'static>>> {
        self.was_polled = true;
        self.end_burst();
        self.retry();
        loop {
            if let Some(event) = self.peers.events.pop_front() {
                return Some(Err(event));
            }
            // This is looked at only now, since another frame may have been held meanwhile.
            if let Some(to) = self.drained.pop() {
                let peer = &mut self.peers[to];
                if peer.state == State::Open && peer.stream.frames == 0 && std::mem::take(&mut peer.stream.holds) {
                    return Some(Err(Event::Drained(to)));
                }
                continue;
            }
            let lent = match self.catching_up.pop_front() {
                Some(from) => self.catch_up(from),
                None => self
                    .complete()?
                    .and_then(|(from, kind, message)| self.take_in_turn(from, kind, Content::Posted(message))),
            };
            if let Some(lent) = lent {
                return Some(Ok(lent));
            }
        }
    }

    /// What the thread does in place of polling.
    pub(super) fn set_arrivals_aside(&mut self) {
        for _ in 0..MOST_AT_ONCE {
            let Some(arrival) = self.complete() else { return };
            if let Some((from, kind, message)) = arrival {
                self.set_aside(from, self.peers[from].stream.expected, kind, message);
                self.catching_up.push_back(from);
            }
        }
    }

    fn set_aside(&mut self, from: Endpoint, sequence: u32, kind: Kind, message: Message) {
        self.peers[from].stream.early.insert(sequence, (kind, self.reader.read(&message).to_vec()));
        self.port.release(message);
    }

    /// Handles one completion if there is any, and gives its message if that is the next of its peer.
    #[inline]
    fn complete(&mut self) -> Option<Option<(Endpoint, Kind, Message)>> {
        let completion = self.port.complete()?;
        self.note_activity();
        Some(match completion {
            Completion::Finished(slot, outcome) => {
                self.on_finished(slot, outcome);
                None
            }
            Completion::Tagged(operation, outcome) => {
                self.on_tagged(operation, outcome);
                None
            }
            Completion::Received(message) => match self.screen(&message) {
                Some((from, kind, sequence)) if sequence == self.peers[from].stream.expected => {
                    Some((from, kind, message))
                }
                Some((from, kind, sequence)) => {
                    self.set_aside(from, sequence, kind, message);
                    None
                }
                None => {
                    self.port.release(message);
                    None
                }
            },
        })
    }

    /// Does what need not wait for a message's turn, and gives its number if it has to have one.
    #[inline]
    fn screen(&mut self, message: &Message) -> Option<(Endpoint, Kind, u32)> {
        let (Preamble { token, from, kind, numbers }, body) = Preamble::parse(self.reader.read(message))?;
        if token != self.peers.token {
            let address = (kind == Kind::Hello).then(|| body.to_vec())?;
            return self.refuse(&address).and(None);
        }
        let from = self.peers.endpoint_of(from);
        if kind == Kind::Hello
            && let Err(cause) = self.peers.learn_route(&mut self.port, from, body)
        {
            self.peers.fail(from, cause);
        }
        let peer = &mut self.peers[from];
        let stream = &mut peer.stream;
        stream.pulse.note_sign_of_life(kind == Kind::Pong);
        if numbers.consumed.wrapping_sub(stream.repaid) <= stream.spent.wrapping_sub(stream.repaid) {
            stream.repaid = numbers.consumed;
        }
        match kind {
            _ if peer.state == State::Ended => {}
            Kind::Ack | Kind::Pong => {}
            Kind::Ping => self.tell(from, Kind::Pong),
            Kind::Refusal => self.peers.fail(from, Error::new("the peer does not accept our token")),
            _ if numbers.sequence.wrapping_sub(stream.expected) <= 2 * WINDOW => {
                return Some((from, kind, numbers.sequence));
            }
            _ => self.peers.fail(from, Error::new("the peer sent a message with an impossible number")),
        }
        None
    }

    fn catch_up(&mut self, from: Endpoint) -> Option<Lent> {
        let stream = &mut self.peers[from].stream;
        let (kind, bytes) = stream.early.remove(&stream.expected)?;
        self.take_in_turn(from, kind, Content::Copied(bytes))
    }

    #[inline]
    fn take_in_turn(&mut self, from: Endpoint, kind: Kind, content: Content) -> Option<Lent> {
        let (peer, bytes) = (&mut self.peers[from], content.bytes(&self.reader));
        let (stream, rest) = (&mut peer.stream, PREAMBLE..bytes.len());
        (stream.expected, stream.consumed) =
            (stream.expected.wrapping_add(1), stream.consumed.wrapping_add(weight(bytes.len())));
        self.catching_up.extend((!stream.early.is_empty()).then_some(from));
        let has_frames = peer.state == State::Open && wire::holds_frames(kind, &bytes[PREAMBLE..]);
        if stream.consumed.wrapping_sub(stream.told) >= ACK_EVERY {
            self.tell(from, Kind::Ack);
        }
        match kind {
            _ if has_frames => return Some(Lent { from, content, kind, rest }),
            Kind::Hello => self.peers.announce(from),
            _ => self.peers.fail(from, Error::new("the peer sent a malformed message")),
        }
        if let Content::Posted(message) = content {
            self.port.release(message);
        }
        None
    }

    /// Silence would not do, since a caller on this host cannot tell it from a peer that is stopped.
    #[cold]
    fn refuse(&mut self, address: &[u8]) -> Option<()> {
        (self.refusals < MOST_REFUSALS).then(|| self.refusals += 1)?;
        let route = self.peers.resolve(&mut self.port, address).ok()?;
        let stranger = self.peers.add_stranger(route);
        self.tell(stranger, Kind::Refusal);
        Some(())
    }
}
