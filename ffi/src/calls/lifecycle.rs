//! The world: its start, its end, and the abrupt end of the job.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;

use railmpi_mpi::{Class, Comm, Error, Mpi, Result, ensure};

use super::buffered::{Owner, Process};
use super::comms::Communicator;
use super::{CommRef, attributes, codes, processes};
use crate::abi::{Abi, CommKey, ThreadLevel};
use crate::handle::Object;
use crate::kind::Word;
use crate::state::{self, User};

struct World {
    comms: [Arc<Object<Communicator>>; 2],
    level: ThreadLevel,
    main_thread: ThreadId,
}

static WORLD: OnceLock<World> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);
/// `MPI_COMM_WORLD`, between `MPI_Init` and `MPI_Finalize`.
static USABLE: AtomicPtr<Object<Communicator>> = AtomicPtr::new(std::ptr::null_mut());

#[cold]
fn no_world() -> Error {
    Error::new(
        Class::Other,
        if FINALIZED.load(Acquire) { "MPI_Finalize has been called" } else { "MPI_Init has not been called" },
    )
}

#[inline(always)]
pub(super) fn usable_world() -> Option<CommRef> {
    // SAFETY: `WORLD` keeps the object for ever.
    unsafe { USABLE.load(Acquire).as_ref() }
}

#[inline(always)]
pub fn world() -> Result<CommRef> {
    usable_world().ok_or_else(no_world)
}

/// `MPI_COMM_WORLD` and `MPI_COMM_SELF`, while they are usable.
pub fn predefined_comms() -> Option<[CommRef; 2]> {
    WORLD.get().filter(|_| !USABLE.load(Acquire).is_null()).map(|world| world.comms.each_ref().map(|comm| &**comm))
}

pub fn myself() -> Result<CommRef> {
    predefined_comms().map(|[_, myself]| myself).ok_or_else(no_world)
}

pub fn init<A: Abi>(argc: Word, argv: Word) -> Result<()> {
    init_thread::<A>(argc, argv, ThreadLevel::Single).map(drop)
}

/// Every level is granted, and none costs anything until a second thread calls.
pub fn init_thread<A: Abi>(_: Word, _: Word, level: ThreadLevel) -> Result<ThreadLevel> {
    ensure!(WORLD.get().is_none(), Other, "MPI_Init has been called already");
    let mpi = state::enter::<A>()?;
    if level == ThreadLevel::Multiple {
        mpi.allow_callbacks_anywhere();
    }
    let comms = [(Comm::world(mpi), A::COMM_WORLD), (Comm::myself(mpi), A::COMM_SELF)];
    let comms = comms.map(|(comm, handle)| Object::predefined(Communicator::new(comm), handle));
    let [world, _] = &WORLD.get_or_init(|| World { comms, level, main_thread: std::thread::current().id() }).comms;
    USABLE.store(Arc::as_ptr(world).cast_mut(), Release);
    processes::meet_parent(world)?;
    Ok(level)
}

pub fn finalize() -> Result<()> {
    let (world, myself) = (world()?, myself()?);
    attributes::delete_all(myself)?;
    attributes::delete_all(world)?;
    for buffer in [Process.buffer(), world.buffer(), myself.buffer()] {
        buffer.detach(world.mpi());
    }
    state::leave(User::World)?;
    FINALIZED.store(true, Release);
    USABLE.store(std::ptr::null_mut(), Release);
    Ok(())
}

pub fn is_initialized() -> Result<bool> {
    Ok(WORLD.get().is_some())
}

pub fn is_finalized() -> Result<bool> {
    Ok(FINALIZED.load(Acquire))
}

pub fn thread_level() -> Result<ThreadLevel> {
    state::mpi().map(|_| WORLD.get().map_or(ThreadLevel::Multiple, |world| world.level))
}

pub fn is_main_thread() -> Result<bool> {
    WORLD.get().map(|world| world.main_thread == std::thread::current().id()).ok_or_else(no_world)
}

/// The address of a predefined attribute's int, if it has a value.
pub fn attribute<A: Abi>(mpi: &Mpi, key: CommKey) -> Option<usize> {
    static VALUES: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
    let value = match key {
        CommKey::TagUb => i32::MAX,
        CommKey::Io => A::ANY_SOURCE,
        CommKey::Host => A::PROC_NULL,
        CommKey::WtimeIsGlobal => 0,
        CommKey::Appnum => mpi.job().appnum? as i32,
        CommKey::UniverseSize => mpi.job().universe? as i32,
        CommKey::Lastusedcode => return Some(codes::last_used::<A>().as_ptr().expose_provenance()),
    };
    VALUES[key as usize].store(value, Relaxed);
    Some(VALUES[key as usize].as_ptr().expose_provenance())
}

/// Prints a last message, and ends every rank. It takes no lock of MPI, so it works from anywhere.
pub fn end_job(code: i32, message: &str) -> ! {
    let unnumbered = || {
        let rank = ["PMI_RANK", "PMIX_RANK"].iter().find_map(|name| std::env::var(name).ok());
        format!("rank {} on {}", rank.as_deref().unwrap_or("0"), railmpi_runtime::host::name())
    };
    let who = state::started().map_or_else(unnumbered, |mpi| mpi.label());
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    railmpi_runtime::tell(format_args!("{who}: {message}"));
    railmpi_runtime::launcher::abort(code)
}

pub fn abort(_: Result<CommRef>, code: i32) -> Result<()> {
    end_job(code, &format!("the program has called MPI_Abort with code {code}"))
}
