//! What a rail knows about one peer, and about the connection that a busy one has.

use std::collections::VecDeque;

use railmpi_btl_api::{Process, Remote, Token};

use super::ring;
use crate::hardware::{QueuePair, ReceiveQueue};
use crate::manager::StreamId;
use crate::plan::OWN_RECEIVES;
use crate::wire::{Address, End, Footer, Purpose};

/// The credits that data leaves to two `Credit` frames and a last one, so that the sides never wait for each other.
const RESERVE: u16 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    /// The engine has closed the endpoint, and its last frames are leaving the queue pair.
    Closing,
    /// The engine has yet to close the endpoint.
    Failed,
}

pub struct Peer {
    pub connection: Option<Box<Connection>>,
    pub state: State,
    pub process: Process,
    pub address: Address,
    pub stream: StreamId,
    /// How much has been sent in datagrams. At the threshold the peer is called.
    pub demand: i64,
    /// How many calls in a row have come to nothing.
    pub refusals: u32,
}

/// How far a connection has come. Our frames are datagrams, except where a phase says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Our queue pair waits for the number of the peer's.
    Calling,
    /// Ours is connected. The peer's may not be, so sending could time out while the peer computes.
    Answered,
    /// Frames wait until the last datagram has arrived.
    Switching,
    /// Frames take the queue pair.
    Up,
    /// Frames wait until `Retire` has been posted.
    Leaving,
    Left,
    /// `Retired` has been sent.
    Retired,
}

/// What to do when posted work is known to be complete.
#[derive(Clone, Copy, Default)]
pub struct Pending {
    pub buffer: Option<u16>,
    pub token: Option<Token>,
    /// For a get into the buffer, the address and length to copy it to.
    pub copy_out: Option<(usize, u32)>,
}

/// On iWARP, the peer's receive buffers that we may use, and ours that it has not heard of.
pub struct Credits {
    pub left: u16,
    pub owed: u16,
    /// The side that accepted may send only once it has received.
    pub must_greet: bool,
}

impl Credits {
    pub fn new() -> Self {
        Self { left: OWN_RECEIVES as u16, owed: 0, must_greet: false }
    }

    pub fn are_due(&self) -> bool {
        self.must_greet || usize::from(self.owed) * 2 >= OWN_RECEIVES
    }
}

pub struct Connection {
    pub pair: QueuePair,
    pub phase: Phase,
    /// The tick at which it last carried anything.
    pub used: u32,

    /// The work in the send queue, oldest first.
    pub pending: VecDeque<Pending>,
    /// How much work has ever been posted, which is the id of the latest.
    pub posted: u64,
    /// How many of the latest will make no completion.
    pub unsignaled: usize,
    /// How many send buffers `pending` holds.
    pub buffers: usize,
    pub next_sent: u32,
    pub writer: ring::Writer,
    pub credits: Option<Credits>,

    pub next_received: u32,
    /// Whether the peer's frames come this way now.
    pub is_source: bool,
    /// Frames that came by send, and would have fitted a ring.
    pub small_frames: u64,
    pub reader: Option<ring::Reader>,
    /// Where there is no shared one.
    pub receives: Option<ReceiveQueue>,

    pub remote: Option<End>,
    /// Our slot of [`ring::Signals`], and the peer's.
    pub signal: usize,
    pub remote_signal: Remote,
    /// Whether the kernel has connected it, on iWARP.
    pub is_established: bool,
    pub may_have_ring: bool,
    /// Whether atomics rely on it.
    pub is_kept: bool,
    pub has_heard_retire: bool,
    pub has_heard_retired: bool,
}

impl Connection {
    pub fn new(
        pair: QueuePair,
        receives: Option<ReceiveQueue>,
        credits: Option<Credits>,
        signal: usize,
        now: u32,
    ) -> Self {
        Self {
            pair,
            phase: Phase::Calling,
            used: now,
            pending: VecDeque::new(),
            posted: 0,
            unsignaled: 0,
            buffers: 0,
            next_sent: 0,
            writer: ring::Writer::default(),
            credits,
            next_received: 0,
            is_source: false,
            small_frames: 0,
            reader: None,
            receives,
            remote: None,
            signal,
            remote_signal: Remote::default(),
            is_established: false,
            may_have_ring: false,
            is_kept: false,
            has_heard_retire: false,
            has_heard_retired: false,
        }
    }

    /// Whether the peer has a buffer for a frame of this purpose, or will retry until it has.
    #[inline]
    pub fn has_credit(&self, purpose: Purpose) -> bool {
        self.credits.as_ref().is_none_or(|credits| credits.left > if purpose == Purpose::Data { RESERVE } else { 0 })
    }

    /// Numbers a frame, and gives it the credits that are owed.
    #[inline(always)]
    pub fn next_footer(&mut self, purpose: Purpose, head: [u64; 2], len: usize) -> Footer {
        let credits = match (&mut self.reader, &mut self.credits) {
            (Some(reader), _) => reader.take_owed(),
            (_, Some(credits)) => std::mem::take(&mut credits.owed),
            _ => 0,
        };
        let sequence = self.next_sent as u16;
        self.next_sent = self.next_sent.wrapping_add(1);
        Footer::new(purpose, head, len, sequence, credits)
    }

    /// Takes in the footer of the peer's next frame. `None` if it cannot be that.
    #[inline(always)]
    pub fn accept(&mut self, footer: &Footer) -> Option<()> {
        (footer.sequence == self.next_received as u16).then_some(())?;
        self.next_received = self.next_received.wrapping_add(1);
        if let Some(reader) = &mut self.reader {
            reader.watch = ring::Watch::Polled;
        }
        let Some(credits) = &mut self.credits else { return self.writer.credit(footer.credits) };
        credits.left = credits.left.checked_add(footer.credits).filter(|left| usize::from(*left) <= OWN_RECEIVES)?;
        Some(())
    }

    /// Whether it can send, and nothing that it has posted will tell how the path is.
    pub fn awaits_no_completion(&self) -> bool {
        self.phase == Phase::Up && self.pending.len() == self.unsignaled
    }

    #[inline]
    pub fn ring_has_next_frame(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.holds(self.next_received as u16))
    }
}
