//! Registered memory for rails whose registration is slow.
//!
//! A [`Cache`] serves [`Rdma`](crate::Rdma)'s `register`, `deregister`, `keep` and `release` on top of a [`Pin`].
//! A registration outlives its use only while its memory is kept, or with `mpi_leave_pinned` while the kernel
//! reports changes to the mapping. It is never handed out again after such a change.

mod cache;
mod cost;
mod monitor;
#[expect(unsafe_code, reason = "system calls that no crate wraps")]
mod userfaultfd;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use cache::{Cache, Pinned};

use crate::{Access, Error, Kind, Param};

static LEAVE_PINNED: Param = Param::new(
    "mpi_leave_pinned",
    Kind::Tristate,
    "auto",
    "Whether buffers stay registered for their next message. This needs userfaultfd; auto does without it silently.",
)
.also(&["opal_leave_pinned"]);
static LIMIT: Param = Param::new(
    "mpi_leave_pinned_limit",
    Kind::Number(0, u64::MAX),
    "1G",
    "The most bytes that mpi_leave_pinned leaves registered in one process. Its rails share them equally.",
)
.also(&["mpool_rdma_rcache_size_limit"]);

/// The parameters of all caches.
pub static PARAMS: &[&Param] = &[&LEAVE_PINNED, &LIMIT];

/// How a rail registers memory with its device.
pub trait Pin {
    /// What the device gives for a registration.
    type Key: Clone;

    /// Registers exactly these bytes.
    ///
    /// # Errors
    /// The device refuses. The cache then gives up its idle registrations, and tries once more.
    fn pin(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Self::Key, Error>;

    /// Registers exactly these bytes for [`Rdma::expose`](crate::Rdma::expose).
    ///
    /// # Errors
    /// As for [`Pin::pin`].
    fn pin_window(&mut self, base: *mut u8, len: usize) -> Result<Self::Key, Error> {
        self.pin(base, len, Access::ReadWrite)
    }

    /// Ends a registration. Its memory may have been unmapped.
    fn unpin(&mut self, key: Self::Key);
}

/// What all caches of this process have done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics {
    /// Requests that an existing registration served.
    pub hits: u64,
    /// Requests that went to the device.
    pub misses: u64,
    /// The bytes that are registered now, in use or not.
    pub pinned_bytes: u64,
}

static HITS: AtomicU64 = AtomicU64::new(0);
static MISSES: AtomicU64 = AtomicU64::new(0);
static PINNED_BYTES: AtomicU64 = AtomicU64::new(0);

/// The counts so far.
pub fn statistics() -> Statistics {
    Statistics { hits: HITS.load(Relaxed), misses: MISSES.load(Relaxed), pinned_bytes: PINNED_BYTES.load(Relaxed) }
}

type Span = std::ops::Range<usize>;

fn covers(outer: &Span, inner: &Span) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn overlap(one: &Span, other: &Span) -> bool {
    one.start < other.end && other.start < one.end
}
