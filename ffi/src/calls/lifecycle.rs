//! The world: its start, its end, and the abrupt end of the job.

use std::sync::OnceLock;
use std::thread::ThreadId;

use railmpi_mpi::{Comm, Result, ensure};

use super::buffered::{Owner, Process};
use super::communicator::{CommRef, Communicator};
use super::{attributes, world};
use crate::abi::{Abi, ThreadLevel};
use crate::handle::Object;
use crate::kind::pointers::Word;
pub use crate::state::thread_level;
use crate::state::{self, User};

static MAIN_THREAD: OnceLock<ThreadId> = OnceLock::new();

pub fn init<A: Abi>(argc: Word, argv: Word) -> Result<()> {
    init_thread::<A>(argc, argv, ThreadLevel::Single).map(drop)
}

/// Every level is granted, and none costs anything until a second thread calls.
pub fn init_thread<A: Abi>(_: Word, _: Word, level: ThreadLevel) -> Result<ThreadLevel> {
    ensure!(MAIN_THREAD.get().is_none(), Other, "MPI_Init has been called already");
    let mpi = state::enter::<A>(User::World)?;
    super::infos::note_start::<A>(mpi, Some(level));
    if level == ThreadLevel::Multiple {
        mpi.allow_callbacks_anywhere();
    }
    let comms = [(Comm::world(mpi), A::COMM_WORLD), (Comm::myself(mpi), A::COMM_SELF)];
    let comms = comms.map(|(comm, handle)| Object::predefined(Communicator::new(comm), handle));
    state::LEVEL.get_or_init(|| level);
    MAIN_THREAD.get_or_init(|| std::thread::current().id());
    world::begin(comms)?;
    crate::tooling::start::<A>(world::world()?)?;
    Ok(level)
}

pub fn finalize() -> Result<()> {
    let (world, myself) = (world::world()?, world::myself()?);
    attributes::delete_all(myself)?;
    attributes::delete_all(world)?;
    railmpi_tools::finish();
    for buffer in [Process.buffer(), world.buffer(), myself.buffer()] {
        buffer.detach(world.mpi());
    }
    state::leave(User::World)?;
    world::end();
    Ok(())
}

pub fn is_initialized() -> Result<bool> {
    Ok(MAIN_THREAD.get().is_some())
}

pub fn is_finalized() -> Result<bool> {
    Ok(world::has_ended())
}

pub fn is_main_thread() -> Result<bool> {
    MAIN_THREAD.get().map(|main| *main == std::thread::current().id()).ok_or_else(world::no_world)
}

pub fn abort(comm: Result<CommRef>, code: i32) -> Result<()> {
    if comm.is_ok_and(|comm| comm.mpi().tolerates_faults() && comm.size() == 1 && !comm.is_inter()) {
        crate::system::flush_streams();
        railmpi_runtime::crash::exit_at_once(railmpi_runtime::launcher::exit_status(code));
    }
    crate::raise::end_job(code, &format!("the program has called MPI_Abort with code {code}"))
}
