//! Waiting on an epoll set. rustix leaves the call's last argument unset, which Valgrind reports in users' programs.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::event::epoll::Event;

/// The events that came within `limit`, which is rounded up to milliseconds. A signal ends the wait with none.
pub fn wait<'a>(set: BorrowedFd<'_>, room: &'a mut [MaybeUninit<Event>], limit: Option<Duration>) -> &'a [Event] {
    let milliseconds =
        limit.map_or(-1, |limit| i32::try_from(limit.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX));
    // SAFETY: the kernel writes at most `room.len()` events, which have its layout, and says how many.
    unsafe {
        let count = libc::epoll_wait(set.as_raw_fd(), room.as_mut_ptr().cast(), room.len() as i32, milliseconds);
        std::slice::from_raw_parts(room.as_ptr().cast(), count.max(0) as usize)
    }
}
