//! The ranks that an algorithm runs on: all of a channel's, those of this host, or one from each host.
//!
//! A team remembers the first error instead of returning it, so that every algorithm finishes its pattern and leaves
//! no other rank waiting.
//!
//! A block that goes straight to the program's buffer may be shorter than that. Once a team has scratch space or an
//! operation to apply, it is *exact*: what falls short is an error, and is filled with zeros. So no bytes that an
//! earlier call has left in scratch space ever reach a result.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use railmpi_datatype::Buffer;
use smallvec::SmallVec;

use crate::scratch::Scratch;
use crate::table::{Algorithm, Facts, Operation};
use crate::{Area, Channel, Error, Reduction};

pub(crate) type Requests<C> = SmallVec<[Started<C>; 16]>;

/// A transfer that a team has started.
pub(crate) struct Started<C: Channel> {
    request: C::Request,
    /// For a receive of an exact team, its buffer.
    to_fill: Option<Buffer>,
}

#[derive(Clone, Copy)]
enum Members {
    All,
    /// The other group of an intercommunicator, which this rank is not in.
    Remote,
    Host,
    /// The lowest rank of each host, except that `root` stands for its own.
    Leaders {
        root: usize,
    },
}

pub(crate) struct Team<'a, C> {
    pub channel: &'a C,
    pub rank: usize,
    pub size: usize,
    members: Members,
    exact: bool,
    outcome: Result<(), Error>,
}

impl<'a, C: Channel> Team<'a, C> {
    #[inline]
    pub fn new(channel: &'a C) -> Self {
        Self {
            channel,
            rank: channel.rank(),
            size: channel.size(),
            members: Members::All,
            exact: false,
            outcome: Ok(()),
        }
    }

    pub fn remote(channel: &'a C) -> Self {
        Self { members: Members::Remote, ..Self::new(channel) }
    }

    pub fn is_me(&self, member: usize) -> bool {
        member == self.rank && !matches!(self.members, Members::Remote)
    }

    /// Narrows the team to this host. Gives the member that leads it when `root` is a leader.
    pub fn enter_host(&mut self, root: usize) -> usize {
        let placement = self.channel.placement();
        (self.members, self.rank, self.size) = (Members::Host, placement.local_rank(), placement.local_ranks().len());
        placement.local_index(root).unwrap_or(0)
    }

    /// Makes the team one of leaders, if this rank is one, and gives `root`'s place in it.
    pub fn enter_leaders(&mut self, root: usize) -> Option<usize> {
        let placement = self.channel.placement();
        if self.enter_host(root) != self.rank {
            return None;
        }
        (self.members, self.rank, self.size) =
            (Members::Leaders { root }, placement.host_of(self.channel.rank()), placement.hosts());
        Some(placement.host_of(root))
    }

    #[inline]
    fn channel_rank(&self, member: usize) -> usize {
        match self.members {
            Members::All | Members::Remote => member,
            Members::Host => self.channel.placement().local(member),
            Members::Leaders { root } => self.channel.placement().leader(member, root),
        }
    }

    /// The shared memory, if the team is exactly the ranks of this host.
    #[inline]
    pub fn area(&self) -> Option<&'a Area> {
        match self.members {
            Members::All if self.channel.placement().hosts() == 1 => self.channel.area(),
            Members::Host => self.channel.area(),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn choose(&self, operation: Operation, bytes: usize, reduction: Option<&Reduction>) -> Algorithm {
        let placement = self.channel.placement();
        let commutative = reduction.is_none_or(Reduction::is_commutative);
        let nested = matches!(self.members, Members::All) && (2..self.size).contains(&placement.hosts());
        let elements = if operation == Operation::ReduceScatter { self.size } else { 1 };
        let facts = Facts {
            ranks: self.size,
            bytes,
            commutative,
            oversubscribed: placement.is_oversubscribed(),
            shared: self.area().is_some()
                && reduction.is_none_or(|reduction| reduction.unit() <= Area::SLOT / elements),
            long_blocks: self.area().is_some_and(|area| area.serves_long_blocks),
            nested: nested && (commutative || placement.is_consecutive()),
            consecutive: placement.is_consecutive(),
            local: placement.hosts() == 1 || matches!(self.members, Members::Host),
        };
        operation.choose(self.channel.tuning().forced(operation), &facts)
    }

    #[inline]
    pub fn demand_exact_lengths(&mut self) {
        self.exact = true;
    }

    #[inline]
    pub fn scratch(&mut self, len: usize) -> Scratch<'a> {
        self.demand_exact_lengths();
        self.channel.tuning().pool.take(len)
    }

    /// The member `distance` after this one, around the ring. The distance is at most the size.
    #[inline]
    pub fn ahead(&self, distance: usize) -> usize {
        self.wrap(self.rank + distance)
    }

