//! The process-wide state: one [`Mpi`], which the world and all sessions share.
//!
//! It starts with the first of them. A launcher lets a process join its job only once, so when the last session closes
//! the instance stays, for the next one, and shuts down when the process exits.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use railmpi_mpi::{Mpi, Options, Result, bail, ensure};

use crate::abi::Abi;

static MPI: OnceLock<Arc<Mpi>> = OnceLock::new();
static USE: Mutex<Use> = Mutex::new(Use { users: 0, ended: false, pid: 0 });

struct Use {
    /// The open sessions, and the world.
    users: usize,
    ended: bool,
    /// A child that `fork` has made runs the exit handlers too, and must leave the job alone.
    pid: u32,
}

/// Who uses the instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum User {
    World,
    Session,
}

/// The instance, if it has been started.
#[inline(always)]
pub fn started() -> Option<&'static Arc<Mpi>> {
    MPI.get()
}

/// The instance, for a call that needs it.
#[inline(always)]
pub fn mpi() -> Result<&'static Arc<Mpi>> {
    let Some(mpi) = MPI.get() else { bail!(Other, "MPI_Init has not been called") };
    Ok(mpi)
}

/// The `mpiexec` of the tree that this library is in.
fn own_mpiexec() -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, and its file name is a C string once the call has succeeded.
    let library = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr((&raw const MPI).cast(), &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(Path::new(OsStr::from_bytes(library.to_bytes())).parent()?.join("../bin/mpiexec"))
}

fn start<A: Abi>() -> Result<Arc<Mpi>> {
    // SAFETY: the name is a C string, and nothing is loaded.
    let rival = unsafe { libc::dlopen(A::RIVAL.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    ensure!(
        rival.is_null(),
        Other,
        "this process has loaded both libmpi_abi.so.1 and libmpi.so.12, whose handles do not mix; build all its \
         parts for one ABI (mpicc --abi=mpich builds for libmpi.so.12)"
    );
    let mut options = Options::from_environment(railmpi::plugins())?;
    options.mpiexec = own_mpiexec().unwrap_or(options.mpiexec);
    crate::calls::tools::controls::apply_written(&mut options.settings);
    let mpi = Mpi::start(options)?;
    railmpi_runtime::crash::install(mpi.label());
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(at_exit) };
    Ok(mpi)
}

extern "C" fn at_exit() {
    let Some(mut state) = USE.try_lock() else { return };
    if state.users == 0
        && state.pid == std::process::id()
        && let Err(cause) = state.end()
    {
        railmpi_runtime::tell(cause);
    }
}

impl Use {
    fn end(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.ended, true) { Ok(()) } else { mpi()?.shut_down() }
    }
}

/// Counts one more user, and starts the instance for the first.
pub fn enter<A: Abi>() -> Result<&'static Arc<Mpi>> {
    let mut state = USE.lock();
    ensure!(
        !state.ended,
        Other,
        "MPI_Finalize has ended this process's part in the job; to use MPI again after it, open a session before it"
    );
    if MPI.get().is_none() {
        let mpi = start::<A>()?;
        MPI.get_or_init(|| mpi);
        state.pid = std::process::id();
    }
    state.users += 1;
    mpi()
}

/// Counts one user less.
pub fn leave(user: User) -> Result<()> {
    mpi()?.drain(if user == User::World { "MPI_Finalize" } else { "MPI_Session_finalize" });
    let mut state = USE.lock();
    state.users -= 1;
    if state.users == 0 && user == User::World { state.end() } else { Ok(()) }
}
