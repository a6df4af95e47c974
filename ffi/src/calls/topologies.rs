//! Grids and graphs.

use railmpi_mpi::{Cartesian, DistGraph, Graph, Info, Rank, Result, Topology, balanced_dims, ensure};

use super::communicator::{CommRef, NewComm};
use crate::abi::Abi;
use crate::kind::Array;
use crate::kind::pointers::Ints;

pub fn balance(ranks: i32, dims: &mut [i32]) -> Result<()> {
    balanced_dims(ranks, dims)
}

pub fn kind<A: Abi>(comm: CommRef) -> Result<i32> {
    Ok(match comm.topology() {
        None => A::UNDEFINED,
        Some(Topology::Cartesian(_)) => A::CART,
        Some(Topology::Graph(_)) => A::GRAPH,
        Some(Topology::DistGraph(_)) => A::DIST_GRAPH,
    })
}

pub fn create_grid(comm: CommRef, dims: Vec<i32>, periods: Vec<bool>, _reorder: bool) -> Result<Option<NewComm>> {
    comm.maybe_child(comm.create_cartesian(Cartesian::new(dims.into_iter().zip(periods))?))
}

pub fn map_grid(comm: CommRef, dims: Vec<i32>, periods: Vec<bool>) -> Result<Option<usize>> {
    comm.rank_among_first(Cartesian::new(dims.into_iter().zip(periods))?.size())
}

pub fn dimensions(comm: CommRef) -> Result<usize> {
    Ok(comm.cartesian()?.axes().len())
}

pub fn grid(comm: CommRef, room: usize) -> Result<(Vec<usize>, Vec<bool>, Vec<usize>)> {
    let (dims, periods) = comm.cartesian()?.axes().iter().copied().unzip();
    Ok((dims, periods, coordinates(comm, comm.rank() as i32, room)?))
}

pub fn rank_at(comm: CommRef, coordinates: Array<'_, i32>) -> Result<usize> {
    comm.cartesian()?.rank_at(&coordinates(dimensions(comm)?)?)
}

pub fn coordinates(comm: CommRef, rank: i32, room: usize) -> Result<Vec<usize>> {
    let coordinates = comm.cartesian()?.coordinates(rank)?;
    ensure!(
        coordinates.len() <= room,
        Arg,
        "the grid has {} dimensions, but there is room for {room}",
        coordinates.len()
    );
    Ok(coordinates)
}

pub fn shift(comm: CommRef, dimension: i32, distance: i32) -> Result<(Rank, Rank)> {
    comm.cartesian()?.shift(comm.rank(), dimension, distance)
}

pub fn slice(comm: CommRef, kept: Array<'_, bool>) -> Result<NewComm> {
    Ok(comm.child(comm.cartesian_slice(&kept(dimensions(comm)?)?)?))
}

pub fn create_graph(comm: CommRef, index: Vec<i32>, edges: Array<'_, i32>, _reorder: bool) -> Result<Option<NewComm>> {
    let edges = edges(index.last().map_or(0, |&end| end.max(0) as usize))?;
    comm.maybe_child(comm.create_graph(Graph { index, edges }))
}

pub fn map_graph(comm: CommRef, index: Vec<i32>, _edges: Array<'_, i32>) -> Result<Option<usize>> {
    comm.rank_among_first(index.len())
}

pub fn graph_size(comm: CommRef) -> Result<(usize, usize)> {
    comm.graph().map(|graph| (graph.index.len(), graph.edges.len()))
}

pub fn graph(comm: CommRef, _: usize, _: usize) -> Result<(Vec<i32>, Vec<i32>)> {
    comm.graph().map(|graph| (graph.index.clone(), graph.edges.clone()))
}

pub fn degree(comm: CommRef, rank: i32) -> Result<usize> {
    comm.graph()?.neighbors(rank).map(<[i32]>::len)
}

pub fn neighbors(comm: CommRef, rank: i32, _: usize) -> Result<Vec<i32>> {
    comm.graph()?.neighbors(rank).map(<[i32]>::to_vec)
}

pub fn create_dist_graph(
    comm: CommRef,
    sources: Vec<i32>,
    degrees: Vec<usize>,
    destinations: Array<'_, i32>,
    weights: Option<Ints>,
    hints: Info,
    _reorder: bool,
) -> Result<NewComm> {
    let count = degrees.iter().sum();
    let sources = sources.into_iter().zip(degrees).flat_map(|(source, degree)| std::iter::repeat_n(source, degree));
    let rest = destinations(count)?.into_iter().zip(weights.map_or(Ok(vec![0; count]), |weights| weights.read(count))?);
    let edges: Vec<_> =
        sources.zip(rest).map(|(source, (destination, weight))| [source, destination, weight]).collect();
    Ok(comm.child(comm.create_dist_graph(&edges, weights.is_some()).inspect(|graph| graph.set_hints(&hints))?))
}

pub fn create_adjacent(
    comm: CommRef,
    sources: Vec<Rank>,
    incoming: Option<Ints>,
    destinations: Vec<Rank>,
    outgoing: Option<Ints>,
    hints: Info,
    _reorder: bool,
) -> Result<NewComm> {
    let read = |(incoming, outgoing): (Ints, Ints)| {
        Result::<_>::Ok((incoming.read(sources.len())?, outgoing.read(destinations.len())?))
    };
    let weights = incoming.zip(outgoing).map(read).transpose()?;
    let [sources, destinations] = [sources, destinations].map(|ranks| ranks.into_iter().map(|rank| rank.0).collect());
    Ok(comm.child(
        comm.create_adjacent_graph(DistGraph { sources, destinations, weights })
            .inspect(|graph| graph.set_hints(&hints))?,
    ))
}

pub fn degrees(comm: CommRef) -> Result<(usize, usize, bool)> {
    comm.dist_graph().map(|graph| (graph.sources.len(), graph.destinations.len(), graph.weights.is_some()))
}

pub fn edges(
    comm: CommRef,
    most_in: usize,
    incoming: Option<Ints>,
    most_out: usize,
    outgoing: Option<Ints>,
) -> Result<(Vec<Rank>, Vec<Rank>)> {
    let graph = comm.dist_graph()?;
    let weights = graph.weights.iter().flat_map(|(ins, outs)| [(ins, incoming, most_in), (outs, outgoing, most_out)]);
    for (weights, into, most) in weights.filter_map(|(weights, into, most)| Some((weights, into?, most))) {
        weights.iter().take(most).enumerate().try_for_each(|(index, &weight)| into.write(index, weight))?;
    }
    let ranks = |ranks: &[i32]| ranks.iter().copied().map(Rank).collect();
    Ok((ranks(&graph.sources), ranks(&graph.destinations)))
}
