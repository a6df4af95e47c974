//! All-to-all of blocks whose lengths only their two ranks know, in one round.
//!
//! A slot begins with an index: where the block for each next rank starts, and where the last ends. A block that is too
//! long is empty there, and goes as a message.

use std::future::poll_fn;
use std::task::Poll;

use railmpi_datatype::Buffer;
use smallvec::SmallVec;

use super::note::Note;
use super::rounds::Rounds;
use crate::table::longest_uneven_block;
use crate::team::Team;
use crate::{Area, Blocks, Call, Channel};

const ENTRY: usize = size_of::<u32>();

/// The block at this place of the index, if that lies within the slot.
fn block_in(slot: &Buffer, place: usize) -> Option<Buffer> {
    let entries = slot.as_bytes()?.get(place * ENTRY..(place + 2) * ENTRY)?;
    let [start, end] = bytemuck::pod_read_unaligned::<[u32; 2]>(entries).map(|entry| entry as usize);
    (start <= end && end <= slot.len()).then(|| slot.slice(start, end - start))
}

/// A rank waits only for those of whom it expects anything, and takes them as they come.
pub(crate) async fn alltoallv<C: Channel>(team: &mut Team<'_, C>, send: &Blocks, recv: &Blocks) {
    let (rounds, index, others) = (Rounds::new(team), team.size * ENTRY, team.size - 1);
    let long_blocks = team.area().is_some_and(|area| area.serves_long_blocks);
    let longest = longest_uneven_block(team.channel.placement().is_oversubscribed(), long_blocks);
    let longest = longest.min((Area::SLOT - index) / others);
    let shared_len = |to| Some(send.len(to)).filter(|len| *len <= longest).unwrap_or(0);
    let total = index + (1..=others).map(|k| shared_len(team.ahead(k))).sum::<usize>();

    rounds.claim().await;
    let (outbox, mut end) = (rounds.outbox(total), index);
    outbox.unpack(0, &(end as u32).to_ne_bytes());
    for k in 1..=others {
        let (to, start) = (team.ahead(k), end);
        end += shared_len(to);
        outbox.unpack(k * ENTRY, &(end as u32).to_ne_bytes());
        if end != start {
            outbox.slice(start, end - start).copy_from(&send.get(to));
        }
    }
    let mine = Note::new(Call::Alltoallv, total);
    rounds.post(mine);
    rounds.prepare_next(total);
    let far = (1..=others).map(|k| team.ahead(k)).filter(|to| send.len(*to) > longest);
    let mut started = Vec::from_iter(far.map(|to| team.start_send(to, send.get(to))));
    team.copy(&send.get(team.rank), &recv.get(team.rank));

    let mut awaited = SmallVec::<[usize; 16]>::from_iter((1..=others).filter(|k| recv.len(team.behind(*k)) != 0));
    poll_fn(|_| {
        awaited.retain(|&mut k| {
            let from = team.behind(k);
            let Some(note) = rounds.try_arrival(from) else { return true };
            let slot = (note.call() == Call::Alltoallv).then(|| rounds.inbox(from, note.len().min(Area::SLOT)));
            match slot.map(|slot| block_in(&slot, k - 1)) {
                Some(Some(block)) if block.is_empty() => started.push(team.start_recv(from, recv.get(from))),
                Some(Some(block)) => team.copy(&block, &recv.get(from)),
                _ => team.note(Err(rounds.disagreement_with(from, mine))),
            }
            false
        });
        if awaited.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    team.wait_each(&mut started).await;
}
