//! The copies of the frames that a peer has not acknowledged. Frames are numbered from zero, in the order of sending.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use railmpi_btl_api::{Btl, Endpoint, Header, Pace, Sent};

use crate::wire::Malformed;

/// Memory beyond this is given back once it is mostly unused.
const KEPT_BYTES: usize = 256 << 10;

/// What a frame counts for against the window.
pub(super) fn weight(len: usize) -> usize {
    len + 32
}

pub(crate) struct Journal {
    /// The header and the length of each frame.
    frames: VecDeque<(Header, usize)>,
    /// Their bodies, from `start` on.
    bodies: Vec<u8>,
    start: usize,
    /// The number of the oldest frame.
    first: u64,
    acknowledged: u64,
    /// The place of the next frame to send again, and of its body.
    replay: Option<(usize, usize)>,
    weight: usize,
    window: usize,
}

impl Journal {
    pub fn new(window: usize) -> Self {
        let (frames, bodies) = Default::default();
        Self { frames, bodies, start: 0, first: 0, acknowledged: 0, replay: None, weight: 0, window }
    }

    pub fn send(&mut self, btl: &mut dyn Btl, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent {
        self.record(head, |bodies| {
            let sent = btl.send(to, head, body, pace);
            if let Sent::Done | Sent::Held = sent {
                bodies.extend_from_slice(body);
            }
            sent
        })
    }

    pub fn send_packed(
        &mut self,
        btl: &mut dyn Btl,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.record(head, |bodies| {
            btl.send_packed(to, head, len, &mut |room| {
                bodies.extend_from_slice(crate::rdma::packed(room, pack));
            })
        })
    }

    fn record(&mut self, head: Header, send: impl FnOnce(&mut Vec<u8>) -> Sent) -> Sent {
        if self.weight >= self.window {
            return Sent::Full;
        }
        let before = self.bodies.len();
        let sent = send(&mut self.bodies);
        if let Sent::Done | Sent::Held = sent {
            self.frames.push_back((head, self.bodies.len() - before));
            self.weight += weight(self.bodies.len() - before);
        } else {
            self.bodies.truncate(before);
        }
        sent
    }

    /// Notes that the peer has this many frames.
    pub fn acknowledge(&mut self, count: u64) -> Result<(), Malformed> {
        if count > self.first + self.frames.len() as u64 {
            return Err(Malformed("a receipt for frames that were never sent"));
        }
        self.acknowledged = self.acknowledged.max(count);
        // The peer numbers a replay by counting it, so none of its frames may be left out.
        if self.replay.is_none() {
            self.trim();
        }
        Ok(())
    }

    fn trim(&mut self) {
        for (_, len) in self.frames.drain(..(self.acknowledged - self.first) as usize) {
            self.start += len;
            self.weight -= weight(len);
        }
        self.first = self.acknowledged;
        if self.start >= self.bodies.len() - self.start {
            self.bodies.drain(..std::mem::take(&mut self.start));
            if self.bodies.is_empty() {
                self.bodies.shrink_to(KEPT_BYTES);
            }
        }
    }

    /// Goes back to the oldest frame that the peer may lack, and returns its number.
    pub fn rewind(&mut self) -> u64 {
        self.trim();
        self.replay = (!self.frames.is_empty()).then_some((0, self.start));
        self.first
    }

    /// Sends the next frame again, if one is left.
    pub fn replay(&mut self, btl: &mut dyn Btl, to: Endpoint) -> Option<Sent> {
        let (place, start) = self.replay?;
        let (head, len) = self.frames[place];
        let sent = btl.send(to, head, &self.bodies[start..start + len], Pace::MoreMayFollow);
        if let Sent::Done | Sent::Held = sent {
            self.replay = Some((place + 1, start + len)).filter(|_| place + 1 < self.frames.len());
            if self.replay.is_none() {
                self.trim();
            }
        }
        Some(sent)
    }
}
