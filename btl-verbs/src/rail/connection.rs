//! What a rail knows about one peer.

use std::collections::VecDeque;

use railmpi_btl_api::{Header, Process, Token};

use super::ring;
use crate::hardware::QueuePair;
use crate::wire::{Address, End, Letter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Nothing has been sent, and there is no queue pair.
    Idle,
    /// Our queue pair waits for the number of the peer's.
    Calling,
    /// Ours is connected. The peer's may not be, so sending could time out while the peer computes.
    Answered,
    Up,
    /// The engine has closed the endpoint, and its last frames are leaving.
    Closing,
    /// The queue pair is gone, and the engine has yet to close the endpoint.
    Failed,
}

/// What to do when posted work is known to be complete.
#[derive(Clone, Copy, Default)]
pub struct Pending {
    pub buffer: Option<u16>,
    pub token: Option<Token>,
}

pub struct Connection {
    pub state: State,
    pub process: Process,
    pub address: Address,
    pub pair: Option<QueuePair>,
    pub remote: Option<End>,
    /// Frames from before the connection was up.
    pub held: VecDeque<(Header, Vec<u8>)>,

    /// The work in the send queue, oldest first.
    pub pending: VecDeque<Pending>,
    /// How much work has ever been posted, which is the id of the latest.
    pub posted: u64,
    /// How many of the latest will make no completion.
    pub unsignaled: usize,
    /// How many send buffers `pending` holds.
    pub buffers: usize,
    pub next_sent: u16,
    pub writer: ring::Writer,

    pub next_received: u16,
    /// Frames that came through the shared queue, and would have fitted a ring.
    pub small_frames: u64,
    pub reader: Option<ring::Reader>,

    /// Whether the peer has said that its rail is gone.
    pub departed: bool,
    /// A call for a new connection, which waits until this one is closed.
    pub successor: Option<Box<Letter>>,
}

impl Connection {
    pub fn new(process: Process, address: Address) -> Self {
        Self {
            state: State::Idle,
            process,
            address,
            pair: None,
            remote: None,
            held: VecDeque::new(),
            pending: VecDeque::new(),
            posted: 0,
            unsignaled: 0,
            buffers: 0,
            next_sent: 0,
            writer: ring::Writer::default(),
            next_received: 0,
            small_frames: 0,
            reader: None,
            departed: false,
            successor: None,
        }
    }

    pub fn end(&self) -> Option<End> {
        self.pair.as_ref().map(|pair| pair.end)
    }

    /// Whether it can send, and nothing that it has posted will tell how the path is.
    pub fn awaits_no_completion(&self) -> bool {
        matches!(self.state, State::Up | State::Closing) && self.pending.len() == self.unsignaled
    }

    #[inline]
    pub fn ring_has_next_frame(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.holds(self.next_received))
    }
}
