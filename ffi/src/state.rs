//! The process-wide state: one [`Mpi`], which the world and all sessions share.
//!
//! It starts with the first of them. A launcher lets a process join its job only once, so when the last session closes
//! the instance stays, for the next one, and shuts down when the process exits.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use railmpi_btl_api::{Param, Settings};
use railmpi_mpi::{Mpi, Options, Result, bail, ensure};

use crate::abi::{Abi, ThreadLevel};
use crate::system;

static MPI: OnceLock<Arc<Mpi>> = OnceLock::new();
static USE: Mutex<Use> = Mutex::new(Use { users: 0, ended: false, pid: 0 });

/// The thread level that `MPI_Init` has granted.
pub static LEVEL: OnceLock<ThreadLevel> = OnceLock::new();
/// The parameters that the program has written through `MPI_T`, which beat every other source.
pub static WRITTEN: Mutex<Vec<(&'static Param, String)>> = Mutex::new(Vec::new());

pub fn apply_written(settings: &mut Settings) {
    WRITTEN
        .lock()
        .iter()
        .for_each(|(param, value)| settings.set(param, value).expect("it was checked when it was written"));
}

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

fn start<A: Abi>() -> Result<Arc<Mpi>> {
    ensure!(
        !system::is_loaded(A::RIVAL),
        Other,
        "this process has loaded both libmpi_abi.so.1 and libmpi.so.12, whose handles do not mix; build all its \
         parts for one ABI (mpicc --abi=mpich builds for libmpi.so.12)"
    );
    let mut options = Options::from_environment(railmpi::plugins())?;
    options.mpiexec = system::library_folder().map_or(options.mpiexec, |folder| folder.join("../bin/mpiexec"));
    apply_written(&mut options.settings);
    let mpi = Mpi::start(options)?;
    railmpi_runtime::crash::install(mpi.label());
    system::at_exit(at_exit);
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

/// Sessions alone have every level.
pub fn thread_level() -> Result<ThreadLevel> {
    mpi().map(|_| LEVEL.get().copied().unwrap_or(ThreadLevel::Multiple))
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
