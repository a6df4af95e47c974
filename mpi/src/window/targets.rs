//! What a rank knows of a window's targets.
//!
//! In a small window all are *listed* when it is made. In a large one only those of this host are, and any other is
//! asked when it is first needed, unless all are alike and have no keys.

use std::ops::Range;
use std::sync::Arc;

use elsa::sync::FrozenMap;
use railmpi_datatype::{LongDouble, Op};
use serde::{Deserialize, Serialize};

use super::control::Control;
use super::epoch::{State, TargetEpoch};
use super::memory::Span;
use super::{CALL, Core, Flavor};
use crate::comm::FEW;
use crate::{Comm, Result};

/// What an origin must know of a target that it does not map.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Description {
    pub size: usize,
    pub unit: usize,
    /// Its address and key on each of its rails, if any has true RDMA.
    pub keys: Vec<Option<(u64, u64)>>,
    /// Which of those rails takes atomics, if its hint allows them.
    pub atomics_port: Option<usize>,
}

pub(super) struct Target {
    /// Its memory and control words, if they can be reached from here.
    pub mapped: Option<(Span, &'static Control)>,
    pub facts: Description,
    pub epoch: State<TargetEpoch>,
}

impl Target {
    pub fn new(mapped: Option<(Span, &'static Control)>, facts: Description) -> Self {
        Self { mapped, facts, epoch: State::new(TargetEpoch::Closed) }
    }
}

#[derive(Default)]
pub(super) struct Targets {
    first: usize,
    listed: Box<[Target]>,
    others: FrozenMap<usize, Box<Target>>,
    /// What holds for each of the others, if that is the same.
    alike: Option<Description>,
    /// The lowest rank that has any memory.
    pub first_with_memory: usize,
}

impl Targets {
    /// The communicator of the ranks that this one lists, unless those are all, and the first of them.
    pub fn scope(comm: &Comm, flavor: Flavor, wants_atomics: bool) -> Result<Option<(Arc<Comm>, usize)>> {
        let (placement, is_large) = (comm.placement(), comm.size() > FEW && comm.mpi().is_of_one_job(comm.group()));
        let has_parts = is_large && flavor != Flavor::Shared && placement.hosts() > 1 && placement.is_consecutive();
        // An adapter's atomics are tried on every target, and a host's ranks would not hear of a death elsewhere.
        if !has_parts
            || comm.mpi().tolerates_faults()
            || comm.collectively(CALL, async |channels| channels.local.is_anywhere(wants_atomics).await)?
        {
            return Ok(None);
        }
        let first = comm.rank() - placement.local_rank();
        let host = comm.subgroup(CALL, comm.group().slice(first..first + placement.local_ranks().len()))?;
        Ok(host.map(|host| (host, first)))
    }

    pub fn new(comm: &Comm, first: usize, listed: Box<[Target]>) -> Result<Self> {
        let first_with_memory = listed.iter().position(|target| target.facts.size != 0).map(|place| first + place);
        let mut targets = Self { first, listed, first_with_memory: first_with_memory.unwrap_or(0), ..Self::default() };
        if targets.listed.len() < comm.size() {
            let own = &targets.listed[comm.rank() - first].facts;
            let lowest = first_with_memory.unwrap_or(usize::MAX);
            let mut least =
                [own.size, !own.size, own.unit, !own.unit, own.keys.is_empty().into(), lowest].map(|it| it as u64);
            comm.collectively(CALL, async |channels| channels.local.combine(&mut least, Op::Min).await)?;
            targets.alike = (least[0] == !least[1] && least[2] == !least[3] && least[4] != 0).then(|| own.clone());
            targets.first_with_memory = Some(least[5] as usize).filter(|&rank| rank < comm.size()).unwrap_or(0);
        }
        Ok(targets)
    }

    #[inline(always)]
    pub fn listed(&self, rank: usize) -> Option<&Target> {
        self.listed.get(rank.wrapping_sub(self.first))
    }

    pub fn listed_ranks(&self) -> Range<usize> {
        self.first..self.first + self.listed.len()
    }

    /// A target that is listed, or has been needed before.
    #[inline(always)]
    pub fn known(&self, rank: usize) -> Option<&Target> {
        self.listed(rank).or_else(|| self.other(rank))
    }

    #[inline(never)]
    fn other(&self, rank: usize) -> Option<&Target> {
        self.others.get(&rank)
    }
}

impl std::ops::Index<usize> for Targets {
    type Output = Target;

    #[inline(always)]
    fn index(&self, rank: usize) -> &Target {
        self.known(rank).expect("an epoch has been opened to the target")
    }
}

impl Core {
    /// Any target. It may wait for that one's answer.
    #[inline(always)]
    pub fn target(&self, rank: usize) -> Result<&Target> {
        self.targets.known(rank).map_or_else(|| self.meet(rank), Ok)
    }

    pub fn long_double_of(&self, rank: usize) -> LongDouble {
        self.comm.mpi().long_double_of(self.comm.group().peer(rank))
    }

    #[cold]
    fn meet(&self, rank: usize) -> Result<&Target> {
        let facts = self.targets.alike.clone().map_or_else(|| self.ask_for_description(rank), Ok)?;
        Ok(self.targets.others.insert(rank, Box::new(Target::new(None, facts))))
    }
}
