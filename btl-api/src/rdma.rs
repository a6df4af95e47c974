//! One-sided transfers between registered memory.

use crate::{Endpoint, Error, Header};

/// A message that is longer than this is always worth a registration.
pub const LONGEST_COPIED: usize = 128 << 10;

/// The caller's name for an operation, given back in [`Event::RdmaDone`](crate::Event::RdmaDone).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u64);

/// What may happen to registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It is only read: as the source of a put, or by a peer's get. It may be mapped read-only.
    Read,
    /// It is read and written, by this process and by peers.
    ReadWrite,
}

/// How a peer names a byte of registered memory. The byte `n` places on is at `address + n`, under the same key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// The rail's address of the byte, which need not be its virtual address.
    pub address: u64,
    /// What grants access.
    pub key: u64,
}

/// Registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    /// The rail's own name for the registration.
    pub id: u64,
    /// How peers name the first byte that was asked for.
    pub remote: Remote,
}

/// The two ends of a one-sided operation.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// The target.
    pub peer: Endpoint,
    /// The first local byte.
    pub local: *mut u8,
    /// The registration that covers the local bytes.
    pub region: Region,
    /// The first byte at the target.
    pub remote: Remote,
    /// The number of bytes: at least one, and at most [`Caps::max_transfer`](crate::Caps::max_transfer).
    pub len: usize,
    /// What the completion will carry.
    pub token: Token,
}

/// An atomic operation on an aligned 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic {
    /// Adds this value, wrapping around.
    FetchAdd(u64),
    /// Stores `new` if the word equals `expected`.
    CompareSwap {
        /// The value that the word must have.
        expected: u64,
        /// The value that it then gets.
        new: u64,
    },
}

/// What became of a one-sided operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Posted {
    /// It has begun, and its token will come back.
    Started,
    /// Nothing was done, for lack of room. The caller tries again after polling.
    Full,
    /// Nothing was done, and waiting for this target would not help. The caller sends frames instead.
    Refused,
    /// The endpoint has failed.
    Down,
}

/// The one-sided operations of a rail. Those that its [`Features`](crate::Features) do not name are refused.
pub trait Rdma {
    /// Makes `len` bytes, at least one, usable in transfers. Registrations may overlap.
    ///
    /// # Safety
    /// The memory must allow `access` until it is deregistered.
    ///
    /// # Errors
    /// The memory cannot be pinned, most often because of a limit that the error names.
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error>;

    /// Registers a window: memory whose owner may see a peer's writes with no completion in between, and that peers may
    /// use atomics on. Memory from [`Rdma::register`] need allow neither.
    ///
    /// # Safety
    /// As for [`Rdma::register`] with [`Access::ReadWrite`].
    ///
    /// # Errors
    /// As for [`Rdma::register`].
    unsafe fn expose(&mut self, base: *mut u8, len: usize) -> Result<Region, Error> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.register(base, len, Access::ReadWrite) }
    }

    /// Whether a message in these bytes had better be registered than copied. Each call counts as one use of them.
    fn is_worth_registering(&mut self, _base: *mut u8, _len: usize, _access: Access) -> bool {
        true
    }

    /// Ends a registration that no local operation is using.
    fn deregister(&mut self, region: Region);

    /// Says that this memory stays mapped until [`Rdma::release`], so that registrations within it can be kept.
    fn keep(&mut self, _base: *mut u8, _len: usize) {}

    /// Takes back the promise of [`Rdma::keep`].
    fn release(&mut self, _base: *mut u8, _len: usize) {}

    /// Writes local bytes to the target. Completion means that the local bytes may be changed.
    ///
    /// A `notice` arrives at the target as a frame with an empty body, once the bytes are visible there. It has no
    /// order relative to other frames, and has left by the time that the put completes.
    /// Unless the rail has `EMULATED_RDMA`, a later get on the endpoint completes only after the bytes have landed.
    ///
    /// # Safety
    /// The local bytes must lie in the region, and stay valid until the completion or the endpoint's end.
    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted;

    /// Reads the target's bytes into local memory. Completion means that they are there.
    ///
    /// # Safety
    /// As for [`Rdma::put`].
    unsafe fn get(&mut self, _transfer: Transfer) -> Posted {
        Posted::Refused
    }

    /// Applies `operation` to a word of the target's window. Completion means that its old value is in the eight local bytes.
    ///
    /// # Safety
    /// As for [`Rdma::put`].
    unsafe fn atomic(&mut self, _transfer: Transfer, _operation: Atomic) -> Posted {
        Posted::Refused
    }
}
