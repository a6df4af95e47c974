//! Gather.

use railmpi_datatype::Buffer;

use crate::partition::Tree;
use crate::table::{Algorithm, Operation};
use crate::team::{Requests, Team};
use crate::{Blocks, Channel, Error, relay};

/// Collects equally long blocks at the root.
pub async fn gather<C: Channel>(channel: &C, send: Option<&Buffer>, recv: &Blocks, root: usize) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let len = if team.rank == root { recv.len(root) } else { send.map_or(0, Buffer::len) };
    match team.choose(Operation::Gather, len, None) {
        Algorithm::TwoLevel => Box::pin(two_level(team, send, recv, root)).await,
        Algorithm::Binomial => binomial(team, send, recv, len, root).await,
        _ => linear(team, send, |rank| recv.get(rank), root).await,
    }
    team.outcome()
}

/// Collects blocks whose lengths only the root knows.
pub async fn gatherv<C: Channel>(channel: &C, send: Option<&Buffer>, recv: &Blocks, root: usize) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    match team.choose(Operation::Gatherv, 0, None) {
        Algorithm::TwoLevel => Box::pin(two_level(team, send, recv, root)).await,
        _ => linear(team, send, |rank| recv.get(rank), root).await,
    }
    team.outcome()
}

async fn two_level<C: Channel>(team: &mut Team<'_, C>, send: Option<&Buffer>, recv: &Blocks, root: usize) {
    let mine = send.cloned().unwrap_or(Buffer::EMPTY);
    let (packet, has_left) = relay::collect(team, (team.rank != root).then_some(&mine), root).await;
    if team.rank == root {
        send.into_iter().for_each(|send| team.copy(send, &recv.get(root)));
        relay::receive_rest(team, &packet, |rank| recv.get(rank)).await;
    } else if !has_left {
        team.send(root, mine).await;
    }
}

pub(crate) async fn linear<C: Channel>(
    team: &mut Team<'_, C>,
    send: Option<&Buffer>,
    block: impl Fn(usize) -> Buffer,
    root: usize,
) {
    if team.rank != root {
        return team.send(root, send.cloned().unwrap_or(Buffer::EMPTY)).await;
    }
    let mut receives: Requests<C> =
        (1..team.size).map(|k| team.ahead(k)).map(|from| team.start_recv(from, block(from))).collect();
    if let Some(send) = send {
        team.copy(send, &block(root));
    }
    team.wait_each(&mut receives).await;
}

async fn binomial<C: Channel>(team: &mut Team<'_, C>, send: Option<&Buffer>, recv: &Blocks, len: usize, root: usize) {
    let tree = Tree::new(team.rank, team.size, root);
    let packed = team.scratch(tree.subtree().len() * len);
    let mut receives: Requests<C> = (tree.children())
        .map(|(child, nodes)| team.start_recv(child, packed.slice((nodes.start - tree.node) * len, nodes.len() * len)))
        .collect();
    if let Some(send) = send {
        team.copy(send, &if team.rank == root { recv.get(root) } else { packed.slice(0, len) });
    }
    team.wait_each(&mut receives).await;
    match tree.parent() {
        Some(parent) => team.send(parent, packed.all()).await,
        None => (1..team.size).for_each(|node| recv.get(tree.rank_of(node)).copy_from(&packed.slice(node * len, len))),
    }
}
