//! Loading libfabric, once and for good, and keeping it away from the program's signals.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use parking_lot::Mutex;
use railmpi_btl_api::Error;
use railmpi_libfabric_sys::{self as sys, Fabric};

pub fn library() -> Result<&'static Fabric, Error> {
    static LIBRARY: OnceLock<Result<Fabric, Error>> = OnceLock::new();
    // SAFETY: the bindings describe the library of this name.
    let load = || unsafe { Fabric::new(sys::SONAME) };
    let explain = |cause| Error::new(format!("cannot load libfabric ({cause}); install it, or set LD_LIBRARY_PATH"));
    LIBRARY.get_or_init(|| load().map_err(explain)).as_ref().map_err(Error::clone)
}

/// # Safety
/// `text` is null or ends with a zero byte.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: by the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// The error of a call that gave `code`, of either sign. `attempt` completes "cannot ...".
pub fn failure(attempt: &str, code: i32) -> Error {
    // SAFETY: the library has a static text for any number.
    let cause = library().map(|library| unsafe { string(library.fi_strerror(code.abs())) }).unwrap_or_default();
    let advice = match code.abs() {
        libc::ENOMEM => "check the limit on locked memory with `ulimit -l`",
        libc::EMFILE => "raise the limit on open files with `ulimit -n`",
        _ => "FI_LOG_LEVEL=warn makes libfabric say more",
    };
    Error::new(format!("cannot {attempt}: {cause}; {advice}"))
}

pub fn check(attempt: &str, code: i32) -> Result<(), Error> {
    if code < 0 { Err(failure(attempt, code)) } else { Ok(()) }
}

/// Sets those of libfabric's variables that the user has not.
pub fn set_defaults(variables: &[(&CStr, &CStr)]) {
    for (name, value) in variables {
        // SAFETY: the C library frees no old entry.
        unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 0) };
    }
}

/// Runs `open`, and then removes the handlers that libfabric, its providers or their libraries have installed.
/// Threads that start meanwhile inherit a full mask, and so never take the program's signals.
pub fn shielded_from_signals<T>(open: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGQUIT, SIGSEGV, SIGTERM};
    // Two at once would take each other's passing handlers for the program's.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    // SAFETY: all zeros is a valid set and a valid action, and what is installed was read from the kernel before.
    unsafe {
        let (mut all, mut mask) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut mask);
        let actions = [SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM].map(|signal| {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, null(), &mut action);
            (signal, action)
        });
        let opened = open();
        for (signal, action) in actions {
            libc::sigaction(signal, &action, null_mut());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
        opened
    }
}
