//! Finds out which launcher started this process, to join its job or to abort it.
//!
//! A program that a rank starts inherits the rank's variables, but must not take its place. So a rank claims its
//! identity by binding an abstract socket name, on which it never listens. Whoever finds the name taken is alone.

use std::env::var_os;
use std::io::Write;
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};

use railmpi_btl_api::Error;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, FdFlags};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use super::pmi1::Pmi1;
use super::pmix::Pmix;
use super::singleton::Singleton;
use super::{Launcher, exit_status, job_id, pmix_library};
use crate::inherited;
use crate::variables::{AGENT, JOB, parsed};

/// Whether this process has taken its place in a launcher's job.
static JOINED: AtomicBool = AtomicBool::new(false);

/// Variables that give the size of a job, with what to do if they are all that a launcher offers.
const SIZES: [(&str, &str); 4] = [
    ("SLURM_STEP_NUM_TASKS", "start it with mpiexec, `srun --mpi=pmi2` or `srun --mpi=pmix`"),
    ("PALS_LOCAL_SIZE", "start it with railmpi's mpiexec, or with a launcher that offers PMI-1 or PMIx"),
    ("PMI_SIZE", "start it with a launcher that offers PMI-1 or PMIx"),
    ("OMPI_COMM_WORLD_SIZE", "start it with railmpi's mpiexec"),
];
const CLOSED_DESCRIPTOR: &str = "let the programs between the launcher and this one pass the descriptor PMI_FD on";

/// Joins the job of this process. Under a launcher that is possible once, so keep the result.
///
/// # Errors
/// The launcher does not answer, or this is one of several tasks with no way to find the others.
pub fn connect() -> Result<Box<dyn Launcher>, Error> {
    if JOINED.load(Ordering::Relaxed) {
        return Err(Error::new("this process has joined its job before, and the launcher admits it only once"));
    }
    inherited::fill_standard_streams();
    let several = SIZES.iter().find_map(|(name, advice)| Some((parsed(name).filter(|size: &u32| *size > 1)?, *advice)));
    let (fd, port, pmix) = (inherited::pmi_fd(), parsed::<String>("PMI_PORT"), var_os("PMIX_NAMESPACE").is_some());
    let launched = fd.is_some() || port.is_some() || pmix || several.is_some() || var_os(AGENT).is_some();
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
        let fd = inherited::leak(stream.map_err(unreachable)?.into());
        return Ok(Box::new(Pmi1::join(remember(fd)?, Some(parsed("PMI_ID").unwrap_or(0)))?));
    }
    if pmix {
        return Ok(Box::new(Pmix::join()?));
    }
    if let Some(socket) = call_agent() {
        return Ok(Box::new(Pmi1::join(remember(inherited::leak(socket.into()))?, None)?));
    }
    let Some((size, advice)) = several else { return Ok(Box::new(Singleton::new())) };
    let advice = if var_os("PMI_FD").is_some() { CLOSED_DESCRIPTOR } else { advice };
    Err(Error::new(format!("this process is one of {size} tasks, but has no way to find the others; {advice}")))
}

/// Keeps the connection for [`abort`], and returns a copy for the client.
fn remember(fd: BorrowedFd<'static>) -> Result<OwnedFd, Error> {
    inherited::remember_launcher(fd);
    fd.try_clone_to_owned().map_err(|error| Error::os("keep the connection to the launcher", error))
}

/// A new connection to the agent of our `mpiexec`, in place of the one that a wrapper has closed.
fn call_agent() -> Option<UnixStream> {
    let (name, job, rank) = (parsed::<String>(AGENT)?, parsed::<String>(JOB)?, parsed::<u32>("PMI_RANK")?);
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
    net::sockopt::socket_peercred(&socket).ok().filter(|agent| agent.uid == rustix::process::geteuid())?;
    socket.write_all(format!("cmd=claim kvsname={job} rank={rank}\n").as_bytes()).ok().map(|()| socket)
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
        Ok(inherited::leak(fd))
    });
    bound.err() != Some(Errno::ADDRINUSE)
}

/// Ends the whole job with this code. It takes no lock of ours, and works at any time and from any thread.
pub fn abort(code: i32) -> ! {
    let status = exit_status(code);
    match inherited::launcher() {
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
    crate::crash::exit_at_once(status)
}
