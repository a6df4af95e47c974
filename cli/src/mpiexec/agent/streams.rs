//! Reads the output of a host's ranks, and cuts it into whole lines.
//!
//! Reading pauses while too much is still unwritten at the far end. Then the ranks wait, and the agent never does.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};
use slab::Slab;

use crate::mpiexec::poller::{Poller, Source};
use crate::mpiexec::protocol::{Channel, JobId, OUTPUT_WINDOW, Output, RankId, Report};

/// How long the start of a line waits for its end. After that it is taken for a prompt.
const PATIENCE: Duration = Duration::from_millis(100);
const LONGEST_LINE: usize = 1 << 20;
const PIECE: usize = 32 << 10;
/// So many reads empty a pipe or a terminal. The bound is for writers that never pause.
const READS_TO_DRAIN: usize = 40;

/// Our end and the rank's end of a pipe.
pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))
}

/// The same for a terminal, on which the C library writes each line at once. It falls back to a pipe.
pub fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let open = || -> Result<_, Errno> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = pty::openpt(flags)?;
        pty::unlockpt(&ours)?;
        let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
        let mut settings = termios::tcgetattr(&theirs)?;
        settings.make_raw();
        termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
        Ok((ours, theirs))
    };
    open().or_else(|_| pipe())
}

/// One rank's standard output or error.
struct Stream {
    source: OwnedFd,
    rank: RankId,
    channel: Channel,
    unfinished: Vec<u8>,
    mid_line: bool,
    /// When the unfinished line is sent anyway.
    due: Option<Instant>,
    bytes_read: u64,
}

pub struct Streams {
    open: Slab<Stream>,
    /// The number of each job's open streams.
    counts: BTreeMap<JobId, usize>,
    /// A set of their own, which is in the agent's set while there is credit.
    set: Poller,
    poller: Poller,
    unwritten: u64,
    paused: bool,
    prompts: VecDeque<(Instant, usize)>,
}

impl Streams {
    pub fn new(poller: &Poller) -> Result<Self> {
        let (set, (open, counts, prompts)) = (Poller::new()?, Default::default());
        poller.watch(&set, Source::Streams, 0)?;
        Ok(Self { open, counts, set, poller: poller.clone(), unwritten: 0, paused: false, prompts })
    }

    pub fn add(&mut self, rank: RankId, channel: Channel, source: OwnedFd) -> Result<()> {
        rustix::io::ioctl_fionbio(&source, true)?;
        self.set.watch(&source, Source::Streams, self.open.vacant_key())?;
        let unfinished = Vec::new();
        self.open.insert(Stream { source, rank, channel, unfinished, mid_line: false, due: None, bytes_read: 0 });
        *self.counts.entry(rank.job).or_default() += 1;
        Ok(())
    }

    pub fn are_open(&self, job: JobId) -> bool {
        self.counts.get(&job).is_some_and(|count| *count > 0)
    }

    pub fn are_paused(&self) -> bool {
        self.paused
    }

    /// What has been read from the job's streams that are still open.
    pub fn bytes_read(&self, job: JobId) -> u64 {
        self.open.iter().filter(|(_, stream)| stream.rank.job == job).map(|(_, stream)| stream.bytes_read).sum()
    }

    pub fn credit(&mut self, bytes: u64) {
        self.unwritten = self.unwritten.saturating_sub(bytes);
        if self.paused && self.unwritten < OUTPUT_WINDOW {
            self.paused = self.poller.watch(&self.set, Source::Streams, 0).is_err();
        }
    }

    /// Reads once from each stream that has something.
    pub fn forward(&mut self, reports: &mut Vec<Report>) {
        for (_, key) in self.set.wait(Some(Instant::now())).unwrap_or_default() {
            self.read(key, reports);
        }
    }

    /// Sends all that these ranks have written so far, with or without credit, and if asked their unfinished lines too.
    pub fn drain(&mut self, is_meant: impl Fn(RankId) -> bool, unfinished_too: bool, reports: &mut Vec<Report>) {
        for key in Vec::from_iter(self.open.iter().filter(|(_, stream)| is_meant(stream.rank)).map(|(key, _)| key)) {
            _ = (0..READS_TO_DRAIN).all(|_| self.read(key, reports));
            if unfinished_too && self.open.contains(key) {
                self.flush(key, reports);
            }
        }
    }

    pub fn close(&mut self, job: JobId, reports: &mut Vec<Report>) {
        self.drain(|rank| rank.job == job, true, reports);
        for key in Vec::from_iter(self.open.iter().filter(|(_, stream)| stream.rank.job == job).map(|(key, _)| key)) {
            self.set.unwatch(self.open.remove(key).source);
        }
        self.counts.remove(&job);
    }

    /// Reads once, and says whether there may be more.
    fn read(&mut self, key: usize, reports: &mut Vec<Report>) -> bool {
        let Some(stream) = self.open.get_mut(key) else { return false };
        let mut buffer = [std::mem::MaybeUninit::uninit(); PIECE];
        let fresh: &[u8] = match rustix::io::read(&stream.source, &mut buffer) {
            Ok((fresh @ [_, ..], _)) => fresh,
            Err(Errno::AGAIN | Errno::INTR) => return false,
            _ => {
                self.flush(key, reports);
                let stream = self.open.remove(key);
                self.counts.entry(stream.rank.job).and_modify(|count| *count -= 1);
                self.set.unwatch(stream.source);
                return false;
            }
        };
        stream.bytes_read += fresh.len() as u64;
        let (lines, rest) = fresh.split_at(fresh.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
        stream.unfinished.extend(lines);
        if !lines.is_empty() || stream.unfinished.len() > LONGEST_LINE {
            self.flush(key, reports);
        }
        let stream = &mut self.open[key];
        stream.unfinished.extend(rest);
        if !rest.is_empty() && stream.due.is_none() {
            self.prompts.push_back((*stream.due.insert(Instant::now() + PATIENCE), key));
        }
        true
    }

    fn flush(&mut self, key: usize, reports: &mut Vec<Report>) {
        let stream = &mut self.open[key];
        let bytes = std::mem::take(&mut stream.unfinished);
        stream.due = None;
        let Some(last) = bytes.last() else { return };
        let mid_line = std::mem::replace(&mut stream.mid_line, *last != b'\n');
        self.unwritten += bytes.len() as u64;
        reports.push(Report::Output(Output { rank: stream.rank, channel: stream.channel, mid_line, bytes }));
        if self.unwritten >= OUTPUT_WINDOW && !std::mem::replace(&mut self.paused, true) {
            self.poller.unwatch(&self.set);
        }
    }

    /// While reading pauses, the rest of a line may be waiting unread.
    pub fn deadline(&self) -> Option<Instant> {
        self.prompts.front().map(|(due, _)| *due).filter(|_| !self.paused)
    }

    pub fn expire(&mut self, now: Instant, reports: &mut Vec<Report>) {
        while let Some((due, key)) = self.prompts.pop_front_if(|(due, _)| *due <= now && !self.paused) {
            let is_waiting = |streams: &Self| streams.open.get(key).is_some_and(|stream| stream.due == Some(due));
            _ = (0..READS_TO_DRAIN).all(|_| is_waiting(self) && self.read(key, reports));
            if is_waiting(self) {
                self.flush(key, reports);
            }
        }
    }
}
