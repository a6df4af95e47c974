//! All-to-all.

use std::ops::Range;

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
        Algorithm::TwoLevel => two_level(team, send.unwrap_or(recv), recv).await,
        Algorithm::Bruck => bruck(team, send.unwrap_or(recv), recv).await,
        algorithm => direct(team, algorithm, send, recv, Some).await,
    }
    team.outcome()
}

/// Each block that passes `travels` is one message.
pub(crate) async fn direct<C: Channel>(
    team: &mut Team<'_, C>,
    algorithm: Algorithm,
    send: Option<&Blocks>,
    recv: &Blocks,
    travels: fn(Buffer) -> Option<Buffer>,
) {
    let Some(send) = send else { return swap(team, recv, travels).await };
    if algorithm == Algorithm::Linear {
        let mut started = team.start_with_all(|to| travels(send.get(to)), |from| travels(recv.get(from)));
        team.copy(&send.get(team.rank), &recv.get(team.rank));
        return team.wait_each(&mut started).await;
    }
    team.copy(&send.get(team.rank), &recv.get(team.rank));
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

/// All blocks from one host to another travel as one message. The ranks of a host share that work: each is the *agent*
/// for every `n`th host, in both directions.
async fn two_level<C: Channel>(team: &mut Team<'_, C>, send: &Blocks, recv: &Blocks) {
    let (placement, len) = (team.channel.placement(), send.len(0));
    let (n, me, here) = (placement.local_ranks().len(), placement.local_rank(), placement.host_of(team.rank));
    let hosts_of = |agent: usize| (agent..placement.hosts()).step_by(n);
    let ranks_of =
        |agent: usize| hosts_of(agent).flat_map(|host| placement.places(host)).map(|place| placement.sorted(place));
    let agents = 0..n.min(placement.hosts());
    // The number of ranks that this one is the agent for.
    let clients = ranks_of(me).count();
    let room = team.scratch((team.size + 2 * n * clients) * len);
    let own = room.slice(0, team.size * len);
    let [first, second] = [0, 1].map(|index| room.slice((team.size + index * n * clients) * len, n * clients * len));
    // Consecutive parts of a buffer: for each, the rank that it goes to or comes from, and its number of blocks.
    let cut = |buffer: &Buffer, parts: &mut dyn Iterator<Item = (usize, usize)>| -> Vec<(usize, Buffer)> {
        let part = |start: &mut usize, (rank, blocks): (usize, usize)| {
            Some((rank, buffer.slice(std::mem::replace(start, *start + blocks * len), blocks * len)))
        };
        parts.scan(0, part).collect()
    };
    let by_agent = cut(&own, &mut agents.clone().map(|agent| (placement.local(agent), ranks_of(agent).count())));
    let by_neighbour =
        |buffer| cut(buffer, &mut placement.local_ranks().filter(|_| clients > 0).map(|rank| (rank, clients)));
    let by_host = |buffer| {
        let counterpart =
            |places: Range<usize>| (placement.sorted(places.start + here % places.len()), n * places.len());
        cut(buffer, &mut hosts_of(me).map(|host| counterpart(placement.places(host))))
    };
    // Turns `rows` rows of `width` blocks each into as many columns.
    let transpose = |from: &Buffer, into: &Buffer, rows: usize, width: usize| {
        for (row, column) in (0..rows).flat_map(|row| (0..width).map(move |column| (row, column))) {
            into.slice((column * rows + row) * len, len).copy_from(&from.slice((row * width + column) * len, len));
        }
    };

    for (index, rank) in agents.clone().flat_map(ranks_of).enumerate() {
        own.slice(index * len, len).copy_from(&send.get(rank));
    }
    trade(team, &by_agent, &by_neighbour(&first)).await;
    transpose(&first, &second, n, clients);
    let arrivals = by_host(&first);
    trade(team, &by_host(&second), &arrivals).await;
    // Each arrival has a row for each of our ranks.
    let mut column = 0;
    for (host, (_, arrival)) in hosts_of(me).zip(&arrivals) {
        let width = placement.places(host).len() * len;
        (0..n).for_each(|row| {
            second.slice(row * clients * len + column, width).copy_from(&arrival.slice(row * width, width))
        });
        column += width;
    }
    trade(team, &by_neighbour(&second), &by_agent).await;
    for (index, rank) in agents.flat_map(ranks_of).enumerate() {
        team.copy(&own.slice(index * len, len), &recv.get(rank));
    }
}

/// Sends and receives these parts, each with its rank, all at once.
async fn trade<C: Channel>(team: &mut Team<'_, C>, sends: &[(usize, Buffer)], receives: &[(usize, Buffer)]) {
    let is_own = |(rank, _): &&(usize, Buffer)| *rank == team.rank;
    if let Some(((_, from), (_, into))) = sends.iter().find(is_own).zip(receives.iter().find(is_own)) {
        into.copy_from(from);
    }
    let sending = sends.iter().filter(|part| !is_own(part)).map(|(to, data)| team.start_send(*to, data.clone()));
    let receiving =
        receives.iter().filter(|part| !is_own(part)).map(|(from, into)| team.start_recv(*from, into.clone()));
    let started: Vec<_> = sending.chain(receiving).collect();
    team.wait(started).await;
}
