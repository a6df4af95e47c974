//! The slab of sends and receives that have been started and not yet collected.
//!
//! A request counts what it still owes: payload bytes, and frames that must have left. It completes when the count
//! reaches zero, so a complete request never depends on a later call.

use std::task::Waker;

use railmpi_btl_api::Region;
use railmpi_datatype::Buffer;

use crate::Engine;
use crate::lane::LaneId;
use crate::wire::Offer;

/// A request of one engine: its place in the slab, and how often that place had been used before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub(crate) u64);

impl RequestId {
    const INDEX_BITS: u32 = 24;

    fn index(self) -> usize {
        self.0 as usize & ((1 << Self::INDEX_BITS) - 1)
    }

    /// The index and the low bits of the generation, for handles that have only 32 bits.
    #[inline]
    pub fn short(self) -> u32 {
        self.0 as u32 & SHORT_MASK
    }
}

const SHORT_MASK: u32 = (1 << 29) - 1;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// As it should.
    Done,
    /// The message was longer than the buffer, which now holds its beginning.
    Truncated,
    /// Before it was matched.
    Cancelled,
    /// Its peer cannot be reached; [`Engine::failure`] says why.
    Failed,
}

/// What a request reports. For a send only the context and the outcome mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The number of the caller's context.
    pub context: u32,
    /// The sender's rank.
    pub source: i32,
    /// The message's tag.
    pub tag: i32,
    /// How it ended.
    pub outcome: Outcome,
    /// The bytes that were received.
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Free,
    /// A receive that no message has matched.
    Posted,
    Receiving,
    /// A send whose envelope is still in a backlog.
    Queued,
    /// A send that the receiver has not answered.
    Offered,
    Sending,
    /// An operation on a window.
    OneSided,
    Complete,
}

/// What only a request that does not end with its first frame needs.
pub(crate) struct Bulk {
    pub lane: LaneId,
    /// For a receive, the sender's offer.
    pub offer: Offer,
    /// For a receive, the bytes that have yet to be asked for.
    pub unasked: std::ops::Range<usize>,
    /// For a receive, how many of those to ask for at a time.
    pub chunk: usize,
    /// For a receive, whether its frames are stored past the cache.
    pub uncached: bool,
    /// For a send, the registration that its offer names.
    pub region: Option<Region>,
    /// For a send, the receiver's context.
    pub context: u32,
}

pub(crate) struct Request {
    pub id: RequestId,
    pub phase: Phase,
    /// Whether its owner has let go of it, so that it frees itself.
    pub detached: bool,
    /// For a free one, the next free place.
    pub owed: u64,
    pub report: Completion,
    pub buffer: Buffer,
    pub waker: Option<Waker>,
    pub bulk: Bulk,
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
    pub fn start(&mut self, phase: Phase, context: u32, buffer: Buffer) -> &mut Request {
        self.start_with(phase, context, || buffer)
    }

