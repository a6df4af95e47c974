//! One rank's own reads and writes.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use railmpi_datatype::Buffer;

use super::memory::fill;
use super::view::View;
use super::{Direction, failure};
use crate::{Error, Result};

/// The most bytes that pass through a buffer of ours at a time.
const STAGE: usize = 4 << 20;
/// A gap up to this long between two runs is read along with them, which costs less than another call.
const SMALL_GAP: u64 = 4096;

/// A file as one rank has it open. Any thread may use it, and it calls nothing else of MPI.
pub(super) struct Descriptor {
    pub file: std::fs::File,
    pub path: PathBuf,
}

impl Descriptor {
    pub fn failure(&self, attempt: &'static str) -> impl Fn(io::Error) -> Error {
        move |cause| failure(attempt, &self.path, &cause)
    }

    /// Reads until `into` is full or the file ends.
    pub(super) fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < into.len() {
            match self.file.read_at(&mut into[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(filled)
    }

    /// Reads runs, as offset and length, into consecutive bytes, up to the end of the file.
    fn read_runs(&self, runs: &[(u64, usize)], into: &mut [u8]) -> io::Result<usize> {
        let near = |(start, len): &(u64, usize), (next, _): &(u64, usize)| {
            (start + *len as u64..=start + *len as u64 + SMALL_GAP).contains(next)
                && start / STAGE as u64 == next / STAGE as u64
        };
        let (mut filled, mut sieve) = (0, Vec::new());
        for group in runs.chunk_by(near) {
            let (first, (last, last_len), wanted) =
                (group[0].0, group[group.len() - 1], filled + group.iter().map(|run| run.1).sum::<usize>());
            if group.len() == 1 {
                filled += self.read_at(first, &mut into[filled..wanted])?;
            } else {
                sieve.resize((last - first) as usize + last_len, 0);
                let present = self.read_at(first, &mut sieve)?;
                for &(offset, len) in group {
                    let piece =
                        &sieve[present.min((offset - first) as usize)..present.min((offset - first) as usize + len)];
                    into[filled..filled + piece.len()].copy_from_slice(piece);
                    filled += piece.len();
                }
            }
            if filled < wanted {
                break;
            }
        }
        Ok(filled)
    }

    fn write_runs(&self, runs: &[(u64, usize)], bytes: &[u8]) -> io::Result<usize> {
        runs.iter().try_fold(0, |done, &(offset, len)| {
            self.file.write_all_at(&bytes[done..done + len], offset).map(|()| done + len)
        })
    }

    /// Moves the bytes at a position of the view, and returns how many there were.
    pub fn transfer(&self, view: &View, direction: Direction, position: u64, memory: &Buffer) -> Result<usize> {
        let step = if memory.contiguous().is_some() && view.filetype.is_dense() { usize::MAX } else { STAGE };
        let (mut done, mut runs, mut staged) = (0, Vec::new(), Vec::new());
        while done < memory.len() {
            let part = memory.slice(done, step.min(memory.len() - done));
            runs.clear();
            view.runs(position + done as u64, part.len(), &mut |offset, len| runs.push((offset, len)));
            let moved = match (direction, part.as_bytes()) {
                (Direction::Write, Some(bytes)) => self.write_runs(&runs, bytes),
                (Direction::Write, None) => self.write_runs(&runs, &part.to_vec()),
                (Direction::Read, _) => fill(&part, |into| self.read_runs(&runs, into)).unwrap_or_else(|| {
                    staged.resize(part.len(), 0);
                    self.read_runs(&runs, &mut staged).inspect(|&count| part.unpack(0, &staged[..count]))
                }),
            };
            let moved = moved.map_err(self.failure(if direction == Direction::Read { "read" } else { "write" }))?;
            done += moved;
            if moved < part.len() {
                break;
            }
        }
        Ok(done)
    }
}
