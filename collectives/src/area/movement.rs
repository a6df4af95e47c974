//! The shared-memory collectives that only move data. Each takes one round per chunk.

use railmpi_datatype::Buffer;

use super::note::Note;
use super::rounds::Rounds;
use crate::partition::{clipped, segments};
use crate::table::SHARED_CHUNK;
use crate::team::Team;
use crate::{Area, Blocks, Call, Channel, Error};

pub(crate) async fn barrier<C: Channel>(team: &mut Team<'_, C>) {
    let rounds = Rounds::new(team);
    rounds.claim().await;
    rounds.post_barrier();
    rounds.everyone().await;
    team.note(rounds.agree(Note::BARRIER));
}

/// Receivers follow the root's length, so that a wrong count on one of them disturbs nobody else.
pub(crate) async fn bcast<C: Channel>(team: &mut Team<'_, C>, data: &Buffer, root: usize) {
    let rounds = Rounds::new(team);
    let chunk = rounds.chunk(SHARED_CHUNK);
    if team.rank == root {
        for (offset, len) in segments(data.len(), chunk) {
            rounds.claim().await;
            rounds.outbox(len).copy_from(&data.slice(offset, len));
            rounds.post(Note::new(Call::Bcast, data.len()));
        }
        return;
    }
    let mut offset = 0;
    loop {
        rounds.claim().await;
        let mine = Note::new(Call::Bcast, 0);
        rounds.post(mine);
        let note = rounds.arrival(root).await;
        if note.call() != Call::Bcast {
            return team.note(Err(rounds.disagreement_with(root, mine)));
        }
        let total = note.len();
        let len = chunk.min(total.saturating_sub(offset));
        clipped(data, offset, len).copy_from(&rounds.inbox(root, len));
        offset += len;
        if offset >= total {
            team.make_up(data, total);
            return team.note(if total > data.len() { Err(Error::Truncated) } else { Ok(()) });
        }
    }
}

/// This rank's block is already in `blocks`.
pub(crate) async fn allgather<C: Channel>(team: &mut Team<'_, C>, blocks: &Blocks) {
    let rounds = Rounds::new(team);
    let longest = (0..team.size).map(|rank| blocks.len(rank)).max().unwrap_or(0);
    for (offset, len) in segments(longest, rounds.chunk(SHARED_CHUNK)) {
        rounds.claim().await;
        let mine = clipped(&blocks.get(team.rank), offset, len);
        rounds.outbox(mine.len()).copy_from(&mine);
        rounds.post(Note::new(Call::Allgather, longest));
        rounds.prepare_next(mine.len());
        rounds.everyone().await;
        if let Err(error) = rounds.agree(Note::new(Call::Allgather, longest)) {
            return team.note(Err(error));
        }
        for rank in (1..team.size).map(|k| team.ahead(k)) {
            let piece = clipped(&blocks.get(rank), offset, len);
            piece.copy_from(&rounds.inbox(rank, piece.len()));
        }
    }
}

/// A round carries the same range of every block, so it also works in place.
pub(crate) async fn alltoall<C: Channel>(team: &mut Team<'_, C>, send: Option<&Blocks>, recv: &Blocks) {
    let rounds = Rounds::new(team);
    let (source, me, others) = (send.unwrap_or(recv), team.rank, team.size - 1);
    let block = source.len(me);
    for (offset, len) in segments(block, rounds.chunk(SHARED_CHUNK).min(Area::SLOT / others)) {
        rounds.claim().await;
        let outbox = rounds.outbox(others * len);
        for k in 0..others {
            outbox.slice(k * len, len).copy_from(&clipped(&source.get(team.ahead(k + 1)), offset, len));
        }
        rounds.post(Note::new(Call::Alltoall, block));
        rounds.prepare_next(others * len);
        if let Some(send) = send {
            team.copy(&send.get(me).slice(offset, len), &clipped(&recv.get(me), offset, len));
        }
        rounds.everyone().await;
        if let Err(error) = rounds.agree(Note::new(Call::Alltoall, block)) {
            return team.note(Err(error));
        }
        for k in 0..others {
            let from = team.behind(k + 1);
            team.copy(&rounds.inbox(from, others * len).slice(k * len, len), &clipped(&recv.get(from), offset, len));
        }
    }
}
