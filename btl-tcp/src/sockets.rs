//! The socket options and limits that no library has a safe call for.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::Socket;

/// Lets `connect` choose the port of a socket that is then bound to port 0. Calls to different peers can so share one.
pub fn defer_port(socket: &Socket) -> io::Result<()> {
    let (on, len) = (1 as libc::c_int, size_of::<libc::c_int>() as u32);
    // SAFETY: the kernel reads one integer.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_IP,
            libc::IP_BIND_ADDRESS_NO_PORT,
            (&raw const on).cast(),
            len,
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Whether bytes are waiting, and the peer's kernel has not been heard from for so long.
pub fn waits_in_silence(socket: &Socket, silence: Duration) -> bool {
    // SAFETY: all zeros is a valid `tcp_info`, and each call writes only within what it is given.
    unsafe {
        let (mut info, mut len): (libc::tcp_info, _) = (std::mem::zeroed(), size_of::<libc::tcp_info>() as u32);
        let (descriptor, mut queued) = (socket.as_raw_fd(), 0 as libc::c_int);
        libc::getsockopt(descriptor, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len) == 0
            && Duration::from_millis(info.tcpi_last_ack_recv.into()) >= silence
            && libc::ioctl(descriptor, libc::TIOCOUTQ, &mut queued) == 0
            && queued > 0
    }
}

/// Each peer takes a descriptor, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
