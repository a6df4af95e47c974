//! Making an intercommunicator of two groups whose leaders can trade bytes, by whatever means.
//!
//! The groups first learn each other's members. If those are of several jobs, all open the rails that they now need,
//! and the groups trade modexes, since no launcher knows them all.

use std::sync::Arc;

use railmpi_btl_api::{Process, Scope, host};
use railmpi_collectives::Channel;
use railmpi_pml::Modex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::gathering::Gathering;
use super::registry::{CommId, Reservation};
use super::{Comm, CommChannel, Form, Side, TrafficClass};
use crate::driver::Rouser;
use crate::{Class, Error, Group, Mpi, Rank, Result, bail, ensure};

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, serde::Serialize, serde::Deserialize)]
#[repr(C)]
struct Member {
    job: u64,
    host: u64,
    rank: u32,
    id: CommId,
}

impl Member {
    fn process(&self) -> Process {
        Process { job: self.job, rank: self.rank }
    }
}

/// Processes of other jobs on this host. They count towards the decision to yield while a communicator has them.
pub(crate) struct Neighbours(Arc<Mpi>, i32);

impl Drop for Neighbours {
    fn drop(&mut self) {
        self.0.count_neighbours(-self.1);
    }
}

/// How the leader trades bytes with the other leader. Other ranks never call it.
pub(crate) type Trade<'a> = dyn FnMut(Vec<u8>) -> Result<Vec<u8>> + 'a;

