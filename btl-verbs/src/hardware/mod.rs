//! libibverbs and librdmacm behind owning types. Apart from the signatures of `Rdma`, all of the crate's `unsafe` is in here.
//!
//! An object keeps alive those that it was made from, so they are destroyed in a valid order. The device touches only
//! registered memory. Callers leave a buffer alone from the time that they post it until its completion.

mod cm;
mod device;
mod memory;
mod queue_pair;
mod queues;

use std::any::Any;
use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

pub use cm::{Dialer, DialerEvent};
pub use device::{Device, Incident};
pub use memory::{Key, Pinner, Slots, fill_with};
pub use queue_pair::{Action, Bytes, Destination, QueuePair, Receives, Work};
pub use queues::{Completion, CompletionQueue, ReceiveQueue};
use railmpi_btl_api::Error;
use railmpi_rdma_core_sys as sys;

static LIBRARY: OnceLock<Result<sys::Verbs, Error>> = OnceLock::new();

fn load() -> Result<&'static sys::Verbs, Error> {
    let open = || {
        // SAFETY: the library's initializers ask nothing of us, and it is never unloaded.
        let verbs = unsafe { sys::Verbs::new(sys::SONAME) }
            .map_err(|cause| Error::new(format!("{cause}; install libibverbs and its providers (rdma-core)")))?;
        // SAFETY: neither call takes an argument. A failure means that another user of the library came first.
        unsafe {
            // Recent kernels copy pinned pages for a child. On others those pages must be kept from it.
            if verbs.ibv_is_fork_initialized.is_err() || verbs.ibv_is_fork_initialized() == sys::IBV_FORK_DISABLED {
                verbs.ibv_fork_init();
            }
        }
        Ok(verbs)
    };
    LIBRARY.get_or_init(open).as_ref().map_err(Error::clone)
}

fn verbs() -> &'static sys::Verbs {
    load().expect("a device was opened, so the library is there")
}

/// For calls that return an error number.
#[inline]
fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        ..0 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code)),
    }
}

/// # Safety
/// `text` is a C string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

pub fn status_name(status: sys::ibv_wc_status) -> String {
    // SAFETY: the call returns a constant string for any number.
    unsafe { string(verbs().ibv_wc_status_str(status)) }
}

type Parent = Arc<dyn Any + Send + Sync>;

/// One object of the library.
struct Handle<T> {
    object: NonNull<T>,
    destroy: unsafe fn(&sys::Verbs, *mut T) -> c_int,
    owner: u32,
    _parents: [Option<Parent>; 2],
}

// SAFETY: both libraries are thread-safe. The users of a thread domain, for which they are not, take turns.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// `object` has just been created from `parents`, or is null with `errno` set. `destroy` is its destructor.
    unsafe fn new(
        object: *mut T,
        destroy: unsafe fn(&sys::Verbs, *mut T) -> c_int,
        parents: [Option<Parent>; 2],
    ) -> io::Result<Self> {
        let object = NonNull::new(object).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { object, destroy, owner: std::process::id(), _parents: parents })
    }

    #[inline]
    fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // A child process shares the device's descriptor, and would destroy its parent's object.
        if self.owner == std::process::id() {
            // SAFETY: nothing that was made from the object is left.
            unsafe { (self.destroy)(verbs(), self.raw()) };
        }
    }
}
