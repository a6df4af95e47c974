//! Broadcast. Segments are cut by packed bytes, since the ranks' datatypes may differ.

use railmpi_datatype::Buffer;

use crate::area::movement;
use crate::partition::{Cuts, Tree, segments};
use crate::table::{Algorithm, Operation, PIPELINE_SEGMENT};
use crate::team::{Requests, Team};
use crate::{Channel, Error, allgather};

/// Copies the root's `data` to every rank's.
pub async fn bcast<C: Channel>(channel: &C, data: &Buffer, root: usize) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    match team.choose(Operation::Bcast, data.len(), None) {
        Algorithm::TwoLevel => two_level(team, data, root).await,
        algorithm => run(team, algorithm, data, root).await,
    }
    team.outcome()
}

/// Copies `data` from the lowest rank of each host to the others there.
pub async fn bcast_within_host<C: Channel>(channel: &C, data: &Buffer) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    team.enter_host(0);
    one_level(team, data, 0).await;
    team.outcome()
}

async fn two_level<C: Channel>(team: &mut Team<'_, C>, data: &Buffer, root: usize) {
    if let Some(root) = team.enter_leaders(root) {
        one_level(team, data, root).await;
    }
    let leader = team.enter_host(root);
    one_level(team, data, leader).await;
}

/// Broadcasts within a host or among leaders.
pub(crate) fn one_level<C: Channel>(team: &mut Team<'_, C>, data: &Buffer, root: usize) -> impl Future<Output = ()> {
    run(team, team.choose(Operation::Bcast, data.len(), None), data, root)
}

async fn run<C: Channel>(team: &mut Team<'_, C>, algorithm: Algorithm, data: &Buffer, root: usize) {
    match algorithm {
        _ if team.size == 1 => {}
        Algorithm::Shared => movement::bcast(team, data, root).await,
        Algorithm::Pipeline => pipeline(team, data, root).await,
        Algorithm::ScatterAllgather => scatter_allgather(team, data, root).await,
        _ => binomial(team, data, root).await,
    }
}

async fn binomial<C: Channel>(team: &mut Team<'_, C>, data: &Buffer, root: usize) {
    let tree = Tree::new(team.rank, team.size, root);
    if let Some(parent) = tree.parent() {
        team.recv(parent, data.clone()).await;
    }
    let mut sends: Requests<C> = tree.children().rev().map(|(child, _)| team.start_send(child, data.clone())).collect();
    team.wait_each(&mut sends).await;
}

/// A chain, in which each rank forwards one segment while it receives the next.
async fn pipeline<C: Channel>(team: &mut Team<'_, C>, data: &Buffer, root: usize) {
    let mut sending = None;
    for (offset, len) in segments(data.len(), PIPELINE_SEGMENT) {
        if team.rank != root {
            team.recv(team.behind(1), data.slice(offset, len)).await;
        }
        let next = (team.ahead(1) != root).then(|| team.start_send(team.ahead(1), data.slice(offset, len)));
        team.wait(std::mem::replace(&mut sending, next)).await;
    }
    team.wait(sending).await;
}

/// Scatters parts down a tree, and passes them round a ring. The root's buffer is only read.
async fn scatter_allgather<C: Channel>(team: &mut Team<'_, C>, data: &Buffer, root: usize) {
    let (tree, cuts, size) = (Tree::new(team.rank, team.size, root), Cuts::even(data.len(), 1, team.size), team.size);
    if let Some(parent) = tree.parent() {
        team.recv(parent, cuts.parts(data, tree.subtree())).await;
    }
    for (child, subtree) in tree.children().rev() {
        team.send(child, cuts.parts(data, subtree)).await;
    }
    allgather::ring(team, |rank| cuts.part(data, (rank + size - root) % size), Some(root)).await;
}
