//! The epoll set of an agent's one event loop.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::epoll::{self, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

/// What an event is about. Each comes with a key, and may be stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Signals,
    /// Another thread has left something for the loop.
    Bell,
    Parent,
    Listener,
    Caller,
    Child,
    Starter,
    Streams,
    Input,
    Rank,
    RankListener,
    RankCaller,
}

const SOURCES: [Source; 12] = {
    use Source::*;
    [Signals, Bell, Parent, Listener, Caller, Child, Starter, Streams, Input, Rank, RankListener, RankCaller]
};

#[derive(Clone)]
pub struct Poller(Arc<(OwnedFd, OwnedFd)>);

impl Poller {
    pub fn new() -> Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).context("cannot create an epoll set")?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).context("cannot create an eventfd")?;
        let poller = Self(Arc::new((set, bell)));
        poller.watch(&poller.0.1, Source::Bell, 0)?;
        Ok(poller)
    }

    fn add(&self, fd: impl AsFd, source: Source, key: usize, flags: EventFlags) -> Result<()> {
        let data = epoll::EventData::new_u64((key as u64) << 8 | source as u64);
        epoll::add(&self.0.0, fd, data, flags).context("cannot watch a descriptor")
    }

    /// Reports it for as long as it is readable.
    pub fn watch(&self, fd: impl AsFd, source: Source, key: usize) -> Result<()> {
        self.add(fd, source, key, EventFlags::IN)
    }

    /// Reports it once whenever it becomes readable or writable.
    pub fn watch_changes(&self, fd: impl AsFd, source: Source, key: usize) -> Result<()> {
        self.add(fd, source, key, EventFlags::IN | EventFlags::OUT | EventFlags::ET)
    }

    /// Closing is not enough, since a child that has yet to `exec` holds a copy.
    pub fn unwatch(&self, fd: impl AsFd) {
        _ = epoll::delete(&self.0.0, fd);
    }

    /// Ends the current or the next wait, from any thread.
    pub fn ring(&self) {
        _ = rustix::io::write(&self.0.1, &1u64.to_ne_bytes());
    }

    pub fn wait(&self, deadline: Option<Instant>) -> Result<Vec<(Source, usize)>> {
        let left = deadline.map(|due| due.saturating_duration_since(Instant::now()).min(Duration::from_secs(3600)));
        let (mut events, limit) = (Vec::with_capacity(256), left.and_then(|left| left.try_into().ok()));
        match epoll::wait(&self.0.0, rustix::buffer::spare_capacity(&mut events), limit.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("cannot wait for the ranks"),
        }
        let decode = |data: u64| (SOURCES[data as u8 as usize], (data >> 8) as usize);
        let ready = Vec::from_iter(events.iter().map(|event| decode(event.data.u64())));
        if ready.contains(&(Source::Bell, 0)) {
            _ = rustix::io::read(&self.0.1, &mut [0; 8]);
        }
        Ok(ready)
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

/// The earliest of some deadlines.
pub fn earliest<const N: usize>(deadlines: [Option<Instant>; N]) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}
