//! The constructors whose members are all in one communicator or group.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::Arc;

use super::gathering::Gathering;
use super::ids::Ids;
use super::registry::{CommId, Reservation};
use super::{Channels, Comm, Form, Side};
use crate::{Group, Mpi, Request, Result, Status, ensure};

impl Side {
    /// Takes its members' ids from those of the ranks of `whole`.
    fn learn(&self, ids: &Ids, whole: &Group) -> Result<()> {
        match ids {
            Ids::Common(id) => self.set_ids(&[*id]),
            Ids::Each(ids) if self.group == *whole => self.set_ids(ids),
            Ids::Each(ids) => {
                self.set_ids(&self.group.ranks_within(whole)?.into_iter().map(|rank| ids[rank]).collect::<Vec<_>>())
            }
        }
    }
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Comm {
    /// A communicator of the same processes, which cannot be used until it has learnt their ids.
    fn twin(&self, own: Reservation) -> Arc<Self> {
        let remote = self.near.as_ref().map(|_| Side::new(self.peers.group.clone()));
        let twin = Self::assemble(own, Side::new(self.group().clone()), remote, self.neighbours.clone());
        self.topology.get().map(|topology| twin.topology.set(Arc::clone(topology)));
        twin.placement.get_or_init(|| self.placement().clone());
        twin
    }

    async fn learn_ids(&self, channels: &Channels<'_>) -> Result<()> {
        if !self.is_inter() {
            return self.peers.learn(&channels.local.learn_ids(Some(self.own.id)).await?, self.group());
        }
        let (near, far) = channels.gather_all(self.own.id).await?;
        self.local().set_ids(&near)?;
        far.into_iter().try_for_each(|far| self.peers.set_ids(&far))
    }

    /// A communicator of the same processes and topology.
    pub fn duplicate(&self) -> Result<Arc<Self>> {
        let twin = self.collectively("MPI_Comm_dup", async |channels| {
            if self.is_inter() {
                let twin = self.twin(Reservation::new(self.mpi()));
                return twin.learn_ids(channels).await.map(|()| twin);
            }
            let (own, ids) = channels.local.pick_ids(self.mpi(), true).await?;
            let twin = self.twin(own.expect("it has joined"));
            twin.peers.learn(&ids, self.group()).map(|()| twin)
        });
        // An alarm that has come before the ids has yet to be passed on.
        twin.inspect(|twin| twin.review())
    }

    /// The same, to be used once the request is complete.
    pub fn start_duplicate(self: &Arc<Self>) -> (Arc<Self>, Request) {
        let twin = self.twin(Reservation::new(self.mpi()));
        let (parent, tag) = (Arc::clone(self), self.next_tag(Form::Nonblocking));
        let early = Arc::clone(&twin);
        let steps = async move {
            let channels = parent.channels(tag);
            let learnt = parent.guarded(pin!(twin.learn_ids(&channels))).await;
            Status::of(learnt.map(|()| twin.review()).map(|()| 0))
        };
        (early, self.mpi().request(steps))
    }

    /// The communicator of a group within the local one. Different ranks may give groups that do not overlap.
    pub fn create(&self, group: &Group) -> Result<Option<Arc<Self>>> {
        group.ranks_within(self.group())?;
        if self.is_inter() {
            let rank = self.mpi().rank_in(group);
            return self.split(rank.map(|_| 0), rank.unwrap_or(0) as i32);
        }
        self.subgroup("MPI_Comm_create", group.clone())
    }

    /// The same for an intracommunicator, and a group that is known to be within it.
    pub(crate) fn subgroup(&self, call: &'static str, group: Group) -> Result<Option<Arc<Self>>> {
        let (joins, side) = (self.mpi().rank_in(&group).is_some(), Side::new(group));
        let (own, ids) = self.collectively(call, async |channels| channels.local.pick_ids(self.mpi(), joins).await)?;
        let Some(own) = own else { return Ok(None) };
        side.learn(&ids, self.group())?;
        Ok(Some(Self::assemble(own, side, None, self.neighbours.clone())))
    }

    /// The communicator of a group, for which its members alone call.
    pub fn create_for_group(&self, group: &Group, tag: i32) -> Result<Option<Arc<Self>>> {
        self.require_intra()?;
        self.refuse_if_revoked()?;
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
        let (gathering, side) = (Gathering::new(mpi, group.clone(), key), Side::new(group.clone()));
        let (own, ids) = gathering.run_steps(call, gathering.channel().pick_ids(mpi, true))?;
        side.learn(&ids, group)?;
        Ok(own.map(|own| Self::assemble(own, side, None, None)))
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
        Ok(Self::assemble(own, Side::with_ids(group, &ids)?, None, self.neighbours.clone()))
    }
}