    #[inline]
    pub fn behind(&self, distance: usize) -> usize {
        self.wrap(self.rank + self.size - distance)
    }

    /// Takes a number below twice the size onto the ring.
    #[inline]
    pub fn wrap(&self, member: usize) -> usize {
        if member >= self.size { member - self.size } else { member }
    }

    #[inline]
    pub fn start_send(&self, to: usize, data: Buffer) -> Started<C> {
        Started { request: self.channel.send(self.channel_rank(to), data), to_fill: None }
    }

    #[inline]
    pub fn start_recv(&self, from: usize, into: Buffer) -> Started<C> {
        Started { to_fill: self.exact.then(|| into.clone()), request: self.channel.recv(self.channel_rank(from), into) }
    }

    /// Waits for each request in turn.
    #[inline]
    pub fn wait(&mut self, requests: impl IntoIterator<Item = Started<C>>) -> impl Future<Output = ()> {
        let mut requests = requests.into_iter();
        let mut current = requests.next();
        poll_fn(move |context| {
            while let Some(started) = &mut current {
                ready!(self.poll(started, context));
                current = requests.next();
            }
            Poll::Ready(())
        })
    }

    /// The same for requests that stay where they are, since moving many takes long.
    #[inline]
    pub fn wait_each(&mut self, requests: &mut [Started<C>]) -> impl Future<Output = ()> {
        let mut done = 0;
        poll_fn(move |context| {
            while let Some(started) = requests.get_mut(done) {
                ready!(self.poll(started, context));
                done += 1;
            }
            Poll::Ready(())
        })
    }

    #[inline(always)]
    fn poll(&mut self, Started { request, to_fill }: &mut Started<C>, context: &mut Context<'_>) -> Poll<()> {
        let received = ready!(Pin::new(request).poll(context));
        self.note(received.map(drop));
        if let Some(buffer) = to_fill {
            self.make_up(buffer, if received == Err(Error::Truncated) { buffer.len() } else { received.unwrap_or(0) });
        }
        Poll::Ready(())
    }

    /// Fills up a buffer of which only so many bytes have been written.
    #[inline]
    pub fn make_up(&mut self, buffer: &Buffer, written: usize) {
        if written < buffer.len() && self.exact {
            buffer.slice(written, buffer.len() - written).clear();
            self.note(Err(if written == 0 { Error::Empty } else { Error::Short }));
        }
    }

    #[inline]
    pub fn send(&mut self, to: usize, data: Buffer) -> impl Future<Output = ()> {
        self.wait([self.start_send(to, data)])
    }

    #[inline]
    pub fn recv(&mut self, from: usize, into: Buffer) -> impl Future<Output = ()> {
        self.wait([self.start_recv(from, into)])
    }

    /// Sends and receives at once. The send starts first, since a peer is waiting for it.
    #[inline]
    pub fn exchange(&mut self, to: usize, data: Buffer, from: usize, into: Buffer) -> impl Future<Output = ()> {
        self.wait([self.start_send(to, data), self.start_recv(from, into)])
    }

    /// Starts a send to and a receive from every other member. Sends go round the ring against the receives, so that
    /// each meets the receive that its target posted at the same step. `None` skips a transfer.
    #[inline]
    pub fn start_with_all(
        &self,
        data: impl Fn(usize) -> Option<Buffer>,
        into: impl Fn(usize) -> Option<Buffer>,
    ) -> SmallVec<[Started<C>; 2]> {
        let mut started = SmallVec::with_capacity(2 * (self.size - 1));
        // Sends go first, since a receive that meets an offer may copy its payload at once.
        for to in (1..self.size).map(|k| self.behind(k)) {
            data(to).into_iter().for_each(|data| started.push(self.start_send(to, data)));
        }
        for from in (1..self.size).map(|k| self.ahead(k)) {
            into(from).into_iter().for_each(|into| started.push(self.start_recv(from, into)));
        }
        started
    }

    #[inline]
    pub fn exchange_with_all(
        &mut self,
        data: impl Fn(usize) -> Option<Buffer>,
        into: impl Fn(usize) -> Option<Buffer>,
    ) -> impl Future<Output = ()> {
        self.wait(self.start_with_all(data, into))
    }

    /// What a message to oneself would do.
    #[inline]
    pub fn copy(&mut self, from: &Buffer, into: &Buffer) {
        if from.len() > into.len() {
            self.note(Err(Error::Truncated));
        }
        into.copy_from(from);
        self.make_up(into, from.len());
    }

    #[inline]
    pub fn note(&mut self, result: Result<(), Error>) {
        self.outcome = self.outcome.and(result);
    }

    #[inline]
    pub fn outcome(&self) -> Result<(), Error> {
        self.outcome
    }
}
