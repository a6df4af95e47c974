//! Process topologies. Ranks are never reordered.

mod cartesian;
mod graph;

use std::sync::Arc;

pub use cartesian::{Cartesian, balanced_dims};
pub use graph::{DistGraph, Graph};

use crate::{Comm, Result, bail, ensure};

/// How the ranks of a communicator are connected.
#[derive(Clone, Debug)]
pub enum Topology {
    /// In a grid.
    Cartesian(Cartesian),
    /// By a graph that all of them know.
    Graph(Graph),
    /// By a graph of which each knows its own edges.
    DistGraph(DistGraph),
}

pub(crate) struct Neighborhood {
    pub sources: Vec<Option<usize>>,
    pub destinations: Vec<Option<usize>>,
    pub cartesian: bool,
}

impl Comm {
    /// This process's rank in a topology of `size` ranks on this communicator.
    pub fn rank_among_first(&self, size: usize) -> Result<Option<usize>> {
        self.require_intra()?;
        ensure!(
            size <= self.size(),
            Arg,
            "the topology has {size} ranks, but {} has only {}",
            self.label(),
            self.size()
        );
        Ok(Some(self.rank()).filter(|&rank| rank < size))
    }

    fn first_ranks(&self, size: usize, topology: Topology) -> Result<Option<Arc<Self>>> {
        self.rank_among_first(size)?;
        let comm = self.subgroup("the making of a topology", self.group().slice(0..size))?;
        Ok(comm.map(|comm| comm.with_topology(topology)))
    }

    #[inline]
    pub(crate) fn neighborhood(&self) -> Result<&Neighborhood> {
        if let Some(known) = self.neighborhood.get() {
            return Ok(known);
        }
        self.find_neighborhood().map(|found| &**self.neighborhood.get_or_init(|| Box::new(found)))
    }

    #[cold]
    fn find_neighborhood(&self) -> Result<Neighborhood> {
        let listed = |ranks: &[i32]| ranks.iter().map(|&rank| usize::try_from(rank).ok()).collect::<Vec<_>>();
        let (sources, destinations) = match self.topology() {
            None => bail!(Topology, "{} has no topology", self.label()),
            Some(Topology::Cartesian(grid)) => (grid.neighbors(self.rank()), grid.neighbors(self.rank())),
            Some(Topology::Graph(graph)) => {
                graph.neighbors(self.rank() as i32).map(|ranks| (listed(ranks), listed(ranks)))?
            }
            Some(Topology::DistGraph(graph)) => (listed(&graph.sources), listed(&graph.destinations)),
        };
        Ok(Neighborhood { sources, destinations, cartesian: matches!(self.topology(), Some(Topology::Cartesian(_))) })
    }

    /// How many blocks a neighbourhood collective receives, and how many it sends.
    pub fn neighbor_counts(&self) -> Result<(usize, usize)> {
        self.neighborhood().map(|around| (around.sources.len(), around.destinations.len()))
    }
}
