//! The communicators that `MPI_Init` makes: the world, the process itself, and the one to its parents.

use std::sync::OnceLock;

use parking_lot::Mutex;
use railmpi_mpi::{Class, ContextId, Error, Result};

use super::communicator::{CommRef, Communicator, NewComm};
use crate::handle::{Object, Shortcut};
use crate::handler::Subject;

static COMMS: OnceLock<[NewComm; 2]> = OnceLock::new();
/// `MPI_COMM_WORLD`, between `MPI_Init` and `MPI_Finalize`.
static USABLE: Shortcut<Communicator> = Shortcut::new();
static ENDED: OnceLock<()> = OnceLock::new();
/// The communicator to the processes that have spawned this one, until the program frees it.
static PARENT: Mutex<Option<NewComm>> = Mutex::new(None);

pub fn begin(comms: [NewComm; 2]) -> Result<()> {
    let [world, _] = COMMS.get_or_init(|| comms);
    USABLE.set(Some(world));
    *PARENT.lock() = world.connect_to_parent()?.map(|parent| Object::new(Communicator::new(parent)));
    Ok(())
}

pub fn end() {
    ENDED.get_or_init(|| ());
    USABLE.set(None);
}

pub fn has_ended() -> bool {
    ENDED.get().is_some()
}

#[cold]
pub fn no_world() -> Error {
    Error::new(Class::Other, if has_ended() { "MPI_Finalize has been called" } else { "MPI_Init has not been called" })
}

#[inline(always)]
pub(super) fn usable_world() -> Option<CommRef> {
    USABLE.get()
}

#[inline(always)]
pub fn world() -> Result<CommRef> {
    usable_world().ok_or_else(no_world)
}

/// `MPI_COMM_WORLD` and `MPI_COMM_SELF`, while they are usable.
pub fn predefined_comms() -> Option<[CommRef; 2]> {
    USABLE.get().and(COMMS.get()).map(|comms| comms.each_ref().map(|comm| &**comm))
}

pub fn myself() -> Result<CommRef> {
    predefined_comms().map(|[_, myself]| myself).ok_or_else(no_world)
}

pub fn forget_parent(comm: CommRef) {
    let parent = PARENT.lock().take_if(|parent| parent.handle() == comm.handle());
    // Every `MPI_Comm_get_parent` has given out the same handle, and one free ends them all.
    while parent.is_some() && comm.users() > 1 {
        comm.retract();
    }
}

pub fn parent() -> Result<Option<NewComm>> {
    Ok(PARENT.lock().clone())
}

/// The communicator of a request or message, unless the program has freed it.
#[cold]
pub fn subject_of_context(context: ContextId) -> Option<Subject> {
    let predefined = predefined_comms().into_iter().flatten().find(|comm| comm.owns_context(context));
    predefined
        .map(Subject::from)
        .or_else(|| Object::<Communicator>::search(|comm| comm.owns_context(context)).map(|comm| (&*comm).into()))
}
