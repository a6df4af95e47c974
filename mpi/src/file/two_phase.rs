//! Collective access in two phases. Where the ranks' pieces interleave, the file is cut into chunks that the ranks
//! take in turns: all pieces of a chunk meet in its owner's buffer, and go to or from the file in one call.
//!
//! The ranks trade their views once. Each can then work out every other's part of every chunk, so only data travels,
//! and it is unpacked straight into its place.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use railmpi_collectives::alltoallv;
use railmpi_datatype::{Buffer, Datatype};

use super::view::View;
use super::{Direction, File};
use crate::comm::CommChannel;
use crate::{Blocks, Result, ensure};

/// A rank whose runs are this long on average gains nothing from the detour.
const LONG_RUN: usize = 256 << 10;

/// What each rank tells the others first.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Reach {
    /// The first byte of the file that it touches, and the one after the last.
    offsets: [u64; 2],
    positions: [u64; 2],
    chunk: u64,
    /// The file's size, as it sees it.
    size: u64,
    /// Whether its access can take two phases, and whether it would gain by that.
    able: u32,
    eager: u32,
}

/// Which bytes of a chunk some rank has given.
struct Coverage(Vec<u64>);

impl Coverage {
    fn mark(&mut self, bytes: Range<usize>) {
        for word in bytes.start / 64..bytes.end.div_ceil(64) {
            let (low, high) = (bytes.start.saturating_sub(word * 64), (bytes.end - word * 64).min(64));
            self.0[word] |= u64::MAX >> (64 - high) & u64::MAX << low;
        }
    }

    /// The first byte from `start` on that is marked, or that is not.
    fn next(&self, start: usize, marked: bool) -> usize {
        let bits = |word: usize| {
            (if marked { self.0[word] } else { !self.0[word] }) & u64::MAX << start.saturating_sub(word * 64)
        };
        let word = (start / 64..self.0.len()).find(|&word| bits(word) != 0);
        word.map_or(self.0.len() * 64, |word| word * 64 + bits(word).trailing_zeros() as usize)
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let run_from = |from| {
            Some(self.next(from, true)).map(|start| start..self.next(start, false)).filter(|run| !run.is_empty())
        };
        std::iter::successors(run_from(0), move |last| run_from(last.end))
    }
}

/// One rank's access.
struct Part {
    view: View,
    positions: Range<u64>,
}

impl Part {
    fn within(&self, offsets: Range<u64>) -> Range<u64> {
        let start = self.view.position_at(offsets.start, self.positions.clone());
        start..self.view.position_at(offsets.end, start..self.positions.end)
    }

    /// Its bytes in a chunk that begins at this offset of the file.
    fn place_in(&self, chunk: &mut [u8], offset: u64, coverage: &mut Coverage) -> Result<Buffer> {
        let (positions, ty) = (self.within(offset..offset + chunk.len() as u64), &self.view.filetype);
        let (start, len, mut inside) = (positions.start as usize, (positions.end - positions.start) as usize, true);
        self.view.runs(positions.start, len, &mut |at, len| match at.checked_sub(offset).map(|at| at as usize) {
            Some(at) if at + len <= chunk.len() => coverage.mark(at..at + len),
            _ => inside = false,
        });
        ensure!(inside, Io, "the displacements of another rank's filetype fall");
        let origin = chunk.as_mut_ptr().wrapping_add(self.view.displacement as usize).wrapping_sub(offset as usize);
        Ok(if len == 0 {
            Buffer::EMPTY
        } else {
            // SAFETY: every run of the slice has just been seen to lie in the chunk, which outlives the exchange.
            unsafe { Buffer::new(origin, (start + len).div_ceil(ty.size()), ty) }.slice(start, len)
        })
    }
}

impl File {
    fn reach(&self, view: &View, direction: Direction, position: u64, len: usize) -> Reach {
        let (len, hints, mut runs) = (if view.filetype.size() == 0 { 0 } else { len }, self.hints(), 0);
        view.runs(position, len.min(LONG_RUN), &mut |_, _| runs += 1);
        let chunk = hints
            .get("cb_buffer_size")
            .and_then(|bytes| bytes.trim().parse().ok())
            .unwrap_or(0u64)
            .clamp(4096, 1 << 30);
        Reach {
            offsets: if len == 0 {
                [u64::MAX, 0]
            } else {
                [view.offset_of(position), view.offset_of(position + len as u64 - 1) + 1]
            },
            positions: [position, position + len as u64],
            chunk,
            size: if direction == Direction::Read { self.size().unwrap_or(0) } else { u64::MAX },
            able: (view.rises && hints.is_true("collective_buffering")).into(),
            eager: (runs > 2).into(),
        }
    }

