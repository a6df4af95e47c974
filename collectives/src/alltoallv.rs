//! All-to-all of blocks that differ.

use railmpi_datatype::{Basic, Buffer, Datatype, Op};

use crate::alltoall::direct;
use crate::area::uneven;
use crate::parcel::Packet;
use crate::table::{Algorithm, BUNDLED_BLOCK_BYTES, DIRECT_RANKS, Operation};
use crate::team::Team;
use crate::{Blocks, Channel, Error, Reduction, allreduce};

/// How many blocks are under way at once in each direction, of those that go straight to their ranks.
const OPEN_BLOCKS: usize = 256;

/// Sends block `j` of rank `i` to block `i` of rank `j`. They may have any lengths and types, and empty ones cost no
/// message.
pub async fn alltoallv<C: Channel>(channel: &C, send: Option<&Blocks>, recv: &Blocks) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    match (team.choose(Operation::Alltoallv, 0, None), send) {
        (Algorithm::Shared, Some(send)) if team.size > 1 => uneven::alltoallv(team, send, recv).await,
        (Algorithm::TwoLevel, Some(send)) => Box::pin(two_level(team, send, recv)).await,
        (algorithm, _) => direct(team, algorithm, send, recv, |block| (!block.is_empty()).then_some(block)).await,
    }
    team.outcome()
}

/// If any rank has many short blocks for other hosts, all such blocks are bundled. The others go straight.
async fn two_level<C: Channel>(team: &mut Team<'_, C>, send: &Blocks, recv: &Blocks) {
    let (placement, me, size) = (team.channel.placement(), team.rank, team.size);
    let is_short =
        |to: &usize| (1..=BUNDLED_BLOCK_BYTES).contains(&send.len(*to)) && placement.local_index(*to).is_none();
    let is_dense = is_anywhere(team.channel, (0..size).filter(is_short).count() > DIRECT_RANKS.min(size / 4)).await;
    team.note(is_dense.map(drop));
    let (is_dense, mut is_due) = (is_dense == Ok(true), (0..size).map(|from| recv.len(from) != 0).collect::<Vec<_>>());
    if is_dense {
        let mut packet = Packet::default();
        (0..size).filter(is_short).for_each(|to| packet.push_block(me, to, &send.get(to)));
        for parcel in by_agents(team, packet).await.parcels(size) {
            team.deliver(parcel.bytes, &recv.get(parcel.from));
            is_due[parcel.from] = false;
        }
    }
    team.copy(&send.get(me), &recv.get(me));
    // A rank's sends of one turn meet their receives in the same turn.
    for first in (1..size).step_by(OPEN_BLOCKS) {
        let distances = first..size.min(first + OPEN_BLOCKS);
        let targets = distances.clone().map(|k| team.ahead(k)).filter(|to| send.len(*to) != 0);
        let sending = targets.filter(|to| !(is_dense && is_short(to))).map(|to| team.start_send(to, send.get(to)));
        let sources = distances.map(|k| team.behind(k)).filter(|from| is_due[*from]);
        let started: Vec<_> = sending.chain(sources.map(|from| team.start_recv(from, recv.get(from)))).collect();
        team.wait(started).await;
    }
}

async fn is_anywhere<C: Channel>(channel: &C, flag: bool) -> Result<bool, Error> {
    let team = &mut Team::new(channel);
    let (word, any) = (team.scratch(1), Reduction::builtin(Op::Bor, Datatype::basic(Basic::Byte)));
    let word: Buffer = word.all();
    word.unpack(0, &[flag.into()]);
    allreduce::packed(team, &word, &word, &any.expect("bytes have a bitwise or")).await;
    team.outcome().map(|()| word.as_bytes() != Some(&[0]))
}

/// Takes parcels to other hosts. Each rank is its host's *agent* for every `n`th of those, in both directions.
async fn by_agents<C: Channel>(team: &mut Team<'_, C>, packet: Packet) -> Packet {
    let (placement, size) = (team.channel.placement(), team.size);
    let (locals, here) = (placement.local_ranks().collect::<Vec<_>>(), placement.host_of(team.rank));
    let (n, index) = (locals.len(), placement.local_rank());
    let agents = &locals[..n.min(placement.hosts())];
    let clients = if index < agents.len() { &locals[..] } else { &[] };
    let counterpart = |host| placement.sorted(placement.places(host).start + here % placement.places(host).len());
    let counterparts: Vec<usize> = (index..placement.hosts()).step_by(n).map(counterpart).collect();
    let addressed = |ranks: &[usize], packets: Vec<Packet>| ranks.iter().copied().zip(packets).collect::<Vec<_>>();

    let sends = addressed(agents, packet.sort(size, agents.len(), |parcel| placement.host_of(parcel.to) % n));
    let packet = team.swap_packets(sends, clients).await;
    let by_host = packet.sort(size, counterparts.len(), |parcel| placement.host_of(parcel.to) / n);
    let packet = team.swap_packets(addressed(&counterparts, by_host), &counterparts).await;
    let by_rank = packet.sort(size, clients.len(), |parcel| placement.local_index(parcel.to).unwrap_or(usize::MAX));
    team.swap_packets(addressed(clients, by_rank), agents).await
}
