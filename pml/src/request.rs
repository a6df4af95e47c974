//! The slab of sends and receives that have been started and not yet collected.
//!
//! A request counts what is still [due](Due): payload bytes, and frames without payload. It completes when neither is
//! left, so a complete request never depends on a later call.

use std::task::Waker;

use railmpi_btl_api::{Region, Token};
use railmpi_datatype::Buffer;

use crate::lane::LaneId;
use crate::message::Summary;
use crate::wire::Rts;
use crate::{ContextId, Engine};

/// A request of one engine: its place in the slab, and how often that place had been used before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub(crate) u64);

impl RequestId {
    /// How many of the low bits are the place.
    pub const INDEX_BITS: u32 = 24;

    fn index(self) -> usize {
        self.0 as usize & ((1 << Self::INDEX_BITS) - 1)
    }

    /// Its lowest bits, at least [`Self::INDEX_BITS`], for a caller that has no room for all.
    #[inline(always)]
    pub fn low_bits(self, width: u32) -> u64 {
        self.0 & ((1 << width) - 1)
    }
}

/// What is known of a [`RequestId`]. It may be stale or made up.
#[derive(Clone, Copy, Debug)]
pub struct PartialId {
    /// What [`RequestId::low_bits`] gave.
    pub bits: u64,
    /// How many they are.
    pub width: u32,
}

/// What a [`PartialId`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// No request that could be collected.
    Unknown,
    /// One that is under way.
    Pending(RequestId),
    /// One that has ended like this.
    Complete(RequestId, Outcome),
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A [`Completion`] then has no padding, which would be copied byte by byte.
#[repr(u32)]
pub enum Outcome {
    /// As it should.
    Done,
    /// The message was longer than the buffer, which now holds its beginning.
    Truncated,
    /// Before it was matched.
    Cancelled,
    /// Its peer cannot be reached; [`Engine::failure`] says why.
    Failed,
    /// A peer that it needs has died.
    Dead,
    /// Its context has been revoked.
    Revoked,
    /// It has not ended: it is a receive that a dead peer might have answered. [`Engine::collect`] ends it as `Dead`.
    Interrupted,
}

/// What a request reports. For a send only the context and the outcome mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The caller's context.
    pub context: ContextId,
    /// The sender's rank.
    pub source: i32,
    /// The message's tag.
    pub tag: i32,
    /// How it ended.
    pub outcome: Outcome,
    /// The bytes that were received.
    pub len: usize,
}

impl Completion {
    /// One that reports nothing yet.
    pub const BLANK: Self = Self { context: ContextId(0), source: 0, tag: 0, outcome: Outcome::Done, len: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// A receive that no message has matched.
    Posted,
    /// One that a rail matches.
    Offloaded,
    Receiving,
    /// A send whose envelope is still in a backlog.
    Queued,
    /// A send that the receiver has not answered.
    AwaitingCts,
    Sending,
    /// An operation on a window.
    OneSided,
    /// Its peer is suspected. Nothing but an obituary concerns it any more.
    Stranded,
    Complete,
    Free,
}

/// What a request that has more than one step waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Due {
    /// Payload bytes that have yet to move, or to be confirmed.
    pub bytes: u64,
    /// Frames that have yet to leave, or answers to come.
    pub frames: u32,
}

impl Due {
    pub const ONE_FRAME: Self = Self { bytes: 0, frames: 1 };

    pub fn bytes(bytes: u64) -> Self {
        Self { bytes, frames: 0 }
    }
}

/// A part of what is due, which is paid when some frame has left or arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Debt {
    pub request: RequestId,
    pub amount: Due,
}

impl Debt {
    pub fn bytes(request: RequestId, len: usize) -> Self {
        Self { request, amount: Due::bytes(len as u64) }
    }

    pub fn frame(request: RequestId) -> Self {
        Self { request, amount: Due::ONE_FRAME }
    }
}

/// What becomes of the frames of a receive's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frames {
    Stored,
    /// The same, and the last is answered with a FIN.
    Confirmed,
    /// The receiver has got the rest by itself.
    Dropped,
}

/// Who hears of a request's completion.
enum Listener {
    /// Its owner, who keeps asking.
    Owner,
    Task(Waker),
    /// Its owner has let go of it, so it frees itself.
    Nobody,
}

