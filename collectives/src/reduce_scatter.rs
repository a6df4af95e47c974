//! Reduce-scatter. In the algorithms `send` and `out` are contiguous.

use railmpi_datatype::Buffer;
use smallvec::SmallVec;

use crate::area::reducing;
use crate::partition::{Cuts, Seating, clipped, doublings, segments, whole_elements};
use crate::table::{Algorithm, Operation, RING_SEGMENT};
use crate::team::Team;
use crate::{Channel, Error, Operands, Reduction, reduce, scatter};

/// Combines all ranks' operands, and gives rank `i` the next `counts[i]` elements. The operands' count is the total.
pub async fn reduce_scatter<C: Channel>(
    channel: &C,
    operands: &Operands,
    counts: &[usize],
    reduction: &Reduction,
) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let starts = starts(counts, reduction);
    let cuts = Cuts::At(&starts);
    let (input, output) = (operands.input(reduction), operands.output(counts[team.rank], reduction));
    let scattered = input.contiguous().is_none();
    let packed = team.scratch(if scattered { input.len() } else { 0 });
    packed.all().copy_from(&input);
    let send = if scattered { packed.all() } else { input };
    // In place, the result overlaps operands that are still needed.
    let indirect = scattered || operands.is_in_place();
    let result = team.scratch(if indirect { output.len() } else { 0 });
    let out = if indirect { result.all() } else { output.clone() };
    self::packed(team, &send, cuts, &out, reduction).await;
    output.copy_from(&result.all());
    team.outcome()
}

/// Reduces over a whole channel.
pub(crate) async fn packed<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    cuts: Cuts<'_>,
    out: &Buffer,
    op: &Reduction,
) {
    match team.choose(Operation::ReduceScatter, send.len(), Some(op)) {
        Algorithm::TwoLevel => Box::pin(two_level(team, send, cuts, out, op)).await,
        algorithm => run(team, algorithm, send, cuts, out, op).await,
    }
}

async fn run<C: Channel>(
    team: &mut Team<'_, C>,
    algorithm: Algorithm,
    send: &Buffer,
    cuts: Cuts<'_>,
    out: &Buffer,
    op: &Reduction,
) {
    match algorithm {
        _ if team.size == 1 => out.copy_from(send),
        Algorithm::Shared => reducing::scatter(team, send, cuts, out, op).await,
        Algorithm::Split => split(team, send, cuts, out, op).await,
        Algorithm::RecursiveHalving => recursive_halving(team, send, cuts, out, op).await,
        Algorithm::Ring => ring(team, send, cuts, out, op).await,
        _ => pairwise(team, send, cuts, out, op).await,
    }
}

/// Leaders reduce their hosts' operands, share out the result by hosts, and deal it to their ranks.
async fn two_level<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, cuts: Cuts<'_>, out: &Buffer, op: &Reduction) {
    let placement = team.channel.placement();
    let here = placement.places(placement.host_of(team.rank));
    let (first, leads) = (cuts.start(here.start), team.rank == here.start);
    let partial = team.scratch(if leads { send.len() } else { 0 });
    let share = team.scratch(if leads { cuts.start(here.end) - first } else { 0 });
    team.enter_host(0);
    reduce::one_level(team, send, &partial.all(), op, 0).await;
    if team.enter_leaders(0).is_some() {
        let starts = (0..team.size).map(|host| cuts.start(placement.places(host).start));
        let starts: Vec<usize> = starts.chain([send.len()]).collect();
        let algorithm = team.choose(Operation::ReduceScatter, send.len(), Some(op));
        run(team, algorithm, &partial.all(), Cuts::At(&starts), &share.all(), op).await;
    }
    team.enter_host(0);
    let part = |local| share.slice(cuts.start(here.start + local) - first, cuts.len(here.start + local));
    scatter::linear(team, part, Some(out), 0).await;
}

/// Where each rank's part begins in the packed operand, and where the last ends.
pub(crate) fn starts(counts: &[usize], reduction: &Reduction) -> SmallVec<[usize; 32]> {
    let mut starts = smallvec::smallvec![0; counts.len() + 1];
    for (rank, &count) in counts.iter().enumerate() {
        starts[rank + 1] = starts[rank] + reduction.bytes(count);
    }
    starts
}

