//! Turns the signals that `mpiexec` handles into reads from a descriptor.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGUSR1, SIGUSR2};

pub struct Signals {
    fd: OwnedFd,
    /// The mask that we started with, which ranks get back.
    pub original: libc::sigset_t,
}

impl Signals {
    pub fn take_over() -> io::Result<Self> {
        // SAFETY: all zeros is a valid set and a valid action, and `signalfd` returns a new descriptor.
        unsafe {
            let (mut set, mut original, mut hangup) = std::mem::zeroed();
            for signal in [SIGALRM, SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGUSR1, SIGUSR2] {
                libc::sigaddset(&mut set, signal);
            }
            libc::sigaddset(&mut set, super::status::SIGNAL);
            // Under nohup a hang-up stays ignored.
            if libc::sigaction(SIGHUP, null(), &mut hangup) == 0 && hangup.sa_sigaction != libc::SIG_IGN {
                libc::sigaddset(&mut set, SIGHUP);
            }
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &set, &mut original);
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self { fd: OwnedFd::from_raw_fd(fd), original }),
            }
        }
    }

    pub fn next(&self) -> Option<c_int> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.fd, &mut record).ok()?;
        record.first_chunk().map(|number| c_int::from_ne_bytes(*number))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Sets the calling thread's mask. It is safe between `fork` and `exec`.
pub fn set_mask(mask: &libc::sigset_t) {
    // SAFETY: the set is valid.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, mask, null_mut()) };
}

/// Signals a process, or with a negative number a group, that may have gone.
pub fn send(target: i32, signal: c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(target, signal) };
}

pub fn describe(signal: c_int) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM",
        "TERM",
    ];
    // SAFETY: `strsignal` returns a C string, which is copied before the next call.
    let meaning = unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy();
    let name = NAMES.get((signal as usize).wrapping_sub(1)).map(|name| format!("SIG{name}, ")).unwrap_or_default();
    format!("signal {signal} ({name}{meaning})")
}
