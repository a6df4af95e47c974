//! Descriptors that wake a thread.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use railmpi_btl_api::Error;
use rustix::event::{EventfdFlags, epoll, eventfd};

/// Readable from when it is rung until it is silenced.
pub struct Bell(OwnedFd);

impl Bell {
    /// A silent one.
    ///
    /// # Errors
    /// No descriptor is left.
    pub fn new() -> Result<Self, Error> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        eventfd(0, flags).map(Self).map_err(|cause| Error::os("create an eventfd", cause))
    }

    /// Wakes whoever watches it.
    pub fn ring(&self) {
        // A counter that is full is readable too.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Takes back all rings so far.
    pub fn silence(&self) {
        // It fails only if the bell is silent.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// One descriptor that is readable while any that it watches is.
pub fn set() -> Result<OwnedFd, Error> {
    epoll::create(epoll::CreateFlags::CLOEXEC).map_err(|cause| Error::os("create an epoll set", cause))
}

/// Adds to such a set.
pub fn watch<'a>(set: &OwnedFd, sources: impl IntoIterator<Item = BorrowedFd<'a>>) -> Result<(), Error> {
    let add = |source| epoll::add(set, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN);
    sources.into_iter().try_for_each(add).map_err(|cause| Error::os("add to an epoll set", cause))
}
