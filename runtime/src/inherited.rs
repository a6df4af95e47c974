//! The descriptors that a launcher has left to this process, and the calls on them that have no safe form elsewhere.
//!
//! A number from a variable may name anything by now, so each is looked at before it is trusted. None is ever closed.

use std::ffi::{CStr, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::fs::{Mode, OFlags, SealFlags};
use rustix::net::{self, SocketType};

/// The connection to a PMI-1 launcher, for an abort from any thread.
static LAUNCHER: AtomicI32 = AtomicI32::new(-1);

/// Keeps a descriptor open for good.
pub fn leak(fd: OwnedFd) -> BorrowedFd<'static> {
    // SAFETY: nothing owns it any more, so nothing closes it.
    unsafe { BorrowedFd::borrow_raw(fd.into_raw_fd()) }
}

/// Fills the places of standard streams that are closed, or our descriptors would take them, be written to by the
/// program, and be lost to its `freopen`. Like a closed one, a filler fails every read and write, and `exec` drops it.
pub fn fill_standard_streams() {
    let open = || rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    std::iter::from_fn(open).take_while(|fd| fd.as_raw_fd() <= libc::STDERR_FILENO).for_each(|fd| _ = leak(fd));
}

pub fn remember_launcher(fd: BorrowedFd<'static>) {
    LAUNCHER.store(fd.as_raw_fd(), Ordering::Relaxed);
}

/// The connection that has been remembered, or else the inherited one. It takes no lock.
pub fn launcher() -> Option<BorrowedFd<'static>> {
    match LAUNCHER.load(Ordering::Relaxed) {
        -1 => pmi_fd(),
        // SAFETY: it was borrowed for good.
        raw => Some(unsafe { BorrowedFd::borrow_raw(raw) }),
    }
}

/// `PMI_FD`, if that is a socket which came from another process through `exec`.
pub fn pmi_fd() -> Option<BorrowedFd<'static>> {
    // SAFETY: the name is a C string, and the value is read at once. The standard library would take a lock.
    let text = unsafe { libc::getenv(c"PMI_FD".as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) }?;
    let raw: RawFd = text.to_str().ok()?.parse().ok()?;
    // SAFETY: asking for the flags of any number is harmless.
    if unsafe { libc::fcntl(raw, libc::F_GETFD) } != 0 {
        return None;
    }
    // SAFETY: the descriptor is open, and nothing else in the process owns what the launcher passed.
    let fd = unsafe { BorrowedFd::borrow_raw(raw) };
    let connected = net::sockopt::socket_type(fd) == Ok(SocketType::STREAM) && net::getpeername(fd).is_ok();
    connected.then_some(fd)
}

/// The descriptor of that number, if it is a memfd with these seals.
pub fn sealed(raw: RawFd, seals: SealFlags) -> Option<BorrowedFd<'static>> {
    // SAFETY: asking for the seals of any number is harmless. With the launcher's, it is the file that we inherited.
    unsafe {
        let found = libc::fcntl(raw, libc::F_GET_SEALS);
        (found > 0 && found as u32 & seals.bits() == seals.bits()).then(|| BorrowedFd::borrow_raw(raw))
    }
}

/// Whether the other end of a socket has yet to read some of what we have sent.
pub fn has_unread_bytes(socket: BorrowedFd<'_>) -> bool {
    let mut bytes: c_int = 0;
    // SAFETY: this request writes one integer.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) == 0 && bytes > 0 }
}
