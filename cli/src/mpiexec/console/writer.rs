//! A thread that writes pieces of output in order, however long each takes.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

use crate::mpiexec::poller::Poller;
use crate::mpiexec::protocol::{AgentId, Channel};

#[derive(PartialEq, Eq)]
pub enum Sink {
    Ours(Channel),
    File(PathBuf),
}

pub struct Piece {
    pub sink: Sink,
    pub bytes: Vec<u8>,
    /// Who has sent it, and how long it was then.
    pub credit: Option<(AgentId, u64)>,
}

pub enum Failure {
    ReaderHasLeft,
    Other(String),
}

/// Prints a message of our own at once.
pub fn say(message: std::fmt::Arguments<'_>) {
    _ = write_all(stderr(), format!("mpiexec: {message}\n").as_bytes());
}

fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(len) => bytes = &bytes[len..],
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn outputs_are_one() -> bool {
    let [first, second] = [stdout(), stderr()].map(|fd| rustix::fs::fstat(fd).map(|it| (it.st_dev, it.st_ino)));
    first == second
}

/// Only the last file stays open, since a job may have more ranks than we may have descriptors.
#[derive(Default)]
struct Files {
    begun: HashSet<PathBuf>,
    last: Option<(PathBuf, File)>,
}

impl Files {
    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let file = match self.last.take().filter(|(last, _)| last == path) {
            Some((_, file)) => file,
            None if self.begun.insert(path.into()) => {
                path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
                File::create(path)?
            }
            None => File::options().append(true).open(path)?,
        };
        self.last.insert((path.into(), file)).1.write_all(bytes)
    }
}

/// Each piece comes back through `done` with its outcome, and the poller is rung.
pub fn start(done: Sender<(Piece, Result<(), Failure>)>, poller: Poller) -> io::Result<Sender<Piece>> {
    let (sender, pieces) = mpsc::channel::<Piece>();
    let mut files = Files::default();
    let work = move || {
        for piece in pieces {
            let outcome = match &piece.sink {
                Sink::Ours(channel) => match write_all([stdout(), stderr()][*channel as usize], &piece.bytes) {
                    Err(Errno::PIPE) => Err(Failure::ReaderHasLeft),
                    other => other.map_err(|error| Failure::Other(format!("cannot write the ranks' output: {error}"))),
                },
                Sink::File(path) => files
                    .append(path, &piece.bytes)
                    .map_err(|error| Failure::Other(format!("cannot write {}: {error}", path.display()))),
            };
            _ = done.send((piece, outcome));
            poller.ring();
        }
    };
    std::thread::Builder::new().spawn(work).map(|_| sender)
}
