//! The channel of one collective call: some ranks, a context of the library, and one tag.

use std::sync::atomic::Ordering::Relaxed;

use railmpi_collectives::{self as coll, Area, Channel, Placement, Tuning};
use railmpi_datatype::Buffer;
use railmpi_pml::{Caller, Context, Envelope, Mode, PeerId, RequestId, Selector, Started};

use super::{Comm, Owner, Side};
use crate::request::Awaited;
use crate::{Class, Error, Group, Mpi, Tag};

/// The forms of collective. Each has its own range of tags, since programs in wide use start a blocking and a
/// nonblocking one in different orders on different ranks.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

const TAGS_PER_FORM: u32 = 1 << 29;

impl Form {
    /// Whether a tag is one of [`Form::Blocking`].
    #[inline(always)]
    pub fn is_blocking(tag: i32) -> bool {
        (tag as u32) < TAGS_PER_FORM
    }
}

/// Keeps kinds of library traffic on one context apart. It is added to the source field of an envelope.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TrafficClass(i32);

impl TrafficClass {
    /// Collectives among the ranks that the communicator's ranks refer to.
    pub const PEERS: Self = Self(0);
    /// Collectives within the local group of an intercommunicator.
    pub const NEAR: Self = Self(1 << 29);
    /// A quiesce's own, which must cause no frame in return, and so are never tagged messages.
    pub const QUIESCE: Self = Self(1 << 28);
    /// Between the leaders that make an intercommunicator.
    pub const BRIDGE: Self = Self(2 << 29);
    /// The plans of partitioned sends, and their pieces.
    pub const PLANS: Self = Self(6 << 28);
    pub const PIECES: Self = Self(7 << 28);
    /// Notes about the program's messages.
    pub const NOTES: Self = Self(5 << 28);

    /// The class and the rank in a source field.
    pub fn of(source: i32) -> (Self, usize) {
        (Self(source & 7 << 28), (source & !(15 << 28)) as usize)
    }

    pub fn is_collective(self) -> bool {
        [Self::PEERS, Self::NEAR, Self::QUIESCE].contains(&self)
    }

    /// The source field of what a rank sends.
    pub fn source(self, rank: i32) -> i32 {
        rank | self.0
    }
}

impl From<coll::Error> for Error {
    fn from(cause: coll::Error) -> Self {
        let class = match cause {
            coll::Error::Unreachable => Class::ProcAborted,
            coll::Error::Mismatch { .. } | coll::Error::NotABarrier => Class::NotSame,
            _ => Class::Truncate,
        };
        Self::new(class, cause)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CommChannel<'a> {
    pub mpi: &'a Mpi,
    pub(super) side: &'a Side,
    pub(super) rank: usize,
    pub(super) class: TrafficClass,
    pub(super) context: Context,
    pub(super) tag: i32,
    pub(super) placement: &'a Placement,
    pub(super) area: Option<&'a Area>,
    pub(super) caller: Caller,
}

/// The channels of one collective call on any communicator.
pub(crate) struct Channels<'a> {
    pub local: CommChannel<'a>,
    pub remote: Option<CommChannel<'a>>,
}

impl<'a> CommChannel<'a> {
    /// Whether its collective is a blocking one.
    pub fn blocks(&self) -> bool {
        self.caller != Caller::Leaves
    }

    /// The tag of its collective, which no other that is under way on its communicator has.
    pub fn tag(&self) -> Tag {
        Tag(self.tag)
    }

    #[inline]
    pub fn start_send(&self, to: usize, data: Buffer) -> Started {
        let address = self.side.address(to, Owner::Library, self.rank as i32 | self.class.0, self.tag);
        let mode = Mode { synchronous: false, caller: self.caller };
        let started = self.mpi.driver.send(self.context, address, data, mode);
        // The other ranks would wait for ever, so this cannot be left to an error handler.
        started.unwrap_or_else(|cause| self.mpi.fail(&cause))
    }

    #[inline]
    pub fn start_recv(&self, from: usize, into: Buffer) -> RequestId {
        let wanted = Selector { source: from as i32 | self.class.0, tag: self.tag };
        self.mpi.driver.recv(self.context, wanted, || Some(self.side.group.peer(from)), || into)
    }
}

impl<'a> Channel for CommChannel<'a> {
    type Request = Awaited<'a>;

