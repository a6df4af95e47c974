//! The calls of the C library that the standard library has no word for.

use std::ffi::{CStr, OsStr};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// A reference that can be replaced, and is read with one load.
pub struct Latest<T>(AtomicPtr<T>);

impl<T: Sync> Latest<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn set(&self, value: &'static T) {
        self.0.store(std::ptr::from_ref(value).cast_mut(), Release);
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: it is null, or has been a `'static` reference.
        unsafe { self.0.load(Acquire).as_ref() }
    }
}

/// The folder that this library was loaded from.
pub fn library_folder() -> Option<&'static Path> {
    static ANCHOR: u8 = 0;
    // SAFETY: all zeros is a valid `Dl_info`. After a success its file name is a C string, and the library is never unloaded.
    let library = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr((&raw const ANCHOR).cast(), &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(library.to_bytes())).parent()
}

pub fn is_loaded(library: &CStr) -> bool {
    // SAFETY: the name is a C string, and nothing is loaded.
    !unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
}

/// Whether an MPI library is loaded, and says that `MPI_Init` has been called.
pub fn has_started(library: &CStr) -> bool {
    let mut flag = 0;
    // SAFETY: the names are C strings, nothing is loaded, and the standard gives the function's type.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = if library.is_null() { library } else { libc::dlsym(library, c"PMPI_Initialized".as_ptr()) };
        let ask = std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn(&mut i32) -> i32>>(symbol);
        ask.is_some_and(|ask| ask(&mut flag) == 0) && flag != 0
    }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Writes out what the program's C streams hold.
pub fn flush_streams() {
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Lends a descriptor that the program has passed to the current call.
pub fn with_descriptor<T>(descriptor: RawFd, work: impl FnOnce(BorrowedFd<'_>) -> T) -> T {
    // SAFETY: the program keeps it open during the call.
    work(unsafe { BorrowedFd::borrow_raw(descriptor) })
}

fn seconds(read: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the clock exists, and `time` is a place for the result.
    unsafe { read(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub fn time() -> f64 {
    seconds(libc::clock_gettime)
}

pub fn tick() -> f64 {
    seconds(libc::clock_getres)
}
