//! The reliable stream of datagrams between two rails. It does no I/O.

use std::collections::VecDeque;
use std::time::Instant;

use railmpi_datagram::Window;

use crate::wire::{Address, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// The peer has called, and the rail has yet to hear of it.
    Unannounced,
    /// It belongs to this endpoint.
    Open(usize),
    /// Nothing moves, until the endpoint is closed.
    Failed(usize),
    /// What was pushed still leaves. What arrives is acknowledged, and dropped.
    Closed,
}

pub struct Stream {
    pub address: Address,
    pub life: Life,
    pub generation: u32,
    pub window: Window<Kind>,
    /// What the window has no room for: the rest of one frame, and a few datagrams of the handshake.
    overflow: VecDeque<(Kind, Vec<u8>)>,
    /// The pieces of the frame that is arriving.
    pub pieces: Vec<u8>,
    /// Whether the peer's frames take the queue pair now, so that later datagrams must wait.
    pub is_paused: bool,
    pub is_greeted: bool,
    pub is_heard: bool,
    /// Whether the peer has said that its rail is gone.
    pub has_departed: bool,
    /// Since when its address could not be resolved.
    pub unknown_since: Option<Instant>,
    /// Which of the exchange's lists it is in.
    pub is_active: bool,
    pub is_ready: bool,
    pub is_resting: bool,
}

impl Stream {
    pub fn new(address: Address, generation: u32) -> Self {
        Self {
            address,
            life: Life::Unannounced,
            generation,
            window: Window::default(),
            overflow: VecDeque::new(),
            pieces: Vec::new(),
            is_paused: false,
            is_greeted: false,
            is_heard: false,
            has_departed: false,
            unknown_since: None,
            is_active: false,
            is_ready: false,
            is_resting: false,
        }
    }

    /// Forgets all that was under way.
    pub fn restart(&mut self, generation: u32, life: Life) {
        let Self { is_active, is_ready, is_resting, .. } = *self;
        *self = Self { life, is_active, is_ready, is_resting, ..Self::new(self.address, generation) };
    }

    pub fn has_room(&self) -> bool {
        self.overflow.is_empty() && self.window.room() > 0
    }

    pub fn is_delivered(&self) -> bool {
        self.overflow.is_empty() && self.window.is_delivered()
    }

    pub fn has_next(&self) -> bool {
        !self.is_paused && self.window.has_next()
    }

    pub fn has_next_that_is_no_frame(&mut self) -> bool {
        self.has_next()
            && self.pieces.is_empty()
            && !matches!(self.window.next_label(), Some(Kind::Piece | Kind::Frame))
    }

    pub fn push(&mut self, kind: Kind, body: &[u8]) {
        if self.has_room() { self.window.push(kind, &[body]) } else { self.overflow.push_back((kind, body.into())) }
    }

    /// Uses the room that acknowledgements have made.
    pub fn refill(&mut self) {
        while self.window.room() > 0
            && let Some((kind, body)) = self.overflow.pop_front()
        {
            self.window.push(kind, &[&body]);
        }
    }

    /// Gives back the memory that an idle stream does not need.
    pub fn shrink(&mut self) {
        self.window.shrink();
        self.overflow.shrink_to_fit();
        self.pieces.shrink_to_fit();
    }
}
