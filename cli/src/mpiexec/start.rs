//! Starts the process of one rank, and ties a job's processes to our own life.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, anyhow};
use rustix::io::FdFlags;
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::thread::CpuSet;

use super::options::{Program, Variables};
use super::{output, signals};

#[derive(Debug)]
pub struct NotFound(OsString);

impl std::fmt::Display for NotFound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot find the program {}; check its name and that it is executable", self.0.display())
    }
}

impl std::error::Error for NotFound {}

/// Looks in the program's own path, `PATH`, its working directory and ours. A name with a slash skips the first two.
pub fn locate(program: &Program) -> Result<PathBuf, NotFound> {
    let own = program.env.iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| value.clone());
    let searched = [program.path.clone(), own.or_else(|| std::env::var_os("PATH"))];
    let bare = !program.name.as_encoded_bytes().contains(&b'/');
    let folders = searched.iter().flatten().filter(|_| bare).flat_map(std::env::split_paths);
    let folders = folders.chain(program.wdir.clone()).chain([".".into()]);
    folders
        .filter_map(|folder| std::path::absolute(program.base.join(folder).join(&program.name)).ok())
        .find(|path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok())
        .ok_or_else(|| NotFound(program.name.clone()))
}

/// The variables that make a program built for MPICH load our libraries, if the audit library is installed.
pub fn redirection(program: &Program) -> Variables {
    let Ok(lib) = crate::prefix::find().map(|prefix| prefix.join("lib")) else { return Vec::new() };
    let audit = lib.join("librailmpi_audit.so");
    if !audit.is_file() {
        return Vec::new();
    }
    let prepend = |name: &str, mut value: OsString, divider: &str| {
        let inherited = std::env::var_os(name).unwrap_or_default();
        if inherited.as_encoded_bytes().starts_with(value.as_encoded_bytes()) {
            value = inherited;
        } else if !inherited.is_empty() {
            value.extend([divider.into(), inherited]);
        }
        (name.into(), value)
    };
    // With any audit library, the clean-up that valgrind asks of glibc makes invalid frees.
    if std::path::Path::new(&program.name).ends_with("valgrind") {
        return vec![prepend("LD_LIBRARY_PATH", lib.into(), ":")];
    }
    vec![prepend("LD_AUDIT", audit.into(), ":"), prepend("VALGRIND_OPTS", "--run-libc-freeres=no".into(), " ")]
}

/// A pipe that the ranks inherit. When our end closes, even through SIGKILL, the kernel kills their process group.
pub struct Lifeline {
    pub theirs: OwnedFd,
    _ours: OwnedFd,
}

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        output::pipe().map(|(theirs, _ours)| Self { theirs, _ours })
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
    pub mask: libc::sigset_t,
    pub open_files: Rlimit,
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
        let ((pmi, far), (stdout, out), (stderr, err)) = (UnixStream::pair()?, output::terminal()?, output::pipe()?);
        let kept = [far.as_raw_fd(), inherited[0].as_raw_fd(), inherited[1].as_raw_fd()];
        let parent = process::getpid();
        let prepare = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(parent) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            for fd in kept {
                // SAFETY: the descriptors stay open until the child has started.
                rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::empty())?;
            }
            // A rank that cannot be bound still runs correctly.
            _ = mask.map(|mask| rustix::thread::sched_setaffinity(None, &mask));
            _ = process::setrlimit(Resource::Nofile, original.open_files);
            signals::set_mask(&original.mask);
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls.
        let child =
            unsafe { command.pre_exec(prepare) }.env("PMI_FD", kept[0].to_string()).stdout(out).stderr(err).spawn()?;
        Ok(Started { pid: child.id() as i32, pmi, stdout, stderr })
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
