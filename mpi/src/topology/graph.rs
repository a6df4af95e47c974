//! Graphs that every rank knows whole, and graphs of which each knows its own edges.

use std::collections::BTreeMap;
use std::sync::Arc;

use railmpi_collectives::route;

use crate::{Comm, Result, Topology, bail, ensure};

/// A graph that every rank knows.
#[derive(Clone, Debug)]
pub struct Graph {
    /// For each rank, where its neighbours end in `edges`.
    pub index: Vec<i32>,
    /// The neighbours of one rank after those of another.
    pub edges: Vec<i32>,
}

impl Graph {
    /// The neighbours of a rank.
    pub fn neighbors(&self, rank: i32) -> Result<&[i32]> {
        let Some(&end) = self.index.get(rank as usize) else {
            bail!(Rank, "rank {rank} is not in a graph of {}", self.index.len())
        };
        Ok(&self.edges[if rank == 0 { 0 } else { self.index[rank as usize - 1] as usize }..end as usize])
    }
}

/// One rank's edges.
#[derive(Clone, Debug, Default)]
pub struct DistGraph {
    /// Where its incoming edges begin.
    pub sources: Vec<i32>,
    /// Where its outgoing edges end.
    pub destinations: Vec<i32>,
    /// The weights of the incoming and of the outgoing edges, if the graph has any.
    pub weights: Option<(Vec<i32>, Vec<i32>)>,
}

impl Comm {
    /// Connects the first ranks by a graph. The others get no communicator.
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Arc<Self>>> {
        let (nodes, ends) = (graph.index.len(), [&[0], graph.index.as_slice()].concat());
        ensure!(
            ends.is_sorted() && ends[nodes] as usize == graph.edges.len(),
            Arg,
            "the graph's index does not rise to its number of edges"
        );
        ensure!(
            graph.edges.iter().all(|&end| (end as usize) < nodes),
            Arg,
            "an edge leads outside the graph of {nodes} nodes"
        );
        self.first_ranks(nodes, Topology::Graph(graph))
    }

    /// Its graph.
    pub fn graph(&self) -> Result<&Graph> {
        let Some(Topology::Graph(graph)) = self.topology() else {
            bail!(Topology, "{} has no graph topology", self.label())
        };
        Ok(graph)
    }

    /// This rank's edges.
    pub fn dist_graph(&self) -> Result<&DistGraph> {
        let Some(Topology::DistGraph(graph)) = self.topology() else {
            bail!(Topology, "{} has no distributed graph", self.label())
        };
        Ok(graph)
    }

    /// Connects all ranks, each by the edges that it gives for itself.
    pub fn create_adjacent_graph(&self, graph: DistGraph) -> Result<Arc<Self>> {
        graph
            .sources
            .iter()
            .chain(&graph.destinations)
            .try_for_each(|&rank| self.checked(crate::Rank(rank)).map(drop))?;
        let weights = graph.weights.iter().flat_map(|(incoming, outgoing)| incoming.iter().chain(outgoing));
        ensure!(weights.copied().all(|weight| weight >= 0), Arg, "an edge has a negative weight");
        Ok(self.first_ranks(self.size(), Topology::DistGraph(graph))?.expect("every rank is among the first"))
    }

    /// Connects all ranks by the edges that any of them gives, each as source, destination and weight.
    pub fn create_dist_graph(&self, edges: &[[i32; 3]], weighted: bool) -> Result<Arc<Self>> {
        self.require_intra()?;
        let mut lists = BTreeMap::<usize, Vec<[i32; 3]>>::new();
        for &[source, destination, weight] in edges {
            for (end, other, outgoing) in [(source, destination, 1), (destination, source, 0)] {
                ensure!((end as usize) < self.size(), Rank, "an edge ends at rank {end}, outside {}", self.label());
                lists.entry(end as usize).or_default().push([other, weight, outgoing]);
            }
        }
        let lists: Vec<_> = lists.iter().map(|(end, list)| (*end, bytemuck::cast_slice(list))).collect();
        let mine =
            self.collectively("MPI_Dist_graph_create", async |channels| Ok(route(&channels.local, &lists).await?))?;
        let mine = mine.iter().flat_map(|(_, list)| list.chunks_exact(size_of::<[i32; 3]>()));
        let mine: Vec<[i32; 3]> = mine.map(bytemuck::pod_read_unaligned).collect();
        let column =
            |outgoing, field: usize| mine.iter().filter(|edge| edge[2] == outgoing).map(|edge| edge[field]).collect();
        self.create_adjacent_graph(DistGraph {
            sources: column(0, 0),
            destinations: column(1, 0),
            weights: weighted.then(|| (column(0, 1), column(1, 1))),
        })
    }
}
