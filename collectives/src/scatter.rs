//! Scatter.

use railmpi_datatype::Buffer;

use crate::partition::Tree;
use crate::table::{Algorithm, Operation};
use crate::team::{Requests, Team};
use crate::{Blocks, Channel, Error, relay};

/// Deals out the root's equally long blocks.
pub async fn scatter<C: Channel>(channel: &C, send: &Blocks, recv: Option<&Buffer>, root: usize) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let len = if team.rank == root { send.len(root) } else { recv.map_or(0, Buffer::len) };
    match team.choose(Operation::Scatter, len, None) {
        Algorithm::TwoLevel => Box::pin(two_level(team, |rank| send.get(rank), recv, root)).await,
        Algorithm::Binomial => binomial(team, send, recv, len, root).await,
        _ => linear(team, |rank| send.get(rank), recv, root).await,
    }
    team.outcome()
}

/// Deals out blocks whose lengths only the root knows.
pub async fn scatterv<C: Channel>(channel: &C, send: &Blocks, recv: Option<&Buffer>, root: usize) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    varying(team, |rank| send.get(rank), recv, root).await;
    team.outcome()
}

pub(crate) async fn varying<C: Channel>(
    team: &mut Team<'_, C>,
    block: impl Fn(usize) -> Buffer,
    recv: Option<&Buffer>,
    root: usize,
) {
    match team.choose(Operation::Scatterv, 0, None) {
        Algorithm::TwoLevel => Box::pin(two_level(team, block, recv, root)).await,
        _ => linear(team, block, recv, root).await,
    }
}

async fn two_level<C: Channel>(
    team: &mut Team<'_, C>,
    block: impl Fn(usize) -> Buffer,
    recv: Option<&Buffer>,
    root: usize,
) {
    let mine = recv.cloned().unwrap_or(Buffer::EMPTY);
    let (packet, long) = if team.rank == root { relay::wrap(team, &block) } else { Default::default() };
    let has_come = relay::deal(team, packet, &mine, root).await;
    if team.rank == root {
        let sends: Vec<_> = long.into_iter().map(|to| team.start_send(to, block(to))).collect();
        recv.into_iter().for_each(|recv| team.copy(&block(root), recv));
        team.wait(sends).await;
    } else if !has_come {
        team.recv(root, mine).await;
    }
}

pub(crate) async fn linear<C: Channel>(
    team: &mut Team<'_, C>,
    block: impl Fn(usize) -> Buffer,
    recv: Option<&Buffer>,
    root: usize,
) {
    if team.rank != root {
        return team.recv(root, recv.cloned().unwrap_or(Buffer::EMPTY)).await;
    }
    let mut sends: Requests<C> =
        (1..team.size).map(|k| team.ahead(k)).map(|to| team.start_send(to, block(to))).collect();
    if let Some(recv) = recv {
        team.copy(&block(root), recv);
    }
    team.wait_each(&mut sends).await;
}

async fn binomial<C: Channel>(team: &mut Team<'_, C>, send: &Blocks, recv: Option<&Buffer>, len: usize, root: usize) {
    let tree = Tree::new(team.rank, team.size, root);
    let packed = team.scratch(tree.subtree().len() * len);
    match tree.parent() {
        Some(parent) => team.recv(parent, packed.all()).await,
        None => {
            (0..team.size).for_each(|node| team.copy(&send.get(tree.rank_of(node)), &packed.slice(node * len, len)))
        }
    }
    let mut sends: Requests<C> = (tree.children().rev())
        .map(|(child, nodes)| team.start_send(child, packed.slice((nodes.start - tree.node) * len, nodes.len() * len)))
        .collect();
    if let Some(recv) = recv {
        team.copy(&packed.slice(0, len), &recv.slice(0, len.min(recv.len())));
    }
    team.wait_each(&mut sends).await;
}
