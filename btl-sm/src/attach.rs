//! Cross-memory attach: the kernel copies between the buffers of two processes.

use libc::iovec;

use crate::address::Address;

#[derive(Clone, Copy)]
pub enum Direction {
    FromPeer,
    ToPeer,
}

/// Lets the other ranks attach where Yama allows that only to a process's ancestors.
pub fn admit_siblings() {
    if let Some(launcher) = rustix::process::getppid() {
        // Without Yama this fails, and is not needed.
        let _ = rustix::process::set_ptracer(rustix::process::PTracer::ProcessID(launcher));
    }
}

/// Whether attaching is allowed, and reaches the right process.
pub fn works(peer: &Address) -> bool {
    let mut cookie = 0u64;
    // SAFETY: the local range is `cookie`.
    let copied = unsafe { copy(peer, Direction::FromPeer, (&raw mut cookie).cast(), peer.cookie_at, 8) };
    copied && cookie == peer.ticket().cookie()
}

/// Copies `len` bytes, and says whether all of them could be.
///
/// # Safety
/// The local range must be valid for the direction.
pub unsafe fn copy(peer: &Address, direction: Direction, local: *mut u8, remote: u64, len: usize) -> bool {
    let call = match direction {
        Direction::FromPeer => libc::process_vm_readv,
        Direction::ToPeer => libc::process_vm_writev,
    };
    let here = iovec { iov_base: local.cast(), iov_len: len };
    let there = iovec { iov_base: remote as *mut _, iov_len: len };
    // SAFETY: the caller vouches for the local range, and the kernel checks the remote one.
    unsafe { call(peer.ticket().pid() as libc::pid_t, &here, 1, &there, 1, 0) == len as isize }
}