/// Whose channel a group uses.
#[derive(Clone, Copy)]
enum Basis<'a> {
    Comm(&'a Comm),
    Gathering(&'a Gathering),
}

struct Bridge<'a, 'b> {
    call: &'static str,
    basis: Basis<'a>,
    /// Whether the other leader expects another trade.
    is_trading: bool,
    channel: CommChannel<'a>,
    leader: usize,
    trade: &'a mut Trade<'b>,
}

impl Bridge<'_, '_> {
    fn run<T>(&self, steps: impl Future<Output = Result<T>>) -> Result<T> {
        match self.basis {
            Basis::Comm(comm) => comm.run_steps(self.call, Rouser::Engine, steps),
            Basis::Gathering(gathering) => gathering.run_steps(self.call, steps),
        }
    }

    /// Gives all ranks what the other group has for `ours`, or the leader's error. A trade of nothing tells of a death.
    fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T> {
        let theirs = (self.channel.rank() == self.leader).then(|| {
            let is_trading = std::mem::take(&mut self.is_trading);
            let bytes = (self.trade)(postcard::to_allocvec(ours).expect("a vector takes any length"))?;
            ensure!(!bytes.is_empty(), ProcFailed, "a rank of the other group has died");
            self.is_trading = is_trading;
            postcard::from_bytes(&bytes).map_err(|_| Error::new(Class::Other, "the other leader is in some other call"))
        });
        self.run(self.channel.announce::<Result<T>>(theirs.as_ref(), self.leader))?
    }

    fn build(&mut self, mpi: &Arc<Mpi>) -> Result<Arc<Comm>> {
        let built = self.exchange(mpi);
        let is_bereaved =
            built.as_ref().is_err_and(|error| matches!(error.class(), Class::ProcFailed | Class::Revoked));
        if is_bereaved && self.is_trading && self.channel.rank() == self.leader {
            _ = (self.trade)(Vec::new());
        }
        built
    }

    fn last_swap(&mut self) -> Result<()> {
        self.is_trading = false;
        self.swap(&true).map(drop)
    }

    fn exchange(&mut self, mpi: &Arc<Mpi>) -> Result<Arc<Comm>> {
        let (own, me) = (Reservation::new(mpi), mpi.job.me);
        let myself = Member { job: me.job, host: host::identity(), rank: me.rank, id: own.id };
        let near = self.run(self.channel.gather_all(myself))?;
        let far = self.swap(&near)?;
        ensure!(!far.is_empty(), Comm, "the other group is empty");
        let local: Group = self.channel.side.group.clone();
        let remote: Group = far.iter().map(|member| mpi.engine().peer(member.process())).collect();
        ensure!(local.intersection(&remote).size() == 0, Comm, "the two groups of an intercommunicator overlap");
        let mut neighbours = None;
        if near.iter().chain(&far).any(|member| member.job != me.job) {
            let one_host = near.iter().chain(&far).all(|member| member.host == myself.host);
            self.run(
                self.channel
                    .agree(mpi.open_rails(if one_host { Scope::Host } else { Scope::Network }).map_err(Error::from)),
            )?;
            let modex = mpi.engine().modex().to_bytes();
            let modexes = self.run(self.channel.share(&modex))?;
            for (member, modex) in far.iter().zip(self.swap(&modexes)?) {
                let modex = Modex::parse(&modex).map_err(|cause| {
                    Error::new(
                        Class::Other,
                        format_args!("cannot join {} of the other group: {cause}", member.process()),
                    )
                })?;
                let format = modex.long_double();
                let peer = mpi.engine().introduce(member.process(), modex);
                mpi.note_long_double(peer, format);
            }
            // Nobody may send before the other side can answer.
            self.run(async { Ok(railmpi_collectives::barrier(&self.channel).await?) })?;
            self.last_swap()?;
            let count = far.iter().filter(|member| member.job != me.job && member.host == myself.host).count() as i32;
            mpi.count_neighbours(count);
            neighbours = Some(Arc::new(Neighbours(Arc::clone(mpi), count)));
        } else if mpi.tolerates_faults() {
            // So that a leader whose group fails always has a trade left to say so.
            self.last_swap()?;
        } else {
            self.is_trading = false;
        }
        let side = |group, members: &[Member]| {
            Side::with_ids(group, &members.iter().map(|member| member.id).collect::<Vec<_>>())
        };
        Ok(Comm::assemble(own, side(local, &near)?, Some(side(remote, &far)?), neighbours))
    }
}

impl Comm {
    pub(crate) fn checked_root(&self, root: Rank) -> Result<usize> {
        ensure!(
            (root.0 as usize) < self.size(),
            Root,
            "root {} is not in {}, which has {} ranks",
            root.0,
            self.label(),
            self.size()
        );
        Ok(root.0 as usize)
    }

    /// Joins this group to the one with whose leader `leader` can trade.
    pub(crate) fn bridge(&self, call: &'static str, leader: usize, trade: &mut Trade<'_>) -> Result<Arc<Self>> {
        self.require_intra()?;
        let channel = self.channels(self.next_tag(Form::Blocking)).local;
        Bridge { call, basis: Basis::Comm(self), is_trading: true, channel, leader, trade }.build(self.mpi())
    }

    /// Joins this group to another. Only the leader looks at `through`, a communicator with the other leader's rank.
    pub fn create_inter(&self, leader: Rank, through: Result<(&Self, Rank)>, tag: i32) -> Result<Arc<Self>> {
        const CALL: &str = "MPI_Intercomm_create";
        let Some(leader) = self.checked(leader)? else { bail!(Rank, "the local leader is MPI_PROC_NULL") };
        self.bridge(CALL, leader, &mut |bytes| {
            let (peers, other) = through.clone()?;
            ensure!(tag >= 0, Tag, "tag {tag} is negative");
            let Some(other) = peers.checked(other)? else { bail!(Rank, "the remote leader is MPI_PROC_NULL") };
            ensure!(peers.peers.group.peer(other) != self.mpi().me(), Rank, "the two leaders are the same process");
            peers.refuse_if_revoked()?;
            self.mpi().block_on(CALL, Rouser::Engine, peers.channel(TrafficClass::BRIDGE, tag).trade(other, bytes))
        })
    }

    /// Joins two groups that have no communicator. Each comes with the rank of its leader.
    pub fn inter_from_groups(
        mpi: &Arc<Mpi>,
        local: (&Group, Rank),
        remote: (&Group, Rank),
        label: &str,
    ) -> Result<Arc<Self>> {
        const CALL: &str = "MPI_Intercomm_create_from_groups";
        let leader_of = |(group, leader): (&Group, Rank)| group.include(&[leader.0]).map(|leader| leader.peer(0));
        leader_of(local)?;
        ensure!(mpi.rank_in(local.0).is_some(), Group, "this process is not in the local group");
        mpi.await_members(CALL, &local.0.union(remote.0))?;
        let gathering = Gathering::new(mpi, local.0.clone(), label);
        let trade = &mut |bytes| {
            let mut leaders = [mpi.me(), leader_of(remote)?];
            ensure!(leaders[0] != leaders[1], Rank, "the two leaders are the same process");
            leaders.sort_by_key(|&leader| mpi.engine().process(leader));
            let pair = Gathering::new(mpi, leaders.into_iter().collect(), (label, CALL));
            pair.run_steps(CALL, pair.channel().trade(1 - pair.channel().rank(), bytes))
        };
        let (basis, channel, leader) = (Basis::Gathering(&gathering), gathering.channel(), local.1.0 as usize);
        Bridge { call: CALL, basis, is_trading: true, channel, leader, trade }.build(mpi)
    }
}
