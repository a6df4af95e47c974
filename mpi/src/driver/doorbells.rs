//! The descriptors that end a sleep in the kernel, in one epoll set.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use railmpi_btl_api::{Error, host};
use rustix::event::{EventfdFlags, epoll, eventfd};

use super::sleep::Bell;

/// Those of the rails, and one that threads ring for each other.
pub(crate) struct Doorbells {
    epoll: OwnedFd,
    own: OwnedFd,
}

impl Doorbells {
    pub fn new() -> Result<Self, Error> {
        let fail = |cause| Error::os("create an epoll set", cause);
        let doorbells = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(fail)?,
            own: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(fail)?,
        };
        doorbells.watch(doorbells.own.as_fd())?;
        Ok(doorbells)
    }

    /// Ends every sleep while this descriptor is readable.
    pub fn watch(&self, doorbell: BorrowedFd<'_>) -> Result<(), Error> {
        epoll::add(&self.epoll, doorbell, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
            .map_err(|cause| Error::os("watch a descriptor", cause))
    }

    pub fn unwatch(&self, doorbell: BorrowedFd<'_>) {
        // It fails only for a descriptor that is not watched.
        let _ = epoll::delete(&self.epoll, doorbell);
    }

    /// Waits until one rings, or for `limit`.
    pub fn wait(&self, limit: Option<Duration>) {
        // A signal ends the sleep early, which does no harm.
        host::epoll::wait(self.epoll.as_fd(), &mut [MaybeUninit::uninit(); 1], limit);
    }
}

/// It is readable while any of them rings.
impl AsFd for Doorbells {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Bell for Doorbells {
    fn ring(&self) {
        let _ = rustix::io::write(&self.own, &1u64.to_ne_bytes());
    }

    fn silence(&self) {
        let _ = rustix::io::read(&self.own, &mut [0; 8]);
    }
}
