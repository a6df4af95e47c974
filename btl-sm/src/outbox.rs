//! The sending side: what this process holds of one peer's segment.

use std::os::fd::OwnedFd;

use railmpi_btl_api::host::{self, SharedMemory};
use railmpi_btl_api::{Error, Header};
use rustix::fs::{Mode, OFlags};

use crate::address::Address;
use crate::ring::forecast::Forecast;
use crate::ring::{Label, Producer, Producers};
use crate::segment::{MAX_SENDERS, Segment};

/// Marks, in a label's `sender`, the frame by which that sender moves to the ring that the header names.
pub const SWITCH: u16 = 1 << 15;
/// Marks a sender's last frame, after which its seat and its ring are free.
pub const LEAVE: u16 = 1 << 14;
/// Marks the frame by which a process asks its receiver to give back the ring that it has in that process's segment.
pub const RECALL: u16 = 1 << 13;
/// Marks the frame, on the shared ring, by which a sender gives up the empty ring that the header names.
pub const RETURN: u16 = 1 << 12;
/// How many frames make a sender busy enough for a ring of its own.
const BUSY: u32 = 16;
/// About as many misses as a core can have open at once, so that a step of warming does not hold up the next poll.
const WARM_LINES: usize = 16;

pub struct Outbox {
    producer: Producer,
    segment: Segment,
    doorbell: OwnedFd,
    seat: u16,
    /// The ring that it writes to.
    ring: usize,
    shared_frames: u32,
    /// The length of the frame that the ring last refused, until it takes one.
    refused: Option<usize>,
    /// Once it has a ring of its own.
    forecast: Option<Forecast>,
}

/// It must be dropped with the segment, or before.
#[allow(unsafe_code, reason = "an outbox owns both")]
fn producer(segment: &Segment, seat: u16, ring: usize) -> Producer {
    let producers = if ring == 0 { Producers::Many } else { Producers::One };
    // SAFETY: see above.
    unsafe { Producer::new(segment.ring(ring), producers).noting_claims_in(&segment.lobby.seat(seat).intent) }
}

fn mark(seat: u16, mark: u16, ring: usize) -> Label {
    Label { len: 0, sender: seat | mark, head: [ring as u64, 0] }
}

impl Outbox {
    pub fn through_proc(peer: &Address, me: &Address) -> Result<Self, Error> {
        let memory = SharedMemory::open(peer.ticket())?;
        let path = format!("/proc/{}/fd/{}", peer.ticket().pid(), peer.doorbell);
        // Also for reading, so that ringing a peer that has gone raises no SIGPIPE.
        let doorbell = rustix::fs::open(&path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
            .map_err(|cause| Error::os(format_args!("open {path}"), cause))?;
        Self::new(memory, doorbell, me)
    }

    pub fn new(memory: SharedMemory, doorbell: OwnedFd, me: &Address) -> Result<Self, Error> {
        let segment = Segment::of_peer(memory)?;
        let seat = segment.lobby.take_seat(me.to_words()).ok_or_else(|| {
            Error::new(format!("the peer's shared memory already serves {MAX_SENDERS} processes, which is its limit"))
        })?;
        Ok(Self {
            producer: producer(&segment, seat, 0),
            seat,
            segment,
            doorbell,
            ring: 0,
            shared_frames: 0,
            refused: None,
            forecast: None,
        })
    }

    /// Takes a few lines of the room for the next frames back from the consumer's cache, so that writing those will not
    /// have to wait for it. Says whether more are left.
    pub fn warm_up(&mut self) -> bool {
        let (Some(forecast), None) = (&mut self.forecast, self.refused) else { return false };
        forecast.update(&mut self.producer);
        let lines = std::iter::from_fn(|| forecast.next_line(&self.producer));
        lines.take(WARM_LINES).map(host::prefetch_for_writing).count() == WARM_LINES
    }

    /// Makes the frames so far no reason to warm anything up.
    pub fn stay_cold(&mut self) {
        self.forecast.iter_mut().for_each(|forecast| *forecast = Forecast::new(&self.producer));
    }

    #[inline(always)]
    pub fn push(&mut self, head: Header, len: usize, fill: impl FnOnce(*mut u8)) -> bool {
        if !self.producer.push(Label { len: len as u16, sender: self.seat, head: [head.0, head.1] }, fill) {
            self.refused = Some(len);
            return false;
        }
        self.refused = None;
        if self.producer.producers() == Producers::Many {
            self.consider_own_ring();
        }
        self.wake();
        true
    }

    /// The short way, for a busy sender's small frames. If it fails, [`Outbox::push`] may still succeed.
    #[inline(always)]
    pub fn push_short(&mut self, head: Header, body: &[u8]) -> bool {
        let pushed =
            self.producer.push_short(Label { len: body.len() as u16, sender: self.seat, head: [head.0, head.1] }, body);
        if pushed {
            self.wake();
        }
        pushed
    }

    #[inline(always)]
    pub fn next_slot(&self) -> usize {
        self.producer.next_slot()
    }

    #[cold]
    fn consider_own_ring(&mut self) {
        self.shared_frames = self.shared_frames.wrapping_add(1);
        if !self.shared_frames.is_multiple_of(BUSY) {
            return;
        }
        let Some(index) = self.segment.lobby.take_ring() else { return };
        if self.producer.push(mark(self.seat, SWITCH, index), |_| {}) {
            (self.producer, self.ring) = (producer(&self.segment, self.seat, index), index);
            self.forecast = Some(Forecast::new(&self.producer));
            self.segment.populate(index);
        } else {
            self.segment.lobby.return_ring(index);
        }
    }

    /// Says whether the question has left. It wakes nobody, since it can wait.
    pub fn recall_ring(&mut self) -> bool {
        self.producer.push(mark(self.seat, RECALL, 0), |_| {})
    }

    /// Goes back to the shared ring, unless a frame that is still in its own could then be overtaken.
    pub fn return_ring(&mut self) {
        let mut shared = producer(&self.segment, self.seat, 0);
        if self.ring != 0 && self.producer.is_empty() && shared.push(mark(self.seat, RETURN, self.ring), |_| {}) {
            (self.producer, self.ring, self.forecast) = (shared, 0, None);
        }
    }

    #[inline(always)]
    pub fn wake(&self) {
        if self.segment.lobby.is_asleep() {
            self.ring_doorbell();
        }
    }

    #[cold]
    fn ring_doorbell(&self) {
        if self.segment.lobby.claim_doorbell() {
            // A pipe that is full is readable already.
            let _ = rustix::io::write(&self.doorbell, &[1]);
        }
    }

    /// If a frame is waiting for room, asks the peer to ring once it has made some. Says whether that is news to it.
    pub fn ask_for_room(&self) -> bool {
        self.refused.is_some() && self.segment.lobby.ask_for_room(self.seat)
    }

    /// Whether the frame that was refused would now be taken. It says so once.
    pub fn got_room(&mut self) -> bool {
        self.refused.take_if(|len| self.producer.has_room(*len)).is_some()
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        // With a full ring the seat stays taken, which costs the peer one of thousands.
        self.producer.push(mark(self.seat, LEAVE, 0), |_| {});
        self.wake();
    }
}
