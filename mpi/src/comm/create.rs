//! The constructors whose members are all in one communicator or group.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use railmpi_collectives::Placement;
use railmpi_pml::Caller;

use super::registry::{BOOTSTRAP, CommId, Reservation};
use super::{Channels, Comm, CommChannel, Form, Owner, Side, TrafficClass};
use crate::driver::Rouser;
use crate::{Group, Mpi, Request, Result, Status, ensure};

/// What each rank tells the others in a split.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Wish {
    pub color: u64,
    pub key: i32,
    /// [`BOOTSTRAP`] for a rank that joins nothing.
    pub id: CommId,
}

impl Wish {
    pub fn new(color: u64, key: i32, own: Option<&Reservation>) -> Self {
        Self { color, key, id: own.map_or(BOOTSTRAP, |own| own.id) }
    }
}

impl Side {
    /// The members with this color, by key and then by rank.
    fn part(&self, wishes: &[Wish], color: u64) -> Option<Self> {
        let mut ranks: Vec<usize> =
            (0..wishes.len()).filter(|&rank| wishes[rank].id != BOOTSTRAP && wishes[rank].color == color).collect();
        ranks.sort_by_key(|&rank| wishes[rank].key);
        let ids: Vec<CommId> = ranks.iter().map(|&rank| wishes[rank].id).collect();
        (!ids.is_empty()).then(|| Self::with_ids(ranks.iter().map(|&rank| self.group.peer(rank)).collect(), &ids))
    }
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Comm {
    /// A communicator of the same processes, which cannot be used until it has learnt their ids.
    fn twin(&self) -> Arc<Self> {
        let remote = self.near.as_ref().map(|_| Side::new(self.peers.group.clone()));
        let twin = Self::assemble(
            Reservation::new(self.mpi()),
            Side::new(self.group().clone()),
            remote,
            self.neighbours.clone(),
        );
        self.topology.get().map(|topology| twin.topology.set(Arc::clone(topology)));
        twin
    }

    async fn learn_ids(&self, channels: &Channels<'_>) -> Result<()> {
        let (near, far) = channels.gather_all(self.own.id).await?;
        self.local().set_ids(&near);
        far.into_iter().for_each(|far| self.peers.set_ids(&far));
        Ok(())
    }

    /// A communicator of the same processes and topology.
    pub fn duplicate(&self) -> Result<Arc<Self>> {
        let twin = self.twin();
        self.collectively("MPI_Comm_dup", async |channels| twin.learn_ids(channels).await)?;
        Ok(twin)
    }

    /// The same, to be used once the request is complete.
    pub fn start_duplicate(self: &Arc<Self>) -> (Arc<Self>, Request) {
        let (parent, twin, tag) = (Arc::clone(self), self.twin(), self.next_tag(Form::Nonblocking));
        (
            Arc::clone(&twin),
            self.mpi().request(async move { Status::of(twin.learn_ids(&parent.channels(tag)).await.map(|()| 0)) }),
        )
    }

    /// One communicator for each color, with ranks in the order of their keys. A rank with no color gets none.
    pub fn split(&self, color: Option<u64>, key: i32) -> Result<Option<Arc<Self>>> {
        let own = color.map(|_| Reservation::new(self.mpi()));
        let wish = Wish::new(color.unwrap_or(0), key, own.as_ref());
        let (near, far) = self.collectively("MPI_Comm_split", async |channels| channels.gather_all(wish).await)?;
        Ok(own.and_then(|own| self.part(own, &near, far.as_deref())))
    }

    /// This rank's part of a split, from the wishes of the local group and of the remote one.
    pub(super) fn part(&self, own: Reservation, near: &[Wish], far: Option<&[Wish]>) -> Option<Arc<Self>> {
        let color = Some(near[self.rank]).filter(|wish| wish.id != BOOTSTRAP)?.color;
        let remote = far.map_or(Some(None), |far| self.peers.part(far, color).map(Some))?;
        Some(Self::assemble(own, self.local().part(near, color)?, remote, self.neighbours.clone()))
    }

    /// The communicator of a group within the local one. Different ranks may give groups that do not overlap.
    pub fn create(&self, group: &Group) -> Result<Option<Arc<Self>>> {
        let ranks = group.ranks_within(self.group())?;
        let rank = self.mpi().rank_in(group);
        self.split(rank.map(|_| if self.is_inter() { 0 } else { ranks[0] as u64 }), rank.unwrap_or(0) as i32)
    }

    /// The same, called by the group's members alone.
    pub fn create_for_group(&self, group: &Group, tag: i32) -> Result<Option<Arc<Self>>> {
        self.require_intra()?;
        ensure!(tag >= 0, Tag, "tag {tag} is negative");
        group.ranks_within(self.group())?;
        // The ids of one member tell this parent from all others of which it is a member.
        let first = (group.size() != 0).then(|| self.group().rank_of(group.peer(0))).flatten();
        let parent = first.map(|rank| self.peers.id_of(rank));
        Self::bootstrap(self.mpi(), group, hash_of((parent, tag)), "MPI_Comm_create_group")
    }

    /// The communicator of a group, with no parent. `label` tells it from others that are being made.
    pub fn from_group(mpi: &Arc<Mpi>, group: &Group, label: &str) -> Result<Option<Arc<Self>>> {
        Self::bootstrap(mpi, group, hash_of(label), "MPI_Comm_create_from_group")
    }

    fn bootstrap(mpi: &Arc<Mpi>, group: &Group, key: u64, call: &'static str) -> Result<Option<Arc<Self>>> {
        if mpi.rank_in(group).is_none() {
            return Ok(None);
        }
        mpi.await_members(call, group)?;
        let comm = Self::assemble(Reservation::new(mpi), Side::new(group.clone()), None, None);
        let gathering = Gathering::new(mpi, group.clone(), key);
        mpi.block_on(call, Rouser::Engine, comm.learn_ids(&Channels { local: gathering.channel(), remote: None }))?;
        Ok(Some(comm))
    }

    /// The intracommunicator of both groups. The one that says `high` while the other does not comes second.
    pub fn merge(&self, high: bool) -> Result<Arc<Self>> {
        let (remote, own) = (self.remote_group()?, Reservation::new(self.mpi()));
        let (near, far) = self
            .collectively("MPI_Intercomm_merge", async |channels| channels.gather_all([own.id.0, high.into()]).await)?;
        let mut sides = [(self.group(), near), (remote, far.unwrap_or_default())];
        sides.sort_by_key(|(group, words)| (words[0][1], self.mpi().engine().process(group.peer(0))));
        let ids: Vec<CommId> = sides.iter().flat_map(|(_, words)| words).map(|[id, _]| CommId(*id)).collect();
        let group = sides.iter().flat_map(|(group, _)| group.peers()).collect();
        Ok(Self::assemble(own, Side::with_ids(group, &ids), None, self.neighbours.clone()))
    }
}

/// Processes that have no communicator yet. They talk on a reserved context, under a tag made of a key and themselves.
pub(super) struct Gathering {
    own: Reservation,
    side: Side,
    rank: usize,
    placement: Placement,
    tag: i32,
}

impl Gathering {
    /// This process must be in `group`.
    pub fn new(mpi: &Arc<Mpi>, group: Group, key: impl Hash) -> Self {
        let members: Vec<_> = group.peers().map(|peer| mpi.engine().process(peer)).collect();
        let rank = mpi.rank_in(&group).expect("the caller is a member");
        Self {
            own: Reservation::predefined(mpi, BOOTSTRAP),
            placement: mpi.placement_of(&group, rank, false),
            side: Side::with_ids(group, &[BOOTSTRAP]),
            tag: hash_of((key, members)) as i32 & i32::MAX,
            rank,
        }
    }

    pub fn channel(&self) -> CommChannel<'_> {
        let Self { own, side, placement, .. } = self;
        let context = own.contexts[Owner::Library as usize];
        CommChannel {
            mpi: &own.mpi,
            side,
            rank: self.rank,
            class: TrafficClass::BRIDGE,
            context,
            tag: self.tag,
            placement,
            area: None,
            caller: Caller::WaitsSoon,
        }
    }
}
