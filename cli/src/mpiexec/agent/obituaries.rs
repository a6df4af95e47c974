//! Tells this host's ranks who has gone, if they ask. Each such rank has a socket for that alone, and gets all entries
//! from the first.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use railmpi_runtime::launcher::Obituary;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, send, sendmsg};

/// When a rank that reads nothing, perhaps because it is stopped, is tried again.
const RETRY: Duration = Duration::from_millis(100);
const AT_ONCE: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::DONTWAIT);

#[derive(Default)]
pub struct Obituaries {
    log: Vec<u8>,
    /// With how much of the log each has had.
    readers: Vec<(UnixStream, usize)>,
    pub retry: Option<Instant>,
}

impl Obituaries {
    /// Answers a rank's request with its end of a new socket.
    pub fn add_reader(&mut self, pmi: &UnixStream) -> std::io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        let (mut space, descriptors) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [theirs.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(pmi, &[IoSlice::new(b"cmd=watch_result rc=0\n")], &mut control, AT_ONCE)?;
        self.readers.push((ours, 0));
        self.deliver();
        Ok(())
    }

    pub fn add(&mut self, entries: impl Iterator<Item = Obituary>) {
        self.log.extend(entries.flat_map(Obituary::to_bytes));
        self.deliver();
    }

    pub fn deliver(&mut self) {
        self.readers.retain_mut(|(socket, sent)| match send(socket, &self.log[*sent..], AT_ONCE) {
            Ok(len) => {
                *sent += len;
                true
            }
            Err(error) => error == Errno::AGAIN,
        });
        self.retry = self.readers.iter().any(|(_, sent)| *sent < self.log.len()).then(|| Instant::now() + RETRY);
    }
}
