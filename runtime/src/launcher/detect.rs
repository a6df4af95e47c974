//! Finds out which launcher started this process, to join its job or to abort it.
//!
//! A program that a rank starts inherits the rank's variables, but must not take its place. So a rank claims its
//! identity by binding an abstract socket name, on which it never listens. Whoever finds the name taken is alone.

use std::env::var_os;
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use railmpi_btl_api::Error;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, FdFlags};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use super::pmi1::Pmi1;
use super::pmix::Pmix;
use super::singleton::Singleton;
use super::{Launcher, exit_status, job_id, pmix_library};
use crate::variables::{JOB, parsed};

/// The connection to a PMI-1 launcher. It is never closed, so that [`abort`] can always use it.
static LAUNCHER_FD: AtomicI32 = AtomicI32::new(-1);
/// Whether this process has taken its place in a launcher's job.
static JOINED: AtomicBool = AtomicBool::new(false);

/// Variables that give the size of a job, with what to do if they are all that a launcher offers.
const SIZES: [(&str, &str); 4] = [
    ("PMI_SIZE", "let the programs between the launcher and this one pass the descriptor PMI_FD on"),
    ("SLURM_STEP_NUM_TASKS", "start it with `srun --mpi=pmi2` or `srun --mpi=pmix`"),
    ("OMPI_COMM_WORLD_SIZE", "start it with railmpi's mpiexec"),
    ("PALS_LOCAL_SIZE", "start it with a launcher that offers PMI-1 or PMIx"),
];

/// Joins the job of this process. Under a launcher that is possible once, so keep the result.
///
/// # Errors
/// The launcher does not answer, or this is one of several tasks with no way to find the others.
pub fn connect() -> Result<Box<dyn Launcher>, Error> {
    if JOINED.load(Ordering::Relaxed) {
        return Err(Error::new("this process has joined its job before, and the launcher admits it only once"));
    }
    let several = SIZES.iter().find_map(|(name, advice)| Some((parsed(name).filter(|size: &u32| *size > 1)?, advice)));
    let (fd, port, pmix) = (inherited_fd(), parsed::<String>("PMI_PORT"), var_os("PMIX_NAMESPACE").is_some());
    let launched = fd.is_some() || port.is_some() || pmix || several.is_some();
    if !launched || !claim_identity() && fd.is_none() {
        return Ok(Box::new(Singleton::new()));
    }
    JOINED.store(true, Ordering::Relaxed);
    if let Some(fd) = fd {
        rustix::io::fcntl_setfd(fd, FdFlags::CLOEXEC).map_err(|error| Error::os("take over PMI_FD", error))?;
        return Ok(Box::new(Pmi1::join(remember(fd)?, None)?));
    }
    if let Some(port) = port {
        let unreachable = |error| Error::os(format_args!("reach the launcher at PMI_PORT={port}"), error);
        let stream = TcpStream::connect(&port).and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        // SAFETY: the descriptor is leaked, and so stays open.
        let fd = unsafe { BorrowedFd::borrow_raw(stream.map_err(unreachable)?.into_raw_fd()) };
        return Ok(Box::new(Pmi1::join(remember(fd)?, Some(parsed("PMI_ID").unwrap_or(0)))?));
    }
    match several {
        Some((size, advice)) if !pmix => {
            Err(Error::new(format!("this process is one of {size} tasks, but has no way to find the others; {advice}")))
        }
        _ => Ok(Box::new(Pmix::join()?)),
    }
}

/// Keeps the connection for [`abort`], and returns a copy for the client.
fn remember(fd: BorrowedFd<'static>) -> Result<std::os::fd::OwnedFd, Error> {
    LAUNCHER_FD.store(std::os::fd::AsRawFd::as_raw_fd(&fd), Ordering::Relaxed);
    fd.try_clone_to_owned().map_err(|error| Error::os("keep the connection to the launcher", error))
}

/// `PMI_FD`, if that is a socket which came from another process through `exec`.
fn inherited_fd() -> Option<BorrowedFd<'static>> {
    // SAFETY: the name is a C string, and the value is read at once. The standard library would take a lock.
    let text = unsafe { libc::getenv(c"PMI_FD".as_ptr()).as_ref().map(|text| std::ffi::CStr::from_ptr(text)) }?;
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

/// Whether no living process has used this one's launcher variables before.
fn claim_identity() -> bool {
    let names = [JOB, "PMI_FD", "PMI_RANK", "PMI_PORT", "PMI_ID", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_URI2"];
    let slurm = ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID"];
    let values: Vec<_> = names.iter().chain(&slurm).map(|name| var_os(name).unwrap_or_default()).collect();
    let identity = job_id(values.join(" ".as_ref()).as_bytes());
    let name = format!("railmpi-rank-{}-{identity:x}", rustix::process::getuid().as_raw());
    let bound = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None).and_then(|fd| {
        net::bind(&fd, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        Ok(fd.into_raw_fd())
    });
    bound != Err(Errno::ADDRINUSE)
}

/// Ends the whole job with this code. It takes no lock of ours, and works at any time and from any thread.
pub fn abort(code: i32) -> ! {
    let status = exit_status(code);
    let fd = match LAUNCHER_FD.load(Ordering::Relaxed) {
        -1 => inherited_fd(),
        // SAFETY: a remembered descriptor is never closed.
        raw => Some(unsafe { BorrowedFd::borrow_raw(raw) }),
    };
    match fd {
        Some(fd) => {
            let request = format!("cmd=abort exitcode={status}\n");
            if net::send(fd, request.as_bytes(), SendFlags::NOSIGNAL).is_ok() {
                // A launcher that saw the exit first would report a crash.
                let patience = Timespec { tv_sec: 1, tv_nsec: 0 };
                _ = rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::RDHUP)], Some(&patience));
            }
        }
        None => pmix_library::abort(status),
    }
    // SAFETY: this ends the process, without the exit handlers that might call MPI.
    unsafe { libc::_exit(status.into()) }
}
