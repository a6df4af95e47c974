//! The pieces that one rank has in one chunk of a file, as an aggregator hears of them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::view::View;
use crate::{Class, Error, Result};

/// Pieces of one length, each so far behind the last.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Series {
    gap: usize,
    len: usize,
    count: usize,
}

/// They rise, and count from the start of their chunk.
#[derive(Default)]
pub(super) struct Pieces(Vec<Series>);

impl Pieces {
    /// Those behind some positions of a view that rises, in the chunk that begins at `offset`.
    pub fn of(view: &View, position: u64, len: usize, offset: u64) -> Self {
        let (mut all, mut end) = (Vec::<Series>::new(), offset);
        view.runs(position, len, &mut |start, len| {
            let gap = (start - std::mem::replace(&mut end, start + len as u64)) as usize;
            match all.last_mut() {
                Some(last) if (last.gap, last.len) == (gap, len) => last.count += 1,
                _ => all.push(Series { gap, len, count: 1 }),
            }
        });
        Self(all)
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(&self.0).expect("a vector takes any length")
    }

    /// Reads another rank's, which must lie within a chunk of this length.
    pub fn decode(bytes: &[u8], chunk_len: usize) -> Result<Self> {
        let end_of = |all: &[Series]| {
            let further = |end: usize, it: &Series| {
                it.gap.checked_add(it.len)?.checked_mul(it.count)?.checked_add(end).filter(|_| it.len != 0)
            };
            all.iter().try_fold(0, further)
        };
        let all = postcard::from_bytes::<Vec<Series>>(bytes)
            .ok()
            .filter(|all| end_of(all).is_some_and(|end| end <= chunk_len));
        all.map(Self).ok_or_else(|| Error::new(Class::Io, "another rank has named bytes outside their chunk"))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|series| series.len * series.count).sum()
    }

    /// From the first byte to the last.
    pub fn span(&self) -> Range<usize> {
        let end = self.0.iter().map(|series| (series.gap + series.len) * series.count).sum();
        self.0.first().map_or(0, |first| first.gap.min(end))..end
    }

    /// Visits each piece's bytes in the chunk, and among the packed ones.
    fn each(&self, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        let (mut end, mut packed) = (0, 0);
        for &Series { gap, len, count } in &self.0 {
            for _ in 0..count {
                (end, packed) = (end + gap + len, packed + len);
                visit(end - len..end, packed - len..packed);
            }
        }
    }

    pub fn scatter(&self, data: &[u8], chunk: &mut [u8], coverage: &mut Coverage) {
        coverage.0.resize(coverage.0.len().max(self.span().end.div_ceil(64)), 0);
        self.each(|place, packed| {
            chunk[place.clone()].copy_from_slice(&data[packed]);
            coverage.mark(place);
        });
    }

    pub fn gather(&self, chunk: &[u8], data: &mut [u8]) {
        self.each(|place, packed| data[packed].copy_from_slice(&chunk[place]));
    }
}

/// Which bytes of a chunk some rank has given.
#[derive(Default)]
pub(super) struct Coverage(Vec<u64>);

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

    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let run_from = |from| {
            Some(self.next(from, true)).map(|start| start..self.next(start, false)).filter(|run| !run.is_empty())
        };
        std::iter::successors(run_from(0), move |last| run_from(last.end))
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

    #[test]
    fn pieces_outside_their_chunk_are_refused() {
        let pieces = |gap, count| Pieces(vec![Series { gap, len: 8, count }]).encode();
        assert_eq!(Pieces::decode(&pieces(8, 4), 64).unwrap().span(), 8..64);
        assert!(Pieces::decode(&pieces(8, 5), 64).is_err() && Pieces::decode(&pieces(usize::MAX, 1), 64).is_err());
    }
}
