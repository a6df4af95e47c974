//! All-to-all.

use railmpi_datatype::Buffer;

use crate::area::movement;
use crate::partition::{clipped, doublings};
use crate::table::{Algorithm, Operation};
use crate::team::Team;
use crate::{Blocks, Channel, Error};

/// Sends block `j` of rank `i` to block `i` of rank `j`. All blocks are equally long.
pub async fn alltoall<C: Channel>(channel: &C, send: Option<&Blocks>, recv: &Blocks) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    match team.choose(Operation::Alltoall, send.unwrap_or(recv).len(0), None) {
        Algorithm::Shared if team.size > 1 => movement::alltoall(team, send, recv).await,
        Algorithm::Bruck => bruck(team, send.unwrap_or(recv), recv).await,
        algorithm => direct(team, algorithm, send, recv, Some).await,
    }
    team.outcome()
}

/// The same, for blocks of any lengths and types. Empty ones cost no message.
pub async fn alltoallv<C: Channel>(channel: &C, send: Option<&Blocks>, recv: &Blocks) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let algorithm = team.choose(Operation::Alltoallv, 0, None);
    direct(team, algorithm, send, recv, |block| (!block.is_empty()).then_some(block)).await;
    team.outcome()
}

/// Each block that passes `travels` is one message.
async fn direct<C: Channel>(
    team: &mut Team<'_, C>,
    algorithm: Algorithm,
    send: Option<&Blocks>,
    recv: &Blocks,
    travels: fn(Buffer) -> Option<Buffer>,
) {
    let Some(send) = send else { return swap(team, recv, travels).await };
    let linear = algorithm == Algorithm::Linear;
    let started = linear.then(|| team.start_with_all(|to| travels(send.get(to)), |from| travels(recv.get(from))));
    team.copy(&send.get(team.rank), &recv.get(team.rank));
    if let Some(transfers) = started {
        return team.wait(transfers).await;
    }
    for distance in 1..team.size {
        let (to, from) = (team.ahead(distance), team.behind(distance));
        let receiving = travels(recv.get(from)).map(|block| team.start_recv(from, block));
        let sending = travels(send.get(to)).map(|block| team.start_send(to, block));
        team.wait(receiving.into_iter().chain(sending)).await;
    }
}

/// In place, with room for one block: in each step the ranks whose sum is that step trade theirs.
async fn swap<C: Channel>(team: &mut Team<'_, C>, blocks: &Blocks, travels: fn(Buffer) -> Option<Buffer>) {
    let spare = team.scratch((0..team.size).map(|rank| blocks.len(rank)).max().unwrap_or(0));
    for step in 0..team.size {
        let peer = team.wrap(step + team.size - team.rank);
        if let Some(block) = travels(blocks.get(peer)).filter(|_| peer != team.rank) {
            spare.all().copy_from(&block);
            team.exchange(peer, spare.slice(0, block.len()), peer, block).await;
        }
    }
}

/// A block that must go `k` ranks ahead makes one hop for each bit of `k`.
async fn bruck<C: Channel>(team: &mut Team<'_, C>, send: &Blocks, recv: &Blocks) {
    let (size, len) = (team.size, send.len(0));
    let half = size / 2 * len;
    let room = team.scratch(size * len + 2 * half);
    let held = |k: usize| room.slice(k * len, len);
    let (outgoing, incoming) = (room.slice(size * len, half), room.slice(size * len + half, half));
    (0..size).for_each(|k| held(k).copy_from(&send.get(team.ahead(k))));
    for bit in doublings(size) {
        let hopping = || (0..size).filter(move |k| k & bit != 0).enumerate();
        hopping().for_each(|(index, k)| outgoing.slice(index * len, len).copy_from(&held(k)));
        let bytes = hopping().count() * len;
        team.exchange(team.ahead(bit), outgoing.slice(0, bytes), team.behind(bit), incoming.slice(0, bytes)).await;
        hopping().for_each(|(index, k)| held(k).copy_from(&incoming.slice(index * len, len)));
    }
    (0..size).for_each(|k| team.copy(&held(k), &clipped(&recv.get(team.behind(k)), 0, len)));
}
