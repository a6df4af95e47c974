//! The two calls that work whoever has died, and on a revoked communicator too: agreeing on a flag, and shrinking.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::agreement::Votes;
use super::registry::{BOOTSTRAP, CommId, Reservation};
use super::{Comm, Side};
use crate::driver::{Rouser, Signal};
use crate::{Class, Error, Mpi, Request, Result, Status, ensure};

impl Comm {
    /// Starts an agreement, and gives the future of its votes.
    fn vote(self: &Arc<Self>, flag: i32, id: Option<CommId>) -> impl Future<Output = Votes> + use<> {
        let (roll, answer) = (self.roll(&self.mpi().engine()), Arc::<Signal<_>>::default());
        let mut votes =
            Votes { flags: [!0; 2], ids: id.map(|id| (roll.me, id)).into_iter().collect(), ..Votes::default() };
        votes.flags[roll.locate(roll.me).0] = flag;
        votes.acknowledged.extend(self.acknowledged().peers().filter_map(|peer| roll.member_of(peer)));
        let tag = self.agreements.fetch_add(1, Relaxed) as i32 & i32::MAX;
        self.mpi().spawn(Arc::clone(self).reach_agreement(tag, votes, Arc::clone(&answer))).detach();
        async move { answer.until(Option::take).await }
    }

    fn verdict(&self, votes: &Votes) -> (i32, Result<()>) {
        let roll = self.roll(&self.mpi().engine());
        let flag = votes.flags[roll.locate(roll.me).0 ^ usize::from(self.is_inter())];
        let unacknowledged = votes.dead.difference(&votes.acknowledged).next().map(|member| roll.locate(*member).1);
        let error = |rank| {
            let cause = format_args!("rank {rank} of {} has died, and not all have acknowledged that", self.label());
            Err(Error::new(Class::ProcFailed, cause))
        };
        (flag, unacknowledged.map_or(Ok(()), error))
    }

    /// The bitwise AND of the living ranks' flags, or of the remote ones'. All get the same, and the same error if a
    /// rank has died whose death not all have acknowledged.
    pub fn agree(self: &Arc<Self>, flag: i32) -> (i32, Result<()>) {
        self.verdict(&self.mpi().block_on("MPIX_Comm_agree", Rouser::Engine, self.vote(flag, None)))
    }

    /// Starts that. `deliver` gets the flag before the request completes, on any thread.
    pub fn start_agree(self: &Arc<Self>, flag: i32, deliver: impl FnOnce(i32) + Send + 'static) -> Request {
        let (comm, votes) = (Arc::clone(self), self.vote(flag, None));
        self.mpi().request(async move {
            let (flag, outcome) = comm.verdict(&votes.await);
            deliver(flag);
            Status::of(outcome.map(|()| 0))
        })
    }

    fn shrunk(self: &Arc<Self>) -> impl Future<Output = Result<Arc<Self>>> + use<> {
        let (comm, own) = (Arc::clone(self), Reservation::new(self.mpi()));
        let votes = self.vote(0, Some(own.id));
        async move {
            let votes = votes.await;
            let roll = comm.roll(&comm.mpi().engine());
            let is_member = votes.ids.contains_key(&roll.me) && !votes.dead.contains(&roll.me);
            ensure!(is_member, ProcFailed, "the other ranks of {} take this one for dead", comm.label());
            let side = |place| {
                let living =
                    votes.ids.iter().filter(|(it, _)| !votes.dead.contains(it) && roll.locate(**it).0 == place);
                let (peers, ids): (Vec<_>, Vec<_>) = living.map(|(member, id)| (roll.peer(*member), *id)).unzip();
                ensure!(!ids.is_empty(), ProcFailed, "the whole remote group of {} has died", comm.label());
                Side::with_ids(peers.into_iter().collect(), &ids)
            };
            let place = roll.locate(roll.me).0;
            let remote = comm.is_inter().then(|| side(place ^ 1)).transpose()?;
            Ok(Self::assemble(own, side(place)?, remote, comm.neighbours.clone()))
        }
    }

    /// A communicator of the ranks that live, in their old order. All get the same.
    pub fn shrink(self: &Arc<Self>) -> Result<Arc<Self>> {
        self.mpi().block_on("MPIX_Comm_shrink", Rouser::Engine, self.shrunk())
    }

    /// Starts that. `deliver` gets it before the request completes, on any thread.
    pub fn start_shrink(self: &Arc<Self>, deliver: impl FnOnce(Arc<Self>) + Send + 'static) -> Request {
        let shrunk = self.shrunk();
        self.mpi().request(async move { Status::of(shrunk.await.map(deliver).map(|()| 0)) })
    }

    /// A barrier that leaves the dead out, and that therefore no rank fails.
    pub(crate) fn meet_survivors(self: &Arc<Self>, call: &'static str) {
        self.mpi().block_on(call, Rouser::Engine, self.vote(0, None));
    }

    /// The same among all ranks of the job, once no other communicator is needed.
    pub(crate) fn meet_surviving_job(mpi: &Arc<Mpi>, call: &'static str) {
        Self::predefined(mpi, BOOTSTRAP, mpi.world_group(), "the job").meet_survivors(call);
    }
}