/// What only a request that does not end with its first frame needs.
pub(crate) struct Bulk {
    pub lane: LaneId,
    /// For a receive, the sender's RTS.
    pub rts: Rts,
    /// For a receive, the bytes that have yet to be asked for.
    pub unasked: std::ops::Range<usize>,
    /// For a receive, how many of those to ask for at a time on its fastest rail, and the speed of that.
    pub chunk: usize,
    pub fastest_mbs: u32,
    /// For a receive, whether its frames are stored past the cache.
    pub uncached: bool,
    pub frames: Frames,
    /// For a send, the registration that its RTS names.
    pub region: Option<Region>,
    /// For a send, the receiver's context.
    pub context: ContextId,
    /// For an offloaded receive, what the rail calls it.
    pub token: Option<Token>,
}

pub(crate) struct Request {
    pub id: RequestId,
    pub phase: Phase,
    listener: Listener,
    /// Whoever gives the request a later step sets this.
    pub due: Due,
    /// For a free one, the place that was freed before it.
    next_free: usize,
    pub report: Completion,
    pub buffer: Buffer,
    pub bulk: Bulk,
}

impl Request {
    /// Records which message a receive has met, and returns how many of its bytes fit.
    #[inline(always)]
    pub fn record_match(&mut self, summary: Summary) -> usize {
        let report = &mut self.report;
        (report.source, report.tag, report.len) = (summary.source, summary.tag, summary.len);
        if summary.len > self.buffer.len() {
            (report.outcome, report.len) = (Outcome::Truncated, self.buffer.len());
        }
        report.len
    }

    /// The same, and it takes those bytes.
    #[inline(always)]
    pub fn take_payload(&mut self, summary: Summary, bytes: &[u8]) {
        let fits = self.record_match(summary);
        self.buffer.unpack(0, &bytes[..fits]);
    }
}

#[derive(Default)]
pub(crate) struct Requests {
    slots: Vec<Request>,
    /// The place that was freed last. Each free request names the one before it, and the first the end of the slots.
    free: usize,
    /// Whether anything has happened that a thread which is asleep may be waiting for.
    pub stirred: bool,
}

impl Requests {
    #[inline(always)]
    pub fn start(&mut self, phase: Phase, context: ContextId, buffer: Buffer) -> &mut Request {
        self.start_with(phase, context, |_| buffer)
    }

    /// `buffer` is given the id before anything is stored, so that its checks fold into the caller's.
    #[inline(always)]
    pub fn start_with(
        &mut self,
        phase: Phase,
        context: ContextId,
        buffer: impl FnOnce(RequestId) -> Buffer,
    ) -> &mut Request {
        if !self.has_room() {
            self.grow();
        }
        let request = &mut self.slots[self.free];
        let buffer = buffer(request.id);
        request.phase = phase;
        self.free = request.next_free;
        request.report.context = context;
        request.report.outcome = Outcome::Done;
        // A free request's buffer owns nothing.
        std::mem::forget(std::mem::replace(&mut request.buffer, buffer));
        request
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.free < self.slots.len()
    }

    #[cold]
    fn grow(&mut self) {
        let index = self.slots.len();
        assert!(index < 1 << RequestId::INDEX_BITS, "more than 16 million requests are pending");
        self.slots.push(Request {
            id: RequestId(index as u64),
            phase: Phase::Free,
            listener: Listener::Owner,
            due: Due::default(),
            next_free: index + 1,
            report: Completion::BLANK,
            buffer: Buffer::EMPTY,
            bulk: Bulk {
                lane: LaneId::NONE,
                rts: bytemuck::Zeroable::zeroed(),
                unasked: 0..0,
                chunk: 0,
                fastest_mbs: 0,
                uncached: false,
                frames: Frames::Stored,
                region: None,
                context: ContextId(0),
                token: None,
            },
        });
    }

    /// The request with an id that is known to be current.
    #[inline(always)]
    pub fn get(&mut self, id: RequestId) -> &mut Request {
        &mut self.slots[id.index()]
    }

    /// The request with an id that may be stale or made up, unless it is complete.
    #[inline]
    pub fn unfinished(&mut self, id: RequestId) -> Option<&mut Request> {
        let request = self.slots.get_mut(id.index())?;
        (request.id == id && !matches!(request.phase, Phase::Free | Phase::Complete | Phase::Stranded))
            .then_some(request)
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId) {
        self.complete_after(id, |_| {});
    }

    #[inline(always)]
    pub fn complete_after(&mut self, id: RequestId, last_step: impl FnOnce(&mut Request)) {
        let request = self.get(id);
        last_step(request);
        request.phase = Phase::Complete;
        if !matches!(request.listener, Listener::Owner) {
            self.tell_listener(id);
        }
        self.stirred = true;
    }

