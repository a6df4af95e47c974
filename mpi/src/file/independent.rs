//! One rank's own reads and writes.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use railmpi_datatype::Buffer;
use rustix::fs::{AtFlags, StatxFlags};

use super::memory::{fill, store_runs};
use super::view::View;
use super::{Direction, failure};
use crate::{Error, Result};

/// The most bytes that pass through a buffer of ours at a time.
const STAGE: usize = 4 << 20;
/// A gap up to this long between two runs is read along with them, which costs less than another call.
const SMALL_GAP: u64 = 4096;
/// From so many runs on, a mapping costs less than a call for each.
const WORTH_MAPPING: usize = 16;
/// The file systems whose writers all share one page cache: ext4, XFS, Btrfs, tmpfs and overlayfs. Any other may send a
/// mapped page away whole, with old bytes of other writers in it.
const LOCAL: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630];
const NFS: u32 = 0x6969;

type Run = (u64, usize);

fn is_on(file: &std::fs::File, systems: &[u32]) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| systems.contains(&(system.f_type as u32)))
}

/// A file as one rank has it open. Any thread may use it, and it calls nothing else of MPI.
pub(super) struct Descriptor {
    pub file: std::fs::File,
    pub path: PathBuf,
    /// Whether reads, and whether writes, may take runs that lie close together at once.
    sieves: [AtomicBool; 2],
    mappable: OnceLock<Option<std::fs::File>>,
}

impl Descriptor {
    pub fn new(file: std::fs::File, path: PathBuf) -> Self {
        Self { file, path, sieves: [true, true].map(AtomicBool::new), mappable: OnceLock::new() }
    }

    /// Whether each host keeps pages of its own, of which no other host knows.
    pub fn is_incoherent(file: &std::fs::File) -> bool {
        is_on(file, &[NFS])
    }

    /// Makes later reads see what other hosts have written.
    pub fn refresh(&self) -> io::Result<()> {
        if Self::is_incoherent(&self.file) {
            rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?;
            // This asks the server for the size.
            rustix::fs::statx(&self.file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC, StatxFlags::SIZE)?;
        }
        Ok(())
    }

    pub fn allow_sieving(&self, direction: Direction, allowed: bool) {
        self.sieves[direction as usize].store(allowed, Relaxed);
    }

    pub fn sieves(&self, direction: Direction) -> bool {
        self.sieves[direction as usize].load(Relaxed) && (direction == Direction::Read || self.mappable().is_some())
    }

    /// A mapping needs the right to read, too.
    fn mappable(&self) -> Option<&std::fs::File> {
        let reopen = || {
            self.file.metadata().ok().filter(|facts| facts.is_file() && is_on(&self.file, &LOCAL))?;
            std::fs::File::options()
                .read(true)
                .write(true)
                .open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
                .ok()
        };
        self.mappable.get_or_init(reopen).as_ref()
    }

    /// The runs, in the groups that are moved at once.
    fn groups<'a>(&self, direction: Direction, runs: &'a [Run]) -> impl Iterator<Item = &'a [Run]> {
        let sieves = runs.len() > 1 && self.sieves(direction);
        runs.chunk_by(move |&(start, len), &(next, _)| {
            let end = start + len as u64;
            sieves && (end..=end + SMALL_GAP).contains(&next) && start / STAGE as u64 == next / STAGE as u64
        })
    }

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
    fn read_runs(&self, runs: &[Run], into: &mut [u8]) -> io::Result<usize> {
        let (mut filled, mut sieve) = (0, Vec::new());
        for group in self.groups(Direction::Read, runs) {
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

    fn write_runs(&self, runs: &[Run], bytes: &[u8]) -> io::Result<usize> {
        self.groups(Direction::Write, runs).try_fold(0, |done, group| {
            let bytes = &bytes[done..][..group.iter().map(|run| run.1).sum()];
            if group.len() >= WORTH_MAPPING
                && let (Some(file), [earlier @ .., (offset, len)]) = (self.mappable(), group)
            {
                // The last run makes the file long enough for the others.
                self.file.write_all_at(&bytes[bytes.len() - len..], *offset)?;
                if store_runs(file, earlier, bytes).is_ok() {
                    return Ok(done + bytes.len());
                }
            }
            // These calls can also say why a mapping has failed.
            self.write_each(group, bytes).map(|count| done + count)
        })
    }

    fn write_each(&self, runs: &[Run], bytes: &[u8]) -> io::Result<usize> {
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
