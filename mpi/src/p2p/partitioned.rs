//! Partitioned communication. The sender's partitions are grouped into *pieces*, and each piece is a message that
//! leaves once all of it is ready.
//!
//! A sender that is prepared sends its [`Plan`] under the program's tag, so operations match in the order in which they
//! were prepared, however they are started. The pieces then have tags that no other operation of that sender has.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;

use railmpi_datatype::Buffer;

use crate::comm::TrafficClass;
use crate::driver::Signal;
use crate::owned::Owned;
use crate::{Comm, Rank, Request, Result, Status, Tag, ensure};

/// Partitions are grouped until a piece has this many bytes, and there are no more pieces than this.
const LEAST_PIECE: usize = 8 << 10;
const MOST_PIECES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Sender,
    Receiver,
}

/// How a sender cuts its buffer.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Plan {
    first_tag: u32,
    pieces: u32,
    piece_len: u64,
}

impl Plan {
    fn pieces(self) -> usize {
        (self.pieces as usize).clamp(1, MOST_PIECES)
    }

    /// The pieces that hold these bytes. The last piece has all that the others leave.
    fn holding(self, bytes: Range<usize>) -> Range<usize> {
        let piece_of = |byte: usize| byte.checked_div(self.piece_len as usize).unwrap_or(0).min(self.pieces() - 1);
        piece_of(bytes.start)..piece_of(bytes.end.saturating_sub(1).max(bytes.start)) + 1
    }

    fn cut(self, buffer: &Buffer, piece: usize) -> Buffer {
        let start_of = |piece: usize| piece.saturating_mul(self.piece_len as usize).min(buffer.len());
        let end = if piece + 1 == self.pieces() { buffer.len() } else { start_of(piece + 1) };
        buffer.slice(start_of(piece), end - start_of(piece))
    }
}

/// A partitioned send or receive.
pub struct Partitioned {
    comm: Arc<Comm>,
    role: Role,
    buffer: Buffer,
    partitions: usize,
    /// How many of a sender's partitions make a piece.
    grouping: usize,
    peer: Option<usize>,
    tag: Tag,
    /// A receiver has it once its sender has been prepared.
    plan: Arc<Signal<Option<Plan>>>,
    round: Signal<Round>,
}

#[derive(Default)]
struct Round {
    /// The operation's buffer, as it travels.
    packed: Option<Buffer>,
    /// Whether each partition of a send is ready.
    ready: Vec<bool>,
    /// How many partitions each piece of a send still waits for.
    missing: Vec<usize>,
    /// The message of each piece that has been started.
    messages: Vec<Option<Request>>,
    unstarted: usize,
}

impl Partitioned {
    fn new(comm: &Arc<Comm>, role: Role, buffer: Buffer, partitions: usize, peer: Rank, tag: Tag) -> Result<Arc<Self>> {
        let (peer, partition_len) = (comm.destination(peer, tag)?, buffer.len().checked_div(partitions).unwrap_or(0));
        let grouping = partitions.div_ceil(MOST_PIECES).max(LEAST_PIECE.div_ceil(partition_len.max(1)));
        let (comm, plan, round) = (Arc::clone(comm), Arc::default(), Signal::default());
        let this = Self { comm, role, buffer, partitions, grouping, peer, tag, plan, round };
        let own_plan = (role == Role::Sender || peer.is_none()).then(|| {
            let pieces = partitions.div_ceil(grouping).max(1) as u32;
            Plan { first_tag: this.comm.take_piece_tags(pieces), pieces, piece_len: (grouping * partition_len) as u64 }
        });
        this.plan.update(|plan| *plan = own_plan);
        peer.into_iter().for_each(|peer| this.share_plan(peer, own_plan));
        Ok(Arc::new(this))
    }

    /// Sends the plan, or receives it. That goes on if the request is freed, so that later ones still pair up.
    fn share_plan(&self, peer: usize, own: Option<Plan>) {
        let (comm, tag, shared) = (Arc::clone(&self.comm), self.tag.0, Arc::clone(&self.plan));
        let share = async move {
            let (channel, bytes) =
                (comm.channel(TrafficClass::PLANS, tag), bytemuck::bytes_of(&own.unwrap_or_default()).into());
            let start = |bytes| match own {
                Some(_) => Ok(channel.start_send(peer, bytes).into()),
                None => Ok(Request::Message(channel.start_recv(peer, bytes))),
            };
            let (_, bytes) = Owned::start(comm.mpi(), bytes, start).expect("it always starts").await;
            shared.update(|shared| *shared = Some(bytemuck::pod_read_unaligned(&bytes)));
        };
        self.comm.mpi().spawn(share).detach();
    }

    /// Prepares a send.
    pub fn sender(comm: &Arc<Comm>, data: Buffer, partitions: usize, to: Rank, tag: Tag) -> Result<Arc<Self>> {
        Self::new(comm, Role::Sender, data, partitions, to, tag)
    }