    /// The buffer is made in its place, so that it never passes through the stack.
    #[inline(always)]
    pub fn start_with(&mut self, phase: Phase, context: u32, buffer: impl FnOnce() -> Buffer) -> &mut Request {
        if !self.has_room() {
            self.grow();
        }
        let request = &mut self.slots[self.free];
        request.phase = phase;
        self.free = std::mem::replace(&mut request.owed, 1) as usize;
        request.report.context = context;
        request.report.outcome = Outcome::Done;
        // A free request's buffer owns nothing.
        std::mem::forget(std::mem::replace(&mut request.buffer, buffer()));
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
            detached: false,
            owed: index as u64 + 1,
            report: Completion { context: 0, source: 0, tag: 0, outcome: Outcome::Done, len: 0 },
            buffer: Buffer::EMPTY,
            waker: None,
            bulk: Bulk {
                lane: LaneId::NONE,
                offer: bytemuck::Zeroable::zeroed(),
                unasked: 0..0,
                chunk: 0,
                uncached: false,
                region: None,
                context: 0,
            },
        });
    }

    /// The request with an id that is known to be current.
    #[inline(always)]
    pub fn get(&mut self, id: RequestId) -> &mut Request {
        &mut self.slots[id.index()]
    }

    /// The request that [`RequestId::short`] gave this number.
    #[inline(always)]
    pub fn by_short(&mut self, short: u32) -> Option<&mut Request> {
        self.slots.get_mut(RequestId(short.into()).index()).filter(|request| request.id.short() == short)
    }

    /// The request with an id that may be stale or made up, unless it is complete.
    #[inline]
    pub fn unfinished(&mut self, id: RequestId) -> Option<&mut Request> {
        let request = self.slots.get_mut(id.index())?;
        (request.id == id && !matches!(request.phase, Phase::Free | Phase::Complete)).then_some(request)
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId) {
        self.stirred = true;
        let request = self.get(id);
        request.phase = Phase::Complete;
        if let Some(waker) = request.waker.take() {
            waker.wake();
        }
        if request.detached {
            request.detached = false;
            self.release(id);
        }
    }

    #[inline(always)]
    pub fn release(&mut self, id: RequestId) {
        let request = &mut self.slots[id.index()];
        request.owed = std::mem::replace(&mut self.free, id.index()) as u64;
        request.phase = Phase::Free;
        request.id.0 += 1 << RequestId::INDEX_BITS;
        if request.buffer.contiguous().is_none() {
            request.buffer = Buffer::EMPTY;
        }
    }

    pub fn in_progress(&self) -> impl Iterator<Item = &Request> {
        self.slots.iter().filter(|request| !matches!(request.phase, Phase::Free | Phase::Complete))
    }

    pub fn live(&self) -> usize {
        self.slots.iter().filter(|request| request.phase != Phase::Free).count()
    }
}

/// Methods that take a [`RequestId`] need one that has been neither collected nor detached.
impl Engine {
    /// The request that [`RequestId::short`] gave this number, if it is still there to be collected.
    #[inline]
    pub fn request(&self, short: u32) -> Option<RequestId> {
        let request = self.state.requests.slots.get(RequestId(short.into()).index())?;
        (request.id.short() == short && request.phase != Phase::Free && !request.detached).then_some(request.id)
    }

    /// Ends that request if it is complete and has gone well, and gives its report.
    #[inline(always)]
    pub fn collect_if_done(&mut self, short: u32) -> Option<Completion> {
        let request = self.state.requests.by_short(short)?;
        let (id, report) = (request.id, request.report);
        (request.phase == Phase::Complete && report.outcome == Outcome::Done).then(|| {
            self.state.requests.release(id);
            report
        })
    }

    /// The request's report, if it is complete.
    #[inline]
    pub fn peek(&self, id: RequestId) -> Option<Completion> {
        let request = &self.state.requests.slots[id.index()];
        (request.phase == Phase::Complete && request.id == id).then_some(request.report)
    }

    /// The same, and the end of a complete request.
    #[inline]
    pub fn collect(&mut self, id: RequestId) -> Option<Completion> {
        self.peek(id).inspect(|_| self.state.requests.release(id))
    }

    /// The number of the context that a request was started in.
    pub fn context_of(&self, id: RequestId) -> u32 {
        self.state.requests.slots[id.index()].report.context
    }

    /// Has `waker` woken when the request completes.
    pub fn wake_on_completion(&mut self, id: RequestId, waker: &Waker) {
        match &mut self.state.requests.get(id).waker {
            Some(known) => known.clone_from(waker),
            unset => *unset = Some(waker.clone()),
        }
    }

    /// Lets a request finish by itself.
    pub fn detach(&mut self, id: RequestId) {
        if self.collect(id).is_none() {
            self.state.requests.get(id).detached = true;
        }
    }

    /// Whether a request has completed, a message has been queued or a backlog has begun since the last call.
    #[inline]
    pub fn take_stirred(&mut self) -> bool {
        let stuck = std::mem::take(&mut self.state.lanes.fresh) && !self.state.lanes.busy.is_empty();
        std::mem::take(&mut self.state.requests.stirred) | stuck
    }
}
