//! The process-wide state: one [`Mpi`], which the world and all sessions share.
//!
//! It starts with the first of them. Ending it involves all ranks, so when the last session closes it stays for the
//! next one, and shuts down when the process exits. `MPI_Finalize` with no session open ends it at once, and a later
//! session then starts a successor.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use railmpi_btl_api::{Param, Settings};
use railmpi_mpi::{Mpi, Options, Result, bail};

use crate::abi::{Abi, ThreadLevel};
use crate::system::{self, Latest};

static MPI: Latest<Mpi> = Latest::new();
static SHARED: Latest<Arc<Mpi>> = Latest::new();
static USE: Mutex<Use> = Mutex::new(Use { users: 0, ended: false, exiting: false, pid: 0 });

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
    /// Whether the exit handler has run. Later ones, and destructors, may still open and close sessions.
    exiting: bool,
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
pub fn started() -> Option<&'static Mpi> {
    MPI.get()
}

/// The instance, for a call that needs it.
#[inline(always)]
pub fn mpi() -> Result<&'static Mpi> {
    let Some(mpi) = MPI.get() else { bail!(Other, "MPI_Init has not been called") };
    Ok(mpi)
}

/// The same, for a call that keeps it.
pub fn shared() -> Result<&'static Arc<Mpi>> {
    mpi().map(|_| SHARED.get().expect("it is set first"))
}

fn start<A: Abi>(user: User) -> Result<Arc<Mpi>> {
    crate::rivals::check::<A>()?;
    let mut options = Options::from_environment(railmpi::plugins())?;
    options.mpiexec = system::library_folder().map_or(options.mpiexec, |folder| folder.join("../bin/mpiexec"));
    apply_written(&mut options.settings);
    let mpi = if user == User::World { Mpi::start(options) } else { Mpi::start_alone(options) }?;
    railmpi_runtime::crash::install(mpi.label());
    system::at_exit(at_exit);
    Ok(mpi)
}

extern "C" fn at_exit() {
    let Some(mut state) = USE.try_lock() else { return };
    state.exiting = true;
    let is_first = |mpi: &&Mpi| mpi.job().me.rank == 0 && state.pid == std::process::id();
    if LEVEL.get().is_none() && started().filter(is_first).is_some_and(|mpi| mpi.wanted_tools() != [None, None]) {
        railmpi_runtime::tell("the profile and the check begin at MPI_Init, and this program has only had sessions");
    }
    if state.users == 0
        && state.pid == std::process::id()
        && let Err(cause) = state.end()
    {
        railmpi_runtime::tell(cause);
    }
}

impl Use {
    fn end(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.ended, true) { Ok(()) } else { shared()?.shut_down() }
    }
}

/// Sessions alone have every level.
pub fn thread_level() -> Result<ThreadLevel> {
    mpi().map(|_| LEVEL.get().copied().unwrap_or(ThreadLevel::Multiple))
}

/// Counts one more user, and starts the instance for the first.
pub fn enter<A: Abi>(user: User) -> Result<&'static Arc<Mpi>> {
    let mut state = USE.lock();
    if MPI.get().is_none() || state.ended {
        // Objects that the program has not freed may still refer to the last one, so none is ever dropped.
        let mpi: &Arc<Mpi> = Box::leak(Box::new(MPI.get().map_or_else(|| start::<A>(user), Mpi::successor)?));
        SHARED.set(mpi);
        MPI.set(mpi);
        (state.ended, state.pid) = (false, std::process::id());
    }
    state.users += 1;
    drop(state);
    if user == User::World {
        mpi()?.await_job("MPI_Init")?;
    }
    shared()
}

/// Counts one user less.
pub fn leave(user: User) -> Result<()> {
    mpi()?.drain(if user == User::World { "MPI_Finalize" } else { "MPI_Session_finalize" });
    let mut state = USE.lock();
    state.users -= 1;
    let is_last_chance = state.exiting && state.pid == std::process::id();
    if state.users == 0 && (user == User::World || is_last_chance) { state.end() } else { Ok(()) }
}
