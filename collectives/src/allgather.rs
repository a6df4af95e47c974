//! Allgather. Every rank knows every block's length, so each algorithm also serves blocks that differ.
//!
//! All work in place: a rank's own block is copied to its position first.

use railmpi_datatype::Buffer;

use crate::area::movement;
use crate::partition::doublings;
use crate::table::{Algorithm, Operation};
use crate::team::Team;
use crate::{Blocks, Channel, Error, bcast, gather};

/// Gives every rank every rank's block.
pub async fn allgather<C: Channel>(channel: &C, send: Option<&Buffer>, recv: &Blocks) -> Result<(), Error> {
    start(channel, send, recv, recv.len(0)).await
}

/// The same, for blocks of different lengths.
pub async fn allgatherv<C: Channel>(channel: &C, send: Option<&Buffer>, recv: &Blocks) -> Result<(), Error> {
    start(channel, send, recv, recv.total(0..channel.size()) / channel.size()).await
}

async fn start<C: Channel>(channel: &C, send: Option<&Buffer>, blocks: &Blocks, mean: usize) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    if let Some(send) = send {
        team.copy(send, &blocks.get(team.rank));
    }
    match team.choose(Operation::Allgather, mean, None) {
        Algorithm::TwoLevel => two_level(team, blocks).await,
        algorithm => run(team, algorithm, blocks).await,
    }
    team.outcome()
}

/// Leaders collect their hosts' blocks, exchange them, and broadcast the lot.
async fn two_level<C: Channel>(team: &mut Team<'_, C>, blocks: &Blocks) {
    let (placement, size, mine) = (team.channel.placement(), team.size, blocks.get(team.rank));
    let mut starts = vec![0; size + 1];
    for place in 0..size {
        starts[place + 1] = starts[place] + blocks.len(placement.sorted(place));
    }
    let packed = team.scratch(starts[size]);
    let span = |first: usize, end: usize| packed.slice(starts[first], starts[end] - starts[first]);
    let first = placement.places(placement.host_of(team.rank)).start;
    team.enter_host(0);
    gather::linear(team, Some(&mine), |local| span(first + local, first + local + 1), 0).await;
    if team.enter_leaders(0).is_some() {
        let hosts = (0..team.size).map(|host| span(placement.places(host).start, placement.places(host).end));
        let hosts = Blocks::each(hosts.collect());
        run(team, team.choose(Operation::Allgather, starts[size] / team.size, None), &hosts).await;
    }
    team.enter_host(0);
    bcast::one_level(team, &packed.all(), 0).await;
    blocks.unpack((0..size).map(|place| placement.sorted(place)), &packed.all());
}

async fn run<C: Channel>(team: &mut Team<'_, C>, algorithm: Algorithm, blocks: &Blocks) {
    let me = team.rank;
    match algorithm {
        _ if team.size == 1 => {}
        Algorithm::Shared => movement::allgather(team, blocks).await,
        Algorithm::Linear => team.exchange_with_all(|_| Some(blocks.get(me)), |from| Some(blocks.get(from))).await,
        Algorithm::Bruck => bruck(team, blocks).await,
        Algorithm::RecursiveDoubling => recursive_doubling(team, blocks).await,
        Algorithm::NeighborExchange => neighbor_exchange(team, blocks).await,
        _ => ring(team, |rank| blocks.get(rank), None).await,
    }
}

/// Passes blocks round the ring. The rank `complete` has them all already, and is sent none.
pub(crate) async fn ring<C: Channel>(team: &mut Team<'_, C>, block: impl Fn(usize) -> Buffer, complete: Option<usize>) {
    let (left, right) = (team.behind(1), team.ahead(1));
    for step in 1..team.size {
        let receive = (complete != Some(team.rank)).then(|| team.start_recv(left, block(team.behind(step))));
        let send = (complete != Some(right)).then(|| team.start_send(right, block(team.behind(step - 1))));
        team.wait(receive.into_iter().chain(send)).await;
    }
}

/// Each rank packs blocks from its own onwards, and doubles what it holds in every step.
async fn bruck<C: Channel>(team: &mut Team<'_, C>, blocks: &Blocks) {
    let (me, size) = (team.rank, team.size);
    let ranks = |from: usize, count: usize| (from..from + count).map(move |k| (me + k) % size);
    let packed = team.scratch(blocks.total(0..size));
    packed.all().copy_from(&blocks.get(me));
    for distance in doublings(size) {
        let count = distance.min(size - distance);
        let data = packed.slice(0, blocks.total(ranks(0, count)));
        let into = packed.slice(blocks.total(ranks(0, distance)), blocks.total(ranks(distance, count)));
        team.exchange(team.behind(distance), data, team.ahead(distance), into).await;
    }
    blocks.unpack(ranks(0, size), &packed.all());
}

/// For a power of two.
async fn recursive_doubling<C: Channel>(team: &mut Team<'_, C>, blocks: &Blocks) {
    let packed = team.scratch(blocks.total(0..team.size));
    let (mut start, mut len) = (blocks.total(0..team.rank), blocks.len(team.rank));
    packed.slice(start, len).copy_from(&blocks.get(team.rank));
    for width in doublings(team.size) {
        let peer = team.rank ^ width;
        let first = peer & !(width - 1);
        let more = blocks.total(first..first + width);
        let at = if peer < team.rank { start - more } else { start + len };
        team.exchange(peer, packed.slice(start, len), peer, packed.slice(at, more)).await;
        (start, len) = (start.min(at), len + more);
    }
    blocks.unpack(0..team.size, &packed.all());
}

/// For an even size: ranks trade pairs of blocks with their two neighbours in turn, in half the steps of a ring.
async fn neighbor_exchange<C: Channel>(team: &mut Team<'_, C>, blocks: &Blocks) {
    let (me, pairs) = (team.rank, team.size / 2);
    team.exchange(me ^ 1, blocks.get(me), me ^ 1, blocks.get(me ^ 1)).await;
    let mut newest = me / 2;
    for step in 1..pairs {
        let (peer, pair) = if (me + step) % 2 == 1 {
            (team.behind(1), (me / 2 + pairs - step.div_ceil(2)) % pairs)
        } else {
            (team.ahead(1), (me / 2 + step.div_ceil(2)) % pairs)
        };
        let receives = [0, 1].map(|half| team.start_recv(peer, blocks.get(2 * pair + half)));
        let sends = [0, 1].map(|half| team.start_send(peer, blocks.get(2 * newest + half)));
        team.wait(receives.into_iter().chain(sends)).await;
        newest = pair;
    }
}
