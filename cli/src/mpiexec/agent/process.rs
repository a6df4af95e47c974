//! Starts the process of one rank or of one starter, and ties it to our own life.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};
use rustix::io::FdFlags;
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::thread::CpuSet;

use super::streams;
use crate::mpiexec::protocol::App;
use crate::mpiexec::signals;

#[derive(Debug)]
pub struct NotFound(OsString);

impl std::fmt::Display for NotFound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot find the program {}; check its name and that it is executable", self.0.display())
    }
}

impl std::error::Error for NotFound {}

/// Looks in the program's own path, `PATH`, its working directory and ours. A name with a slash skips the first two.
pub fn locate(app: &App, path: Option<&OsString>) -> Result<PathBuf, NotFound> {
    let bare = !app.name.as_encoded_bytes().contains(&b'/');
    let folders = app.path.iter().chain(path).filter(|_| bare).flat_map(std::env::split_paths);
    let folders = folders.chain(app.wdir.iter().map(Into::into)).chain([".".into()]);
    folders
        .filter_map(|folder| std::path::absolute(Path::new(&app.base).join(folder).join(&app.name)).ok())
        .find(|path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok())
        .ok_or_else(|| NotFound(app.name.clone()))
}

/// A pipe that the ranks inherit. When our end closes, even through SIGKILL, the kernel kills their process group.
pub struct Lifeline {
    pub theirs: OwnedFd,
    _ours: OwnedFd,
}

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        streams::pipe().map(|(theirs, _ours)| Self { theirs, _ours })
    }

    pub fn tie(&self, group: i32) {
        const F_SETSIG: i32 = 10;
        for (command, value) in [(libc::F_SETOWN, -group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)] {
            // SAFETY: these commands take a number, and the descriptor is ours.
            unsafe { libc::fcntl(self.theirs.as_raw_fd(), command, value) };
        }
    }
}

/// What we have changed about ourselves, and ranks must not inherit.
#[derive(Clone, Copy)]
pub struct Original {
    mask: libc::sigset_t,
    open_files: Rlimit,
}

impl Original {
    /// Takes all the descriptors that we may have. `mask` is the signal mask that we started with.
    pub fn raise_limits(mask: libc::sigset_t) -> Self {
        let open_files = process::getrlimit(Resource::Nofile);
        _ = process::setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        Self { mask, open_files }
    }

    /// Runs a child that dies with us, and that first calls `prepare`.
    ///
    /// # Safety
    /// `prepare` only makes system calls.
    unsafe fn spawn(
        self,
        command: &mut Command,
        mut prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<i32> {
        let parent = process::getpid();
        let in_child = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(parent) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            prepare()?;
            _ = process::setrlimit(Resource::Nofile, self.open_files);
            signals::set_mask(&self.mask);
            Ok(())
        };
        // SAFETY: `in_child` only makes system calls.
        Ok(unsafe { command.pre_exec(in_child) }.spawn()?.id() as i32)
    }
}

/// Runs a tool that starts agents. In a session of its own it has no terminal to ask on, and gets no Ctrl-C.
pub fn starter(mut command: Command, original: Original) -> io::Result<i32> {
    // SAFETY: `setsid` is a system call.
    unsafe { original.spawn(&mut command, || Ok(process::setsid().map(drop)?)) }
}

pub struct Started {
    pub pid: i32,
    pub pmi: UnixStream,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// Runs `command` on `cpus`, with a connection to us and the `inherited` descriptors.
pub fn rank(
    mut command: Command,
    cpus: Option<&[usize]>,
    inherited: [BorrowedFd<'_>; 2],
    original: Original,
) -> Result<Started> {
    let name = command.get_program().to_owned();
    let mask = cpus.map(|cpus| {
        let mut mask = CpuSet::new();
        cpus.iter().for_each(|cpu| mask.set(*cpu));
        mask
    });
    let mut start = || -> io::Result<_> {
        let ((pmi, far), (stdout, out), (stderr, err)) = (UnixStream::pair()?, streams::terminal()?, streams::pipe()?);
        let kept = [far.as_raw_fd(), inherited[0].as_raw_fd(), inherited[1].as_raw_fd()];
        let prepare = move || {
            for fd in kept {
                // SAFETY: the descriptors stay open until the child has started.
                rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::empty())?;
            }
            // A rank that cannot be bound still runs correctly.
            _ = mask.map(|mask| rustix::thread::sched_setaffinity(None, &mask));
            Ok(())
        };
        command.env("PMI_FD", kept[0].to_string()).stdout(out).stderr(err);
        // SAFETY: `prepare` only makes system calls.
        let pid = unsafe { original.spawn(&mut command, prepare) }?;
        Ok(Started { pid, pmi, stdout, stderr })
    };
    start().map_err(|error| {
        let advice = match error.raw_os_error() {
            Some(libc::EMFILE) => "; each rank takes three open files, so raise `ulimit -Hn`",
            Some(libc::EAGAIN) => "; raise the limit on processes with `ulimit -u`",
            _ => "",
        };
        anyhow!("cannot start {}: {error}{advice}", name.display())
    })
}
