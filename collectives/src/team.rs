//! The ranks that an algorithm runs on: all of a channel's, those of this host, or one from each host.
//!
//! A team remembers the first error instead of returning it, so that every algorithm finishes its pattern and leaves
//! no other rank waiting.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};

use railmpi_datatype::Buffer;
use smallvec::SmallVec;

use crate::scratch::Scratch;
use crate::table::{Algorithm, Facts, Operation};
use crate::{Area, Channel, Error, Reduction};

pub(crate) type Requests<C> = SmallVec<[<C as Channel>::Request; 16]>;

#[derive(Clone, Copy)]
enum Members {
    All,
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
    outcome: Result<(), Error>,
}

impl<'a, C: Channel> Team<'a, C> {
    #[inline]
    pub fn new(channel: &'a C) -> Self {
        Self { channel, rank: channel.rank(), size: channel.size(), members: Members::All, outcome: Ok(()) }
    }

    /// Narrows the team to this host. Gives the member that leads it when `root` is a leader.
    pub fn enter_host(&mut self, root: usize) -> usize {
        let layout = self.channel.layout();
        (self.members, self.rank, self.size) = (Members::Host, layout.local_rank(), layout.local_ranks().len());
        layout.local_ranks().position(|rank| rank == root).unwrap_or(0)
    }

    /// Makes the team one of leaders, if this rank is one, and gives `root`'s place in it.
    pub fn enter_leaders(&mut self, root: usize) -> Option<usize> {
        let layout = self.channel.layout();
        if self.enter_host(root) != self.rank {
            return None;
        }
        (self.members, self.rank, self.size) =
            (Members::Leaders { root }, layout.host_of(self.channel.rank()), layout.hosts());
        Some(layout.host_of(root))
    }

    #[inline]
    fn channel_rank(&self, member: usize) -> usize {
        match self.members {
            Members::All => member,
            Members::Host => self.channel.layout().local(member),
            Members::Leaders { root } => match self.channel.layout() {
                layout if layout.host_of(root) == member => root,
                layout => layout.sorted(layout.places(member).start),
            },
        }
    }

    /// The shared memory, if the team is exactly the ranks of this host.
    #[inline]
    pub fn area(&self) -> Option<&'a Area> {
        match self.members {
            Members::All if self.channel.layout().hosts() == 1 => self.channel.area(),
            Members::Host => self.channel.area(),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn choose(&self, operation: Operation, bytes: usize, reduction: Option<&Reduction>) -> Algorithm {
        let layout = self.channel.layout();
        let commutative = reduction.is_none_or(Reduction::is_commutative);
        let nested = matches!(self.members, Members::All) && (2..self.size).contains(&layout.hosts());
        let facts = Facts {
            ranks: self.size,
            bytes,
            commutative,
            crowded: layout.is_crowded(),
            shared: self.area().is_some() && reduction.is_none_or(|reduction| reduction.unit() <= Area::SLOT),
            long_blocks: self.area().is_some_and(|area| area.serves_long_blocks),
            nested: nested && (commutative || layout.is_consecutive()),
        };
        operation.choose(self.channel.tuning().forced(operation), &facts)
    }

    #[inline]
    pub fn scratch(&self, len: usize) -> Scratch<'a> {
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
    pub fn start_send(&self, to: usize, data: Buffer) -> C::Request {
        self.channel.send(self.channel_rank(to), data)
    }

    #[inline]
    pub fn start_recv(&self, from: usize, into: Buffer) -> C::Request {
        self.channel.recv(self.channel_rank(from), into)
    }

    /// Waits for each request in turn.
    #[inline]
    pub fn wait(&mut self, requests: impl IntoIterator<Item = C::Request>) -> impl Future<Output = ()> {
        let mut requests = requests.into_iter();
        let mut current = requests.next();
        poll_fn(move |context| {
            while let Some(request) = &mut current {
                self.note(ready!(Pin::new(request).poll(context)));
                current = requests.next();
            }
            Poll::Ready(())
        })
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
    ) -> SmallVec<[C::Request; 2]> {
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
