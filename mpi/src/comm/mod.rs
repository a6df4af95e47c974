//! Communicators: one or two groups, and the context id that each member has picked.

mod agreement;
#[allow(unsafe_code, reason = "it places an area in the mapping that it keeps")]
mod area;
mod bridge;
mod channel;
mod create;
#[allow(unsafe_code, reason = "it lends its own values to transfers that it awaits")]
mod exchange;
mod gathering;
mod guard;
mod health;
mod ids;
mod processors;
mod quiesce;
mod registry;
pub(crate) mod residents;
mod sharing;
mod shrink;
mod split;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use railmpi_collectives::Placement;
use railmpi_pml::{Context, ContextId, Envelope, PeerId};
use railmpi_runtime::hardware::Resource;

pub(crate) use bridge::Neighbours;
pub(crate) use channel::{Channels, CommChannel, Form, TrafficClass};
pub(crate) use registry::{Owner, Registry};
pub use sharing::{RESOURCE_KEY, SplitType};

use self::registry::{CommId, Reservation};
use crate::topology::Neighborhood;
use crate::{Group, Info, Likeness, Mpi, Rank, Result, SendBuffer, Tag, Topology, bail, ensure};

/// Up to so many ranks all tell each other what each must know. More take steps that cost no memory for each.
pub(crate) const FEW: usize = 64;

/// The hints that a communicator keeps, and their defaults.
const HINTS: [(&str, &str); 6] = [
    ("mpi_assert_no_any_tag", "false"),
    ("mpi_assert_no_any_source", "false"),
    ("mpi_assert_exact_length", "false"),
    ("mpi_assert_allow_overtaking", "false"),
    ("mpi_assert_strict_persistent_collective_ordering", "false"),
    ("mpi_memory_alloc_kinds", "mpi,system"),
];

/// A group, and the ids that its members have picked. Those are set once, before the communicator is used.
pub(crate) struct Side {
    pub group: Group,
    common_id: AtomicU32,
    /// Only where they differ.
    ids: OnceLock<Box<[CommId]>>,
    /// By this rank in blocking collectives, roughly.
    bytes_sent: AtomicUsize,
}

impl Side {
    const DIFFERENT: u32 = u32::MAX;

    fn new(group: Group) -> Self {
        Self {
            group,
            common_id: AtomicU32::new(Self::DIFFERENT),
            ids: OnceLock::new(),
            bytes_sent: AtomicUsize::new(0),
        }
    }

    fn with_ids(group: Group, ids: &[CommId]) -> Result<Self> {
        let side = Self::new(group);
        side.set_ids(ids).map(|()| side)
    }

    fn with_predefined_id(group: Group, id: CommId) -> Self {
        Self { common_id: id.0.into(), ..Self::new(group) }
    }

    /// All members see the same ids, and so fail together.
    fn set_ids(&self, ids: &[CommId]) -> Result<()> {
        ids.iter().try_for_each(|id| id.check())?;
        if ids.iter().all(|id| *id == ids[0]) {
            self.common_id.store(ids[0].0, Relaxed);
        } else {
            self.ids.get_or_init(|| ids.into());
        }
        Ok(())
    }

    fn has_ids(&self) -> bool {
        self.common_id.load(Relaxed) != Self::DIFFERENT || self.ids.get().is_some()
    }

    #[inline(always)]
    fn id_of(&self, rank: usize) -> CommId {
        match self.common_id.load(Relaxed) {
            Self::DIFFERENT => {
                self.ids.get().expect("the communicator is used before MPI_Comm_idup has completed")[rank]
            }
            id => CommId(id),
        }
    }

    /// Where a message to a member goes.
    #[inline(always)]
    fn address(&self, rank: usize, owner: Owner, source: i32, tag: i32) -> (PeerId, Envelope) {
        (self.group.peer(rank), Envelope { context: self.id_of(rank).context(owner), source, tag })
    }
}

/// What few calls need.
#[derive(Default)]
struct Extras {
    name: String,
    hints: Info,
    /// The hardware by which it has been split off.
    resource: Option<Resource>,
    buffer: Option<Arc<SendBuffer>>,
    /// The first tag that no partitioned send has taken.
    piece_tag: u32,
}