    pub(super) async fn transfer_together(
        &self,
        channel: &CommChannel<'_>,
        view: &View,
        direction: Direction,
        position: u64,
        memory: &Buffer,
    ) -> Result<usize> {
        let mine = self.reach(view, direction, position, memory.len());
        let all = channel.gather_all(mine).await?;
        let mut spans: Vec<[u64; 2]> =
            all.iter().map(|reach| reach.offsets).filter(|[first, end]| first < end).collect();
        spans.sort_unstable();
        let interleaved = spans.windows(2).any(|pair| pair[1][0] < pair[0][1]);
        let moved =
            if interleaved && all.iter().all(|reach| reach.able != 0) && all.iter().any(|reach| reach.eager != 0) {
                self.transfer_in_chunks(channel, view, direction, memory, &all).await
            } else {
                self.transfer_alone(view, direction, position, memory)
            };
        let agreed = channel.agree(moved.clone().map(drop)).await;
        moved.and_then(|moved| agreed.map(|()| moved))
    }

    async fn transfer_in_chunks(
        &self,
        channel: &CommChannel<'_>,
        view: &View,
        direction: Direction,
        memory: &Buffer,
        all: &[Reach],
    ) -> Result<usize> {
        let mut encoded = Vec::new();
        view.filetype.encode(&mut encoded);
        let views = channel.share(&(view.displacement, encoded)).await?;
        let size = all.iter().map(|reach| reach.size).min().unwrap_or(0);
        let part = |((displacement, encoded), reach): ((u64, Vec<u8>), &Reach)| {
            let view = View { displacement, filetype: Datatype::decode(&encoded)?, ..View::default() };
            Ok(Part {
                positions: reach.positions[0]..view.position_at(size, reach.positions[0]..reach.positions[1]),
                view,
            })
        };
        let parts = views.into_iter().zip(all).map(part).collect::<Result<Vec<Part>>>()?;
        let (me, ranks, chunk_len) = (self.comm.rank(), all.len() as u64, all[0].chunk);
        let (own, mut chunk, mut outcome) = (&parts[me], vec![0; chunk_len as usize], Ok(()));
        let next_wanted = |from: u64| {
            parts
                .iter()
                .map(|part| (part, part.within(from..u64::MAX)))
                .filter(|(_, rest)| !rest.is_empty())
                .map(|(part, rest)| part.view.offset_of(rest.start))
                .min()
        };
        let mut from = 0;
        while let Some(wanted) = next_wanted(from) {
            let offset_of = |rank: u64| (wanted / chunk_len + rank) * chunk_len;
            let (offset, mut coverage) = (offset_of(me as u64), Coverage(vec![0; chunk.len().div_ceil(64)]));
            let places =
                parts.iter().map(|part| part.place_in(&mut chunk, offset, &mut coverage)).collect::<Result<_>>()?;
            let piece = |rank| {
                let positions = own.within(offset_of(rank)..offset_of(rank + 1));
                memory
                    .slice((positions.start - own.positions.start) as usize, (positions.end - positions.start) as usize)
            };
            let (places, pieces) = (Blocks::each(places), Blocks::each((0..ranks).map(piece).collect()));
            // After a failure the rounds go on, since the other ranks are in them.
            if direction == Direction::Write {
                alltoallv(channel, Some(&pieces), &places).await?;
                let written = coverage
                    .runs()
                    .try_for_each(|run| self.file.write_all_at(&chunk[run.clone()], offset + run.start as u64));
                outcome = outcome.and(written.map_err(self.failure("write")));
            } else {
                let needed = coverage.runs().reduce(|first, last| first.start..last.end).unwrap_or(0..0);
                outcome = outcome.and(
                    self.read_at(offset + needed.start as u64, &mut chunk[needed])
                        .map(drop)
                        .map_err(self.failure("read")),
                );
                alltoallv(channel, Some(&places), &pieces).await?;
            }
            from = offset_of(ranks);
        }
        outcome.map(|()| (own.positions.end - own.positions.start) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coverage_joins_touching_runs_and_keeps_holes() {
        let mut coverage = Coverage(vec![0; 4]);
        [3..5, 60..64, 64..130, 100..120, 131..256].into_iter().for_each(|bytes| coverage.mark(bytes));
        assert_eq!(coverage.runs().collect::<Vec<_>>(), [3..5, 60..130, 131..256]);
    }
}
