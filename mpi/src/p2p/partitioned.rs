//! Partitioned communication. The whole buffer moves as one message, once its last partition is ready.

use std::sync::Arc;

use railmpi_datatype::Buffer;
use rustc_hash::FxHashMap;

use crate::comm::Lane;
use crate::progress::Signal;
use crate::{Comm, Rank, Request, Result, Status, Tag, ensure};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Sender,
    Receiver,
}

/// How many operations have been prepared for each peer and tag. They match in that order, however they are started.
#[derive(Default)]
pub(crate) struct Pairings(FxHashMap<(Role, usize, i32), u32>);

/// A partitioned send or receive.
pub struct Partitioned {
    comm: Arc<Comm>,
    role: Role,
    buffer: Buffer,
    partitions: usize,
    /// The peer, and the number of this operation.
    partner: Option<(usize, u32)>,
    tag: Tag,
    round: Signal<Round>,
}

#[derive(Default)]
struct Round {
    ready: Vec<bool>,
    unready: usize,
}

impl Partitioned {
    fn new(comm: &Arc<Comm>, role: Role, buffer: Buffer, partitions: usize, peer: Rank, tag: Tag) -> Result<Arc<Self>> {
        let partner = comm.destination(peer, tag)?.map(|peer| {
            (
                peer,
                comm.with_pairings(|pairings| {
                    *pairings.0.entry((role, peer, tag.0)).and_modify(|count| *count += 1).or_default()
                }),
            )
        });
        Ok(Arc::new(Self { comm: Arc::clone(comm), role, buffer, partitions, partner, tag, round: Signal::default() }))
    }

    /// Prepares a send.
    pub fn sender(comm: &Arc<Comm>, data: Buffer, partitions: usize, to: Rank, tag: Tag) -> Result<Arc<Self>> {
        Self::new(comm, Role::Sender, data, partitions, to, tag)
    }

    /// Prepares a receive.
    pub fn receiver(comm: &Arc<Comm>, into: Buffer, partitions: usize, from: Rank, tag: Tag) -> Result<Arc<Self>> {
        Self::new(comm, Role::Receiver, into, partitions, from, tag)
    }

    /// Begins a round.
    pub fn start(self: &Arc<Self>) -> Request {
        let awaited = if self.role == Role::Sender { self.partitions } else { 0 };
        self.round.update(|round| *round = Round { ready: vec![false; awaited], unready: awaited });
        let this = Arc::clone(self);
        self.comm.mpi().request(async move {
            this.round.until(|round| (round.unready == 0).then_some(())).await;
            let Some((peer, number)) = this.partner else { return Status::NULL };
            let team = this.comm.team(Lane::partitioned(number), this.tag.0);
            let request = match this.role {
                Role::Sender => team.start_send(peer, this.buffer.clone()).into(),
                Role::Receiver => Request::Message(team.start_recv(peer, this.buffer.clone())),
            };
            Status { source: Rank(peer as i32), tag: this.tag, ..request.completion(team.mpi).await }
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

    /// Says that partitions of a send may be read.
    pub fn mark_ready(&self, partitions: impl IntoIterator<Item = i32>) -> Result<()> {
        let all_ready = self.round.update(|round| {
            for partition in partitions {
                let ready = round.ready.get_mut(self.checked(partition, Role::Sender)?);
                ensure!(
                    ready.is_some_and(|ready| !std::mem::replace(ready, true)),
                    Request,
                    "partition {partition} is not waiting to be made ready"
                );
                round.unready -= 1;
            }
            Ok(round.unready == 0)
        })?;
        if all_ready {
            self.comm.mpi().progress();
        }
        Ok(())
    }
}