/// A communicator. It lives until its last operation has ended.
pub struct Comm {
    own: Reservation,
    /// The side that ranks refer to: the remote one of an intercommunicator.
    peers: Side,
    /// The local side of an intercommunicator.
    near: Option<Side>,
    rank: usize,
    highest_tag: AtomicI32,
    /// The tags below this may take the fast path of a send. None does once it is revoked.
    fast_tags: AtomicU32,
    health: health::Health,
    agreements: AtomicU32,
    /// How many collectives there have been of each form.
    sequence: [AtomicU32; 3],
    placement: OnceLock<Placement>,
    area: area::LateArea,
    converts: OnceLock<bool>,
    topology: OnceLock<Arc<Topology>>,
    /// What the topology means for this rank, from its first neighbourhood collective on.
    pub(crate) neighborhood: OnceLock<Box<Neighborhood>>,
    extras: Mutex<Extras>,
    neighbours: Option<Arc<Neighbours>>,
}

impl Comm {
    /// This process must be a member of `local`.
    fn assemble(own: Reservation, local: Side, remote: Option<Side>, neighbours: Option<Arc<Neighbours>>) -> Arc<Self> {
        let rank = local.group.rank_of(own.mpi.me()).expect("a process is a member of its communicators");
        let (peers, near) = match remote {
            Some(remote) => (remote, Some(local)),
            None => (local, None),
        };
        let highest_tag = own.mpi.highest_tag();
        let comm = Arc::new(Self {
            highest_tag: highest_tag.into(),
            fast_tags: AtomicU32::new(highest_tag as u32 + 1),
            health: health::Health::default(),
            agreements: AtomicU32::new(0),
            own,
            peers,
            near,
            rank,
            sequence: Default::default(),
            placement: OnceLock::new(),
            area: area::LateArea::default(),
            converts: OnceLock::new(),
            topology: OnceLock::new(),
            neighborhood: OnceLock::new(),
            extras: Mutex::default(),
            neighbours,
        });
        comm.own.register(&comm);
        comm.review();
        comm
    }

    fn predefined(mpi: &Arc<Mpi>, id: CommId, group: Group, name: &str) -> Arc<Self> {
        let comm = Self::assemble(Reservation::predefined(mpi, id), Side::with_predefined_id(group, id), None, None);
        comm.set_name(name);
        comm
    }

    /// `MPI_COMM_WORLD`. Only one may be made for each `mpi`.
    pub fn world(mpi: &Arc<Mpi>) -> Arc<Self> {
        Self::predefined(mpi, registry::WORLD, mpi.world_group(), "MPI_COMM_WORLD")
    }

    /// `MPI_COMM_SELF`. Only one may be made for each `mpi`.
    pub fn myself(mpi: &Arc<Mpi>) -> Arc<Self> {
        Self::predefined(mpi, registry::SELF, mpi.self_group(), "MPI_COMM_SELF")
    }

    /// What it belongs to.
    #[inline(always)]
    pub fn mpi(&self) -> &Arc<Mpi> {
        &self.own.mpi
    }

