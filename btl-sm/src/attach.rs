//! Cross-memory attach: the kernel copies between the buffers of two processes.

use libc::iovec;
use railmpi_btl_api::host::processor;

use crate::address::Address;

/// A detour passes through this much memory, which stays in the cache.
const DETOUR: usize = 128 << 10;
const PAGE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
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
    let copied =
        unsafe { copy_directly(peer.ticket().pid(), Direction::FromPeer, (&raw mut cookie).cast(), peer.cookie_at, 8) };
    copied && cookie == peer.ticket().cookie()
}

/// Copies `len` bytes, and says whether all of them could be.
///
/// # Safety
/// The local range must be valid for the direction.
pub unsafe fn copy(pid: u32, direction: Direction, local: *mut u8, remote: u64, len: usize) -> bool {
    let here = local.addr() as u64;
    let (from, to) = if direction == Direction::FromPeer { (remote, here) } else { (here, remote) };
    let copy = if len > PAGE && processor::copies_slowly(from, to) { copy_by_detour } else { copy_directly };
    // SAFETY: by the caller's promise.
    unsafe { copy(pid, direction, local, remote, len) }
}

/// The same through memory that lies half a page from both ends.
unsafe fn copy_by_detour(pid: u32, direction: Direction, local: *mut u8, remote: u64, len: usize) -> bool {
    let mut room = Vec::<u8>::with_capacity(len.min(DETOUR) + PAGE);
    let stop = room.as_mut_ptr().wrapping_add((local.addr() + PAGE / 2).wrapping_sub(room.as_ptr().addr()) % PAGE);
    // SAFETY: each piece lies in the local range and fits behind `stop`, where it is written before it is read.
    (0..len).step_by(DETOUR).all(|start| unsafe {
        let (piece, len) = (local.add(start), DETOUR.min(len - start));
        if direction == Direction::ToPeer {
            stop.copy_from_nonoverlapping(piece, len);
        }
        let has_copied = copy_directly(pid, direction, stop, remote.wrapping_add(start as u64), len);
        if has_copied && direction == Direction::FromPeer {
            piece.copy_from_nonoverlapping(stop, len);
        }
        has_copied
    })
}

unsafe fn copy_directly(pid: u32, direction: Direction, local: *mut u8, remote: u64, len: usize) -> bool {
    let call = match direction {
        Direction::FromPeer => libc::process_vm_readv,
        Direction::ToPeer => libc::process_vm_writev,
    };
    let here = iovec { iov_base: local.cast(), iov_len: len };
    let there = iovec { iov_base: remote as *mut _, iov_len: len };
    // SAFETY: the caller vouches for the local range, and the kernel checks the remote one.
    unsafe { call(pid as libc::pid_t, &here, 1, &there, 1, 0) == len as isize }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detour_moves_exactly_its_bytes_and_reports_a_bad_address() {
        let (pid, source) = (std::process::id(), Vec::from_iter((0..2 * DETOUR + 77).map(|at| (at % 251) as u8)));
        for direction in [Direction::FromPeer, Direction::ToPeer] {
            let mut target = vec![0xff; source.len() + 2];
            let (from, to) = (source.as_ptr().cast_mut(), target[1..].as_mut_ptr());
            let (local, remote) = if direction == Direction::FromPeer { (to, from) } else { (from, to) };
            // SAFETY: both ranges have that many bytes, and the source is only read.
            let copy = |remote| unsafe { copy_by_detour(pid, direction, local, remote, source.len()) };
            assert!(copy(remote.expose_provenance() as u64) && !copy(0));
            assert!(target == [&[0xff], &source[..], &[0xff]].concat());
        }
    }
}
