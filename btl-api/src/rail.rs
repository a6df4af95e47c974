//! The trait that every rail implements, and the values that pass through it.

use std::fmt;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use crate::{Caps, Error, Rdma, TagOutcome, Tagged, Token};

/// One process of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Process {
    /// The same for all ranks that were started together, and different for every other job.
    pub job: u64,
    /// The rank within that job.
    pub rank: u32,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)
    }
}

/// A rail's name for one peer. A rail has one endpoint for each process, whichever side called first.
///
/// Endpoints count up from zero, so that callers can keep tables indexed by them. One that was closed may be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(pub u32);

/// Sixteen bytes that travel with every frame. They mean nothing to the rail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header(pub u64, pub u64);

/// Whether a rail may hold a frame back in order to send it together with later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Send this frame, and all that were held back for the endpoint, at once.
    Now,
    /// The frame may wait for [`Btl::flush`], but for no more than a few milliseconds if that never comes.
    MoreMayFollow,
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Sent {
    /// The frame will arrive without another call to this rail.
    Done,
    /// The frame was copied into a bounded buffer. [`Event::Drained`] follows when it has left.
    Held,
    /// Nothing was taken. The caller tries again after polling; an armed rail wakes it when there is room.
    Full,
    /// The endpoint has failed. [`Event::Down`] gives the cause.
    Down,
}

/// Whether the caller may go to sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Sleep {
    /// No: there is work to poll for.
    Busy,
    /// Yes, until the doorbell becomes readable.
    Armed,
    /// Yes, but at most until this time.
    Until(Instant),
}

/// A frame that has arrived. Its bytes come from a peer, and are untrusted.
#[derive(Debug)]
pub struct Frame<'a> {
    /// Who sent it.
    pub from: Endpoint,
    /// The header that was sent.
    pub head: Header,
    /// The body that was sent, with no particular alignment.
    pub body: &'a [u8],
}

/// What a rail reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A frame, lent until the next call to the rail.
    Frame(Frame<'a>),
    /// A process has called. This precedes every other event of an endpoint that [`Btl::connect`] has not returned.
    Accepted(Endpoint, Process),
    /// All frames that were [`Sent::Held`] for the endpoint before this poll have left.
    Drained(Endpoint),
    /// An RDMA operation is complete, in the sense that its method on [`Rdma`] gives.
    RdmaDone(Token),
    /// The endpoint has failed, or its peer has closed it. Its unfinished RDMA operations never complete.
    Down(Endpoint, Error),
    /// An operation of [`Tagged`] has ended.
    Tagged(Token, TagOutcome),
}

/// One port of one transport. Frames are delivered reliably, and in order for each endpoint.
///
/// No method blocks for longer than it takes to talk to the local kernel. Dropping a rail closes all its endpoints.
pub trait Btl: Send {
    /// What this rail can do. It never changes.
    fn caps(&self) -> &Caps;

    /// What a peer needs in order to connect. It includes a random token, which callers must show.
    fn address(&self) -> &[u8];

    /// Returns the endpoint of `peer`, whose rail of the same plugin published `address`.
    ///
    /// A network rail connects with the first frame, and survives both sides doing so at once.
    ///
    /// # Errors
    /// The address is malformed, or the peer is known to be out of this rail's reach.
    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error>;

    /// Sends a frame. `body` has at most [`Caps::max_frame`] bytes, and is free again when the call returns.
    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent;

    /// Sends a frame at once, whose `len` bytes `pack` writes in place. `pack` runs once if the frame is taken.
    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent;

    /// Ends a burst of frames sent with [`Pace::MoreMayFollow`].
    fn flush(&mut self) {}

    /// Makes progress, and returns the next event if there is one.
    fn poll(&mut self) -> Option<Event<'_>>;

    /// A descriptor that becomes readable when an armed rail has work. The caller asks once, and never reads it.
    fn doorbell(&self) -> Option<BorrowedFd<'_>>;

    /// Prepares for the caller's sleep, and silences the doorbell if it still rings for work that is done.
    ///
    /// Another thread may use the rail while the caller sleeps, so sending and polling must leave it armed.
    fn arm(&mut self, now: Instant) -> Sleep;

    /// Says that the sleep which [`Btl::arm`] prepared is over.
    fn disarm(&mut self) {}

    /// Forgets an endpoint. Nothing more arrives from it, and it no longer touches registered memory.
    fn close(&mut self, endpoint: Endpoint);

    /// Hears that a process is dead, after its endpoint has been closed. A rail that shares state with its peers
    /// frees what that one has left half done.
    fn bury(&mut self, _process: Process) {}

    /// The rail's one-sided operations, if [`Caps::features`] names any.
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        None
    }

    /// The rail's own matching, if it has any and [`Setup::matching`](crate::Setup::matching) has asked for it.
    fn tagged(&mut self) -> Option<&mut dyn Tagged> {
        None
    }
}
