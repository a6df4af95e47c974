//! The special addresses. Fortran has them as variables, which are recognized by where they lie.

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

pub use crate::blocks::usual;
use crate::{Pointer, blocks, c, read, write};

#[inline(always)]
fn is(at: Pointer, places: impl AsRef<[Pointer]>) -> bool {
    places.as_ref().contains(&at)
}

/// What [`usual`] does, at less cost, for a buffer.
#[inline(always)]
pub fn usual_buffer(at: Pointer) -> Pointer {
    if is(at, blocks::unusual_buffers()) { usual(at) } else { at }
}

#[inline]
pub fn buffer(at: Pointer) -> Pointer {
    if is(at, blocks::bottom()) {
        c::BOTTOM as Pointer
    } else if is(at, blocks::in_place()) {
        c::IN_PLACE as Pointer
    } else if is(at, blocks::automatic()) {
        AUTOMATIC.store(at, Relaxed);
        c::BUFFER_AUTOMATIC as Pointer
    } else {
        at
    }
}

/// Which of the variables for `MPI_BUFFER_AUTOMATIC` the program has passed last.
static AUTOMATIC: AtomicPtr<u8> = AtomicPtr::new(null_mut());

/// Gives Fortran's `MPI_BUFFER_AUTOMATIC` where C has returned its own.
pub unsafe fn restore_automatic(result: Pointer) {
    if read::<isize>(result) == c::BUFFER_AUTOMATIC {
        let last = AUTOMATIC.load(Relaxed);
        write(result, if last.is_null() { blocks::automatic().as_ref()[0] } else { last });
    }
}

fn ignored_statuses() -> [Pointer; 2] {
    [blocks::status().as_ref()[0], blocks::statuses().as_ref()[0]]
}

/// Programs mix up the two names, and C has one value for both.
#[inline]
pub fn status(at: Pointer) -> Pointer {
    if is(at, blocks::status()) || is(at, blocks::statuses()) { c::STATUS_IGNORE as Pointer } else { at }
}

pub fn error_codes(at: Pointer) -> Pointer {
    if is(at, blocks::error_codes()) { null_mut() } else { at }
}

pub fn weights(at: Pointer) -> Pointer {
    if is(at, blocks::unweighted()) {
        c::UNWEIGHTED as Pointer
    } else if is(at, blocks::no_weights()) {
        c::WEIGHTS_EMPTY as Pointer
    } else {
        at
    }
}

pub fn is_no_arguments(at: Pointer) -> bool {
    is(at, blocks::no_arguments())
}

unsafe extern "C" {
    static mut MPI_F_STATUS_IGNORE: Pointer;
    static mut MPI_F_STATUSES_IGNORE: Pointer;
    static mut MPI_F08_STATUS_IGNORE: Pointer;
    static mut MPI_F08_STATUSES_IGNORE: Pointer;
}

/// Tells C code what Fortran passes for an ignored status, whichever language then starts MPI.
extern "C" fn publish() {
    // SAFETY: the loader runs this alone, before any code that could pass such a status.
    unsafe {
        [MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE] = ignored_statuses();
        [MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE] = ignored_statuses();
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static PUBLISH: extern "C" fn() = publish;