    /// This process's rank.
    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group().size()
    }

    /// The size of the group that ranks refer to.
    #[inline(always)]
    pub fn peer_count(&self) -> usize {
        self.peers.group.size()
    }

    #[inline]
    fn local(&self) -> &Side {
        self.near.as_ref().unwrap_or(&self.peers)
    }

    /// The local group.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.local().group
    }

    /// Whether it joins two groups.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.near.is_some()
    }

    /// The remote group of an intercommunicator.
    pub fn remote_group(&self) -> Result<&Group> {
        ensure!(self.is_inter(), Comm, "{} is no intercommunicator", self.label());
        Ok(&self.peers.group)
    }

    pub(crate) fn require_intra(&self) -> Result<()> {
        ensure!(!self.is_inter(), Comm, "{} is an intercommunicator, which this call does not take", self.label());
        Ok(())
    }

    /// How alike two communicators are.
    pub fn compare(&self, other: &Self) -> Likeness {
        if std::ptr::eq(self, other) {
            Likeness::Identical
        } else if self.is_inter() != other.is_inter() {
            Likeness::Unequal
        } else {
            Likeness::Congruent
                .max(self.group().compare(other.group()))
                .max(self.peers.group.compare(&other.peers.group))
        }
    }

    /// Whether a request or message with this context is on this communicator.
    pub fn owns_context(&self, context: ContextId) -> bool {
        CommId::of(context).0 == self.own.id
    }

    #[inline(always)]
    pub(crate) fn context(&self, owner: Owner) -> Context {
        self.own.contexts[owner as usize]
    }

    /// Checks a rank, which may be [`Rank::NULL`].
    #[inline(always)]
    pub(crate) fn checked(&self, rank: Rank) -> Result<Option<usize>> {
        match rank.0 as u32 as usize {
            index if index < self.peer_count() => Ok(Some(index)),
            _ => self.no_member(rank),
        }
    }

    #[cold]
    fn no_member(&self, rank: Rank) -> Result<Option<usize>> {
        match rank {
            Rank::NULL => Ok(None),
            Rank::ANY => bail!(Rank, "MPI_ANY_SOURCE is allowed only for the source of a receive or probe"),
            _ => bail!(Rank, "rank {} is not in {}, which has {} ranks", rank.0, self.label(), self.peer_count()),
        }
    }

    #[inline(always)]
    pub(crate) fn check_tag(&self, tag: Tag) -> Result<()> {
        let highest = self.highest_tag.load(Relaxed);
        ensure!(tag.0 <= highest, Tag, "tag {} is above MPI_TAG_UB, which is {highest} under the PML cm", tag.0);
        Ok(())
    }

    /// A duplicate for the library alone. It takes tags above `MPI_TAG_UB`, and no receive on it may take any tag.
    pub(crate) fn private_duplicate(&self) -> Result<Arc<Self>> {
        let comm = self.duplicate()?;
        comm.highest_tag.store(i32::MAX, Relaxed);
        comm.fast_tags.store(1 << 31, Relaxed);
        comm.make_private();
        Ok(comm)
    }

    #[inline(always)]
    pub(crate) fn takes_fast(&self, tag: Tag) -> bool {
        (tag.0 as u32) < self.fast_tags.load(Relaxed)
    }

    /// Where a message of the program goes.
    #[inline(always)]
    pub(crate) fn address(&self, to: usize, tag: i32) -> (PeerId, Envelope) {
        self.peers.address(to, Owner::Program, self.rank as i32, tag)
    }

    /// The process that the source field of an envelope names.
    pub(crate) fn peer_at(&self, source: i32) -> Option<PeerId> {
        (0..self.peer_count() as i32).contains(&source).then(|| self.peers.group.peer(source as usize))
    }

    /// The name that the program has given it.
    pub fn name(&self) -> String {
        self.extras.lock().name.clone()
    }

    /// Gives it a name.
    pub fn set_name(&self, name: &str) {
        self.extras.lock().name = name.into();
    }

    /// What messages call it.
    pub fn label(&self) -> String {
        Some(self.name())
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| format!("a communicator of {}", self.size()))
    }

    /// The hints in effect.
    pub fn hints(&self) -> Info {
        let extras = self.extras.lock();
        let mut hints = Info::overlay(&HINTS, &extras.hints);
        extras.resource.into_iter().for_each(|resource| hints.set(RESOURCE_KEY, resource.name()));
        hints
    }

    /// Changes the hints that `hints` has.
    pub fn set_hints(&self, hints: &Info) {
        self.extras.lock().hints.merge(hints);
    }

    /// The buffer that serves its buffered sends alone.
    pub fn send_buffer(&self) -> Arc<SendBuffer> {
        Arc::clone(self.extras.lock().buffer.get_or_insert_default())
    }

    /// The first of so many tags for the pieces of a partitioned send.
    pub(crate) fn take_piece_tags(&self, count: u32) -> u32 {
        let next = &mut self.extras.lock().piece_tag;
        std::mem::replace(next, next.wrapping_add(count))
    }

    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.get().map(Arc::as_ref)
    }

    pub(crate) fn with_topology(self: Arc<Self>, topology: Topology) -> Arc<Self> {
        self.topology.get_or_init(|| Arc::new(topology));
        self
    }
}