    /// Prepares a receive.
    pub fn receiver(comm: &Arc<Comm>, into: Buffer, partitions: usize, from: Rank, tag: Tag) -> Result<Arc<Self>> {
        Self::new(comm, Role::Receiver, into, partitions, from, tag)
    }

    fn start_piece(&self, plan: Plan, piece: usize, round: &mut Round) {
        let channel =
            self.comm.channel(TrafficClass::PIECES, plan.first_tag.wrapping_add(piece as u32) as i32 & i32::MAX);
        let part = plan.cut(round.packed.as_ref().expect("the round has begun"), piece);
        round.messages[piece] = Some(match (self.peer, self.role) {
            (None, _) => Request::Done,
            (Some(peer), Role::Sender) => channel.start_send(peer, part).into(),
            (Some(peer), Role::Receiver) => Request::Message(channel.start_recv(peer, part)),
        });
        round.unstarted -= 1;
    }

    /// Starts the pieces that wait for no partition.
    fn begin_round(&self, plan: Plan, round: &mut Round) {
        let awaited = if self.role == Role::Sender { self.partitions } else { 0 };
        let missing = |piece| awaited.saturating_sub(piece * self.grouping).min(self.grouping);
        *round = Round {
            packed: Some(self.comm.packed(self.buffer.clone())),
            ready: vec![false; awaited],
            missing: (0..plan.pieces()).map(missing).collect(),
            messages: (0..plan.pieces()).map(|_| None).collect(),
            unstarted: plan.pieces(),
        };
        (0..plan.pieces()).filter(|&piece| missing(piece) == 0).for_each(|piece| self.start_piece(plan, piece, round));
    }

    /// Begins a round.
    pub fn start(self: &Arc<Self>) -> Request {
        let this = Arc::clone(self);
        self.comm.mpi().request(async move {
            let plan = this.plan.until(|plan| *plan).await;
            let refusal = this.comm.refuse_if_revoked().err();
            this.round.update(|round| this.begin_round(plan, round));
            this.round.until(|round| (round.unstarted == 0).then_some(())).await;
            let mut whole = Status { source: Rank::or_null(this.peer), tag: this.tag, error: refusal, ..Status::EMPTY };
            for piece in 0..plan.pieces() {
                let done = poll_fn(|task| {
                    this.round.update(|round| {
                        round.messages[piece].as_mut().expect("all have been started").poll(this.comm.mpi(), task)
                    })
                });
                let done = done.await;
                (whole.len, whole.error) = (whole.len + done.len, whole.error.or(done.error));
            }
            if this.peer.is_some() { whole } else { Status::NULL }
        })
    }

    fn checked(&self, partition: i32, role: Role) -> Result<usize> {
        ensure!(self.role == role, Request, "the call is for the other end of a partitioned operation");
        ensure!((partition as usize) < self.partitions, Arg, "partition {partition} is not one of {}", self.partitions);
        Ok(partition as usize)
    }

    /// Checks a partition of a receive.
    pub fn check_received(&self, partition: i32) -> Result<()> {
        self.checked(partition, Role::Receiver).map(drop)
    }

    /// Whether a partition of a receive has arrived in the last round that was started. This makes no progress.
    pub fn has_arrived(&self, partition: i32) -> Result<bool> {
        let (partition, len) = (self.checked(partition, Role::Receiver)?, self.buffer.len() / self.partitions);
        let Some(plan) = self.plan.read(|plan| *plan) else { return Ok(false) };
        self.round.update(|round| {
            let Some(messages) = round.messages.get_mut(plan.holding(partition * len..(partition + 1) * len)) else {
                return Ok(false);
            };
            for message in messages {
                let Some(status) = message.as_mut().and_then(|it| it.status(self.comm.mpi())) else { return Ok(false) };
                status.error.clone().map_or(Ok(()), Err)?;
            }
            Ok(true)
        })
    }

    /// Says that partitions of a send may be read.
    pub fn mark_ready(&self, partitions: impl IntoIterator<Item = i32>) -> Result<()> {
        let (plan, mut has_sent) = (self.plan.read(|plan| *plan), false);
        let marked = self.round.update(|round| {
            for partition in partitions {
                let index = self.checked(partition, Role::Sender)?;
                ensure!(
                    round.ready.get_mut(index).is_some_and(|ready| !std::mem::replace(ready, true)),
                    Request,
                    "partition {partition} is not waiting to be made ready"
                );
                let piece = index / self.grouping;
                round.missing[piece] -= 1;
                if round.missing[piece] == 0 {
                    self.start_piece(plan.expect("a sender has its plan"), piece, round);
                    has_sent = true;
                }
            }
            Ok(())
        });
        if has_sent {
            self.comm.mpi().end_burst();
            self.comm.mpi().catch_up();
        }
        marked
    }
}
