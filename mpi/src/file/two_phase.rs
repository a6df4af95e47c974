//! Collective access in two phases. Where the ranks' pieces interleave, the file is cut into chunks that a few ranks of
//! each host, the *aggregators*, take in turns. All pieces of a chunk meet in its aggregator's buffer, and go to or from
//! the file in one call.
//!
//! In a round each aggregator has one chunk. It hears only from the ranks that have pieces there, one after another,
//! and only of those pieces. So nobody's memory grows with the number of ranks.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use railmpi_collectives::{Channel, route};
use railmpi_datatype::{Buffer, Op};

use super::hints::{Buffering, Wish};
use super::independent::Descriptor;
use super::pieces::{Coverage, Pieces};
use super::view::View;
use super::{Direction, File};
use crate::comm::CommChannel;
use crate::owned::Owned;
use crate::{Rank, Result, SendMode, Tag};

/// A rank whose runs are this long on average gains nothing from the detour.
const LONG_RUN: usize = 256 << 10;
/// For up to so many aggregators, one sum counts the callers of each.
const FEW_AGGREGATORS: usize = 14;

/// One rank's part in a collective access.
struct Access<'a> {
    file: &'a File,
    channel: &'a CommChannel<'a>,
    view: &'a View,
    direction: Direction,
    memory: &'a Buffer,
    positions: Range<u64>,
}

impl File {
    pub(super) async fn transfer_together(
        &self,
        channel: &CommChannel<'_>,
        view: &Arc<View>,
        direction: Direction,
        position: u64,
        memory: &Buffer,
    ) -> Result<usize> {
        let len = if view.filetype.size() == 0 { 0 } else { memory.len() };
        let (buffering, mut runs) = (self.buffering(), 0);
        let wish = buffering.wish(direction);
        view.runs(position, len.min(LONG_RUN), &mut |_, _| runs += 1);
        // Whether any rank cannot take two phases, and whether any would gain by them.
        let mut votes =
            [u64::from(!view.rises || wish == Wish::Never) | u64::from(runs > 2 || wish == Wish::Always) << 1];
        channel.combine(&mut votes, Op::Bor).await?;
        let mut access =
            Access { file: self, channel, view, direction, memory, positions: position..position + len as u64 };
        let moved = match if votes == [2] { access.plan(buffering).await? } else { None } {
            Some(buffering) => access.run_rounds(&buffering).await,
            None => {
                let (view, memory) = (Arc::clone(view), memory.clone());
                access.on_file(move |file| file.transfer(&view, direction, position, &memory)).await.flatten()
            }
        };
        let agreed = channel.agree(moved.clone().map(drop)).await;
        moved.and_then(|moved| agreed.map(|()| moved))
    }
}