    #[inline]
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.side.group.size()
    }

    #[inline(never)]
    fn send(&self, to: usize, data: Buffer) -> Awaited<'a> {
        if self.blocks() {
            self.side.bytes_sent.store(self.side.bytes_sent.load(Relaxed).wrapping_add(data.len()), Relaxed);
        }
        Awaited::new(self.mpi, self.start_send(to, data), self.blocks())
    }

    #[inline(never)]
    fn recv(&self, from: usize, into: Buffer) -> Awaited<'a> {
        Awaited::new(self.mpi, Started::Pending(self.start_recv(from, into)), self.blocks())
    }

    #[inline]
    fn placement(&self) -> &Placement {
        self.placement
    }

    #[inline]
    fn tuning(&self) -> &Tuning {
        &self.mpi.tuning
    }

    #[inline]
    fn area(&self) -> Option<&Area> {
        self.area
    }

    fn wake(&self, rank: usize) {
        let roused = self.mpi.engine().rouse(self.side.group.peer(rank));
        roused.unwrap_or_else(|cause| self.mpi.fail(&cause));
    }
}

impl Mpi {
    /// Whether all members are of this process's job, on which all of them agree.
    pub(crate) fn is_of_one_job(&self, group: &Group) -> bool {
        let size = self.job.size;
        group.range().map_or_else(|| group.peers().all(|peer| peer.0 < size), |peers| peers.end <= size)
    }

    /// Which members share a host, as far as each of them knows without asking.
    pub(super) fn placement_of(&self, group: &Group, rank: usize) -> Placement {
        let hosts = &self.job.hosts;
        if !self.is_of_one_job(group) {
            Placement::new(0..group.size() as u64, rank, false)
        } else if hosts.count() == 1 {
            Placement::one_host(group.size(), rank, self.launched_oversubscribed)
        } else if let Some((ranks, each)) = group.range().zip(hosts.block_size()) {
            Placement::in_blocks(ranks.start as usize..ranks.end as usize, each as usize, rank, false)
        } else {
            Placement::new(group.peers().map(|peer| hosts.host_of(peer.0).into()), rank, false)
        }
    }
}

impl Comm {
    /// Ranks start collectives in one order, so counting them gives all the same tag.
    #[inline(always)]
    pub(crate) fn next_tag(&self, form: Form) -> i32 {
        // No atomic addition is needed: a program must not start two collectives on one communicator at once.
        let count = self.sequence[form as usize].load(Relaxed);
        self.sequence[form as usize].store((count + 1) % TAGS_PER_FORM, Relaxed);
        (form as u32 * TAGS_PER_FORM + count) as i32
    }

    /// A channel to the ranks that this communicator's ranks refer to.
    #[inline(always)]
    pub(crate) fn channel(&self, class: TrafficClass, tag: i32) -> CommChannel<'_> {
        self.channel_with(self.placement(), class, tag)
    }

    /// Where a message of the library goes that is part of no collective.
    pub(crate) fn library_address(&self, to: usize, source: i32, tag: Tag) -> (PeerId, Envelope) {
        self.peers.address(to, Owner::Library, source, tag.0)
    }

    /// Which ranks of the local group share a host.
    #[inline(always)]
    pub(crate) fn placement(&self) -> &Placement {
        self.placement.get_or_init(|| self.mpi().placement_of(self.group(), self.rank))
    }

    #[inline(always)]
    pub(super) fn channel_with<'a>(
        &'a self,
        placement: &'a Placement,
        class: TrafficClass,
        tag: i32,
    ) -> CommChannel<'a> {
        let context = self.context(Owner::Library);
        let blocks = class == TrafficClass::BRIDGE || (class == TrafficClass::PEERS && Form::is_blocking(tag));
        let caller = if blocks { Caller::WaitsSoon } else { Caller::Leaves };
        CommChannel {
            mpi: self.mpi(),
            side: &self.peers,
            rank: self.rank,
            class,
            context,
            tag,
            placement,
            area: None,
            caller,
        }
    }

    /// The channels of a collective that uses messages alone.
    #[inline(always)]
    pub(crate) fn channels(&self, tag: i32) -> Channels<'_> {
        let peers = self.channel(TrafficClass::PEERS, tag);
        match &self.near {
            None => Channels { local: peers, remote: None },
            Some(side) => {
                Channels { local: CommChannel { side, class: TrafficClass::NEAR, ..peers }, remote: Some(peers) }
            }
        }
    }
}
