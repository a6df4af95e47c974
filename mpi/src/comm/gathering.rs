//! Processes that have no communicator yet. They talk on a reserved context, under a tag made of a key and themselves.

use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;

use railmpi_collectives::Placement;
use railmpi_pml::{Caller, Outcome, Prospect, Selector};

use super::create::hash_of;
use super::registry::{BOOTSTRAP, Reservation};
use super::{CommChannel, Owner, Side, TrafficClass};
use crate::driver::{Rouser, output_now};
use crate::{Class, Error, Group, Mpi, Result};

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
        let members = match group.range().filter(|_| mpi.is_of_one_job(&group)) {
            Some(ranks) => hash_of((mpi.job.me.job, ranks)),
            None => group.peers().fold(0, |hash, peer| hash_of((hash, mpi.engine().process(peer)))),
        };
        let rank = mpi.rank_in(&group).expect("the caller is a member");
        Self {
            own: Reservation::predefined(mpi, BOOTSTRAP),
            placement: mpi.placement_of(&group, rank),
            side: Side::with_predefined_id(group, BOOTSTRAP),
            tag: hash_of((key, members)) as i32 & i32::MAX,
            rank,
        }
    }

    /// Runs steps on its channel. No alarm reaches ranks without a communicator, so any death among them ends those.
    pub fn run_steps<T>(&self, call: &'static str, steps: impl Future<Output = Result<T>>) -> Result<T> {
        let mut steps = pin!(steps);
        self.own.mpi.wait_for(call, Rouser::Engine, || output_now(steps.as_mut()).or_else(|| self.obstacle().map(Err)))
    }

    fn obstacle(&self) -> Option<Error> {
        let (mpi, context) = (&self.own.mpi, self.own.contexts[Owner::Library as usize]);
        let mut tags = mpi.tolerates_faults().then(|| mpi.tolerance.void_tags.lock())?;
        let mut engine = mpi.engine();
        let dead = engine.dead().iter().find_map(|peer| self.side.group.rank_of(*peer))?;
        if tags.insert(self.tag) {
            let tags = tags.clone();
            let is_void = move |label: Selector| tags.contains(&label.tag);
            let forecast = move |label| if is_void(label) { Prospect::Void(Outcome::Dead) } else { Prospect::Fine };
            engine.set_forecast(context, Box::new(forecast));
        }
        let is_quiet = !engine.has_transfers(context.id(), |label| label.tag == self.tag);
        is_quiet.then(|| Error::new(Class::ProcFailed, format_args!("rank {dead} of the group has died")))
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