impl Access<'_> {
    /// Does something that blocks: here if the access does, and otherwise beside the program.
    async fn on_file<T: Send + 'static>(&self, work: impl FnOnce(&Descriptor) -> T + Send + 'static) -> Result<T> {
        if self.channel.blocks() {
            return Ok(work(&self.file.descriptor));
        }
        let descriptor = Arc::clone(&self.file.descriptor);
        Ok(self.channel.mpi.offload(move || work(&descriptor))?.await)
    }

    /// Agrees on the chunks, unless the ranks' accesses lie apart. A read is cut at the end of the file.
    async fn plan(&mut self, own: Buffering) -> Result<Option<Buffering>> {
        let Range { start, end } = self.positions;
        let (first, last) =
            if start == end { (u64::MAX, 0) } else { (self.view.offset_of(start), self.view.offset_of(end - 1) + 1) };
        let size = if self.direction == Direction::Read { self.file.size().unwrap_or(0) } else { u64::MAX };
        let is_optional = own.wish(self.direction) != Wish::Always;
        let mut least = [first, !last, size, own.chunk, own.aggregators, is_optional.into()];
        self.channel.combine(&mut least, Op::Min).await?;
        let (mut spans, [first_of_all, last_of_all, size, chunk, aggregators, is_optional]) =
            ([last.saturating_sub(first)], least);
        self.channel.combine(&mut spans, Op::Sum).await?;
        self.positions.end = self.view.position_at(size, start..end);
        // Spans that do not overlap add up to no more than the span of all.
        let interleaves = spans[0] > (!last_of_all).saturating_sub(first_of_all);
        Ok((interleaves || is_optional == 0).then_some(Buffering { chunk, aggregators, ..own }))
    }

    async fn run_rounds(&self, buffering: &Buffering) -> Result<usize> {
        let (comm, chunk_len) = (&self.file.comm, buffering.chunk);
        let aggregators = self.channel.placement().spread(buffering.aggregators as usize);
        let (count, turn) = (aggregators.len() as u64, aggregators.iter().position(|&rank| rank == comm.rank()));
        // Programs never see this communicator, and the data of a round follow its pieces under the same tag.
        let (tag, mut next, mut chunk, mut outcome) = (self.channel.tag(), self.positions.start, Vec::new(), Ok(()));
        loop {
            let mut wanted = [if next < self.positions.end { self.view.offset_of(next) / chunk_len } else { u64::MAX }];
            self.channel.combine(&mut wanted, Op::Min).await?;
            if wanted == [u64::MAX] {
                return outcome.map(|()| (self.positions.end - self.positions.start) as usize);
            }
            // An aggregator keeps to the same chunks, and so to the same stripes, whatever is accessed.
            let (mut called, mut transfers, mut headers) = (Vec::new(), Vec::new(), Vec::new());
            while let Some(number) = (next < self.positions.end)
                .then(|| self.view.offset_of(next) / chunk_len)
                .filter(|&it| it < wanted[0] + count)
            {
                let end = self.view.position_at((number + 1) * chunk_len, next..self.positions.end);
                let (place, len) = ((number % count) as usize, (end - next) as usize);
                let (to, data) =
                    (Rank(aggregators[place] as i32), self.memory.slice((next - self.positions.start) as usize, len));
                headers.push(Owned::send(
                    comm,
                    Pieces::of(self.view, next, len, number * chunk_len).encode(),
                    to,
                    tag,
                )?);
                transfers.push(match self.direction {
                    Direction::Write => comm.start_send_packed(data, to, tag, SendMode::Standard)?,
                    Direction::Read => comm.start_recv_packed(data, to, reply_tag(tag))?,
                });
                called.push(place);
                next = end;
            }
            let callers = self.count_callers(&aggregators, &called, turn).await?;
            // After a failure the rounds go on, since the other ranks are in them.
            if let Some(turn) = turn.filter(|_| callers != 0) {
                let number = wanted[0] + (turn as u64 + count - wanted[0] % count) % count;
                outcome = outcome
                    .and(self.aggregate(&mut chunk, number * chunk_len..(number + 1) * chunk_len, callers).await);
            }
            for transfer in transfers {
                outcome = outcome.and(transfer.completion(comm.mpi()).await.checked().map(drop));
            }
        }
    }

    /// How many ranks have pieces for this one, which has this `turn` among the aggregators.
    async fn count_callers(&self, aggregators: &[usize], called: &[usize], turn: Option<usize>) -> Result<u64> {
        if aggregators.len() > FEW_AGGREGATORS {
            let calls: Vec<_> = called.iter().map(|&place| (aggregators[place], &[][..])).collect();
            return Ok(route(self.channel, &calls).await?.len() as u64);
        }
        let callers = &mut [0; FEW_AGGREGATORS][..aggregators.len()];
        called.iter().for_each(|&place| callers[place] = 1);
        self.channel.combine(callers, Op::Sum).await?;
        Ok(turn.map_or(0, |turn| callers[turn]))
    }

    /// Serves the ranks that have pieces in one chunk. `chunk` is room, which grows as far as they reach.
    async fn aggregate(&self, chunk: &mut Vec<u8>, offsets: Range<u64>, callers: u64) -> Result<()> {
        let (comm, mpi, tag) = (&self.file.comm, self.file.comm.mpi(), self.channel.tag());
        let (mut coverage, mut read, mut data, mut outcome) = (Coverage::default(), 0..0, Vec::new(), Ok(()));
        for _ in 0..callers {
            let message = comm.next_message(tag).await;
            let (caller, room) = (message.status().source, vec![0; message.status().len]);
            let (_, header) = Owned::start(mpi, room, |into| Ok(message.start_recv(mpi, into)))?.await;
            let pieces = Pieces::decode(&header, (offsets.end - offsets.start) as usize)?;
            chunk.resize(chunk.len().max(pieces.span().end), 0);
            data.resize(pieces.len(), 0);
            if self.direction == Direction::Write {
                let status;
                (status, data) = Owned::start(mpi, data, |into| comm.start_recv(into, caller, tag))?.await;
                outcome = outcome.and(status.checked().map(drop));
                pieces.scatter(&data, chunk, &mut coverage);
            } else {
                outcome = outcome.and(self.read_more(chunk, offsets.start, &mut read, pieces.span()).await);
                pieces.gather(chunk, &mut data);
                (_, data) = Owned::send(comm, data, caller, reply_tag(tag))?.await;
            }
        }
        if self.direction == Direction::Read {
            return outcome;
        }
        let bytes = std::mem::take(chunk);
        let write = move |file: &Descriptor| {
            let written = coverage
                .runs()
                .try_for_each(|run| file.file.write_all_at(&bytes[run.clone()], offsets.start + run.start as u64));
            (written.map_err(file.failure("write")), bytes)
        };
        let written;
        (written, *chunk) = self.on_file(write).await?;
        outcome.and(written)
    }

    /// Widens the part of a chunk that has been read, so that it has these bytes.
    async fn read_more(
        &self,
        chunk: &mut Vec<u8>,
        offset: u64,
        read: &mut Range<usize>,
        wanted: Range<usize>,
    ) -> Result<()> {
        let had = if read.start == read.end { wanted.start..wanted.start } else { read.clone() };
        *read = had.start.min(wanted.start)..had.end.max(wanted.end);
        let (missing, mut bytes) = ([read.start..had.start, had.end..read.end], std::mem::take(chunk));
        let fill = move |file: &Descriptor| {
            let filled = missing
                .into_iter()
                .try_for_each(|part| file.read_at(offset + part.start as u64, &mut bytes[part]).map(drop));
            (filled.map_err(file.failure("read")), bytes)
        };
        let filled;
        (filled, *chunk) = self.on_file(fill).await?;
        filled
    }
}

/// The tags of collectives leave this bit clear.
fn reply_tag(tag: Tag) -> Tag {
    Tag(tag.0 | 1 << 30)
}