    #[inline(never)]
    fn tell_listener(&mut self, id: RequestId) {
        match std::mem::replace(&mut self.get(id).listener, Listener::Owner) {
            Listener::Owner => {}
            Listener::Task(waker) => waker.wake(),
            Listener::Nobody => self.release(id),
        }
    }

    #[inline(always)]
    pub fn release(&mut self, id: RequestId) {
        let request = &mut self.slots[id.index()];
        request.next_free = std::mem::replace(&mut self.free, id.index());
        request.phase = Phase::Free;
        request.id.0 += 1 << RequestId::INDEX_BITS;
        if request.buffer.contiguous().is_none() {
            request.buffer = Buffer::EMPTY;
        }
    }

    pub fn is_detached(&mut self, id: RequestId) -> bool {
        matches!(self.get(id).listener, Listener::Nobody)
    }

    pub fn in_progress(&self) -> impl Iterator<Item = &Request> {
        self.slots.iter().filter(|request| !matches!(request.phase, Phase::Free | Phase::Complete | Phase::Stranded))
    }

    pub fn live(&self) -> usize {
        self.slots.iter().filter(|request| request.phase != Phase::Free).count()
    }
}

/// Methods that take a [`RequestId`] need one that has been neither collected nor detached.
impl Engine {
    /// Finds a request by a part of its id.
    #[inline(always)]
    pub fn look_up(&self, partial: PartialId) -> Lookup {
        let request = self.state.requests.slots.get(RequestId(partial.bits).index());
        match request.filter(|request| request.id.low_bits(partial.width) == partial.bits) {
            Some(request) if request.phase == Phase::Complete => Lookup::Complete(request.id, request.report.outcome),
            Some(request) if request.phase != Phase::Free && !matches!(request.listener, Listener::Nobody) => {
                Lookup::Pending(request.id)
            }
            _ => Lookup::Unknown,
        }
    }

    /// The request's report, if it is complete.
    #[inline(always)]
    pub fn peek(&self, id: RequestId) -> Option<Completion> {
        let request = &self.state.requests.slots[id.index()];
        (request.phase == Phase::Complete && request.id == id).then_some(request.report)
    }

    /// The same, and the end of a complete request.
    #[inline(always)]
    pub fn collect(&mut self, id: RequestId) -> Option<Completion> {
        let mut report = self.peek(id)?;
        if report.outcome == Outcome::Interrupted {
            report.outcome = self.state.give_up(id);
        }
        self.state.requests.release(id);
        Some(report)
    }

    /// The same for a part of an id, if the request has gone well.
    #[inline(always)]
    pub fn collect_done(&mut self, partial: PartialId) -> Option<Completion> {
        let (requests, place) = (&mut self.state.requests, RequestId(partial.bits));
        let request = requests.slots.get(place.index())?;
        let is_done = request.id.low_bits(partial.width) == partial.bits
            && request.phase == Phase::Complete
            && request.report.outcome == Outcome::Done;
        is_done.then_some(Completion { outcome: Outcome::Done, ..request.report }).inspect(|_| requests.release(place))
    }

    /// The context that a request was started in.
    pub fn context_of(&self, id: RequestId) -> ContextId {
        self.state.requests.slots[id.index()].report.context
    }

    /// Has `waker` woken when the request completes.
    pub fn wake_on_completion(&mut self, id: RequestId, waker: &Waker) {
        match &mut self.state.requests.get(id).listener {
            Listener::Task(known) => known.clone_from(waker),
            listener => *listener = Listener::Task(waker.clone()),
        }
    }

    /// Lets a request finish by itself.
    pub fn detach(&mut self, id: RequestId) {
        self.state.resume(id);
        if self.collect(id).is_none() {
            self.state.requests.get(id).listener = Listener::Nobody;
        }
    }

    /// Lets go of a request that will not touch its buffer any more, and says whether it was one.
    pub fn discard_if_still(&mut self, id: RequestId) -> bool {
        let is_still = self.state.requests.unfinished(id).is_none();
        if is_still {
            self.detach(id);
        }
        is_still
    }

    /// Whether a request has completed, a message has been queued or a backlog has begun since the last call.
    #[inline]
    pub fn take_stirred(&mut self) -> bool {
        let stuck = std::mem::take(&mut self.state.lanes.fresh) && !self.state.lanes.busy.is_empty();
        std::mem::take(&mut self.state.requests.stirred) | stuck
    }
}