/// Each rank gets its part of every operand straight from its owner, and combines them in the area's order.
async fn split<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, cuts: Cuts<'_>, out: &Buffer, op: &Reduction) {
    let (me, size) = (team.rank, team.size);
    for (offset, len) in segments(cuts.longest(size), whole_elements(RING_SEGMENT, op.unit())) {
        let piece = |owner| clipped(&cuts.part(send, owner), offset, len);
        let mine = piece(me);
        let room = team.scratch(size * mine.len());
        let slot = |rank| room.slice(rank * mine.len(), mine.len());
        let unless_empty = |piece: Buffer| (!piece.is_empty()).then_some(piece);
        team.exchange_with_all(|to| unless_empty(piece(to)), |from| unless_empty(slot(from))).await;
        team.fold(op, |rank| if rank == me { mine.clone() } else { slot(rank) }, &clipped(out, offset, len));
    }
}

/// Each part goes once round the ring and ends at its owner. `out` may be that part of `send`.
pub(crate) async fn ring<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    cuts: Cuts<'_>,
    out: &Buffer,
    op: &Reduction,
) {
    let longest = cuts.longest(team.size);
    let room = team.scratch((team.size - 1).min(2) * longest);
    let mut partial = cuts.part(send, team.behind(1));
    for step in 2..=team.size {
        let mine = cuts.part(send, team.behind(step));
        let incoming = room.slice(step % 2 * longest, mine.len());
        team.exchange(team.ahead(1), partial, team.behind(1), incoming.clone()).await;
        op.combine(&mine, &incoming, if step == team.size { out } else { &incoming });
        partial = incoming;
    }
}

/// In each step a seat hands over the half that holds its peer's part, and reduces the other.
async fn recursive_halving<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    cuts: Cuts<'_>,
    out: &Buffer,
    op: &Reduction,
) {
    let seating = Seating::new(team.size);
    let Some(seat) = seating.seat_of(team.rank) else {
        team.send(team.rank + 1, send.clone()).await;
        return team.recv(team.rank + 1, out.clone()).await;
    };
    let room = team.scratch(2 * send.len());
    let (sums, incoming) = (room.slice(0, send.len()), room.slice(send.len(), send.len()));
    let mut partial = send;
    if seating.shares(team.rank) {
        team.recv(team.rank - 1, sums.clone()).await;
        op.combine(send, &sums, &sums);
        partial = &sums;
    }
    for width in doublings(seating.seats).rev() {
        let half = |whole: &Buffer, seat: usize| {
            let first = seat & !(width - 1);
            cuts.parts(whole, seating.first_rank(first)..seating.first_rank(first + width))
        };
        let peer = seating.active_rank(seat ^ width);
        team.exchange(peer, half(partial, seat ^ width), peer, half(&incoming, seat)).await;
        if width == 1 && !seating.shares(team.rank) {
            return op.combine(&half(&incoming, seat), &half(partial, seat), out);
        }
        op.combine(&half(&incoming, seat), &half(partial, seat), &half(&sums, seat));
        partial = &sums;
    }
    out.copy_from(&cuts.part(&sums, team.rank));
    if seating.shares(team.rank) {
        team.send(team.rank - 1, cuts.part(&sums, team.rank - 1)).await;
    }
}

/// Keeps the order: operands come straight from their ranks, in falling order, first those below and then those above.
async fn pairwise<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, cuts: Cuts<'_>, out: &Buffer, op: &Reduction) {
    let (me, last) = (team.rank, team.size - 1);
    let room = team.scratch(2 * out.len());
    let (incoming, above) = (room.slice(0, out.len()), room.slice(out.len(), out.len()));
    out.copy_from(&cuts.part(send, me));
    for distance in 1..team.size {
        let (to, from) = (team.ahead(distance), team.behind(distance));
        team.exchange(to, cuts.part(send, to), from, if from == last { &above } else { &incoming }.clone()).await;
        if from != last {
            let partial = if from < me { out } else { &above };
            op.combine(&incoming, partial, partial);
        }
    }
    if me != last {
        op.combine(out, &above, out);
    }
}
