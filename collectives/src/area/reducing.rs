//! Reductions straight out of shared memory.
//!
//! `root` is `None` when every rank receives the result.

use railmpi_datatype::Buffer;

use super::note::Note;
use super::rounds::Rounds;
use crate::order::Prefixes;
use crate::partition::{Cuts, clipped, segments, whole_elements};
use crate::table::{SHARED_CHUNK, SHARED_SPLIT_CHUNK, UNCACHED_BYTES};
use crate::team::Team;
use crate::{Area, Call, Channel, Reduction};

fn note(send: &Buffer, root: Option<usize>) -> Note {
    Note::new(if root.is_some() { Call::Reduce } else { Call::Allreduce }, send.len())
}

/// One round per chunk: each receiver reduces all of it.
pub(crate) async fn whole<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    reduction: &Reduction,
    root: Option<usize>,
) {
    let rounds = Rounds::new(team);
    // In place, the first partial result would overwrite this rank's operand, so that is read from its slot.
    let in_place = send.contiguous() == recv.contiguous();
    for (offset, len) in segments(send.len(), whole_elements(rounds.chunk(SHARED_CHUNK), reduction.unit())) {
        rounds.claim().await;
        if in_place || root != Some(team.rank) {
            rounds.outbox(len).copy_from(&send.slice(offset, len));
        }
        rounds.post(note(send, root));
        if root.is_some_and(|root| root != team.rank) {
            continue;
        }
        rounds.prepare_next(len);
        rounds.everyone().await;
        let agreement = rounds.agree(note(send, root));
        team.note(agreement);
        // A root must go on, as the others know nothing of it.
        match (agreement, root) {
            (Ok(()), _) => {}
            (Err(_), Some(_)) => continue,
            (Err(_), None) => return,
        }
        let me = team.rank;
        let operand = |rank| if rank == me && !in_place { send.slice(offset, len) } else { rounds.inbox(rank, len) };
        team.fold(reduction, operand, &recv.slice(offset, len));
    }
}

/// Two rounds per chunk: each rank reduces one part of it, and the receivers collect the parts.
///
/// A part is reduced where the last other rank has put its operand, which halves the lines that change hands.
pub(crate) async fn split<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    recv: &Buffer,
    reduction: &Reduction,
    root: Option<usize>,
) {
    let (rounds, me, size) = (Rounds::new(team), team.rank, team.size);
    let receivers = if root.is_some() { 1 } else { size };
    let deliver = if recv.len() * receivers >= UNCACHED_BYTES { Buffer::stream_from } else { Buffer::copy_from };
    for (offset, len) in segments(send.len(), whole_elements(rounds.chunk(SHARED_SPLIT_CHUNK), reduction.unit())) {
        let (cuts, input) = (Cuts::even(len, reduction.unit(), size), send.slice(offset, len));
        rounds.claim().await;
        for others in [0..me, me + 1..size] {
            cuts.parts(&rounds.outbox(len), others.clone()).copy_from(&cuts.parts(&input, others));
        }
        rounds.post(note(send, root));
        rounds.everyone().await;
        if let Err(error) = rounds.agree(note(send, root)) {
            return team.note(Err(error));
        }

        rounds.claim().await;
        let slots = rounds.keep(len);
        let result = |owner| cuts.part(&slots(if owner == size - 1 { size - 2 } else { size - 1 }), owner);
        team.fold(reduction, |rank| cuts.part(&if rank == me { input.clone() } else { slots(rank) }, me), &result(me));
        rounds.post(note(send, root));
        if root.is_none_or(|root| root == me) {
            for k in 0..size {
                let rank = team.ahead(k);
                rounds.arrival(rank).await;
                deliver(&cuts.part(&recv.slice(offset, len), rank), &result(rank));
            }
        }
    }
}

/// One round per chunk, which carries the same range of every other rank's part. `out` is apart from `send`.
pub(crate) async fn scatter<C: Channel>(
    team: &mut Team<'_, C>,
    send: &Buffer,
    cuts: Cuts<'_>,
    out: &Buffer,
    reduction: &Reduction,
) {
    let (rounds, me, size) = (Rounds::new(team), team.rank, team.size);
    let note = Note::new(Call::ReduceScatter, send.len());
    let most = whole_elements(rounds.chunk(SHARED_CHUNK).min(Area::SLOT / (size - 1)), reduction.unit());
    for (offset, len) in segments(cuts.longest(size), most) {
        let piece = |owner| clipped(&cuts.part(send, owner), offset, len);
        rounds.claim().await;
        let outbox = rounds.outbox((size - 1) * len);
        (1..size).for_each(|k| outbox.slice((k - 1) * len, len).copy_from(&piece(team.ahead(k))));
        rounds.post(note);
        rounds.prepare_next(outbox.len());
        rounds.everyone().await;
        if let Err(error) = rounds.agree(note) {
            return team.note(Err(error));
        }
        let mine = piece(me);
        let posted_by = |rank| rounds.inbox(rank, outbox.len()).slice((me + size - 1 - rank) % size * len, mine.len());
        team.fold(
            reduction,
            |rank| if rank == me { mine.clone() } else { posted_by(rank) },
            &clipped(out, offset, len),
        );
    }
}

/// One round per chunk of a scan or an exscan, in which a rank waits only for the lower ones.
pub(crate) async fn prefix<C: Channel>(
    team: &mut Team<'_, C>,
    call: Call,
    send: &Buffer,
    recv: &Buffer,
    reduction: &Reduction,
) {
    let (rounds, note, me) = (Rounds::new(team), Note::new(call, send.len()), team.rank);
    let most = whole_elements(rounds.chunk(SHARED_CHUNK), reduction.unit());
    let partials = team.scratch((me + 1).ilog2() as usize * most.min(send.len()));
    for (offset, len) in segments(send.len(), most) {
        rounds.claim().await;
        rounds.outbox(len).copy_from(&send.slice(offset, len));
        rounds.post(note);
        if let Err(error) = rounds.lower_ranks(note).await {
            team.note(Err(error));
            continue;
        }
        let prefixes = Prefixes {
            operand: |rank| rounds.inbox(rank, len),
            room: |depth| if depth == 0 { recv.slice(offset, len) } else { partials.slice((depth - 1) * len, len) },
            combine: |left, right, out| reduction.combine(&left, &right, &out),
        };
        prefixes.result(call, me).into_iter().for_each(|result| recv.slice(offset, len).copy_from(&result));
    }
}
