//! An `LD_AUDIT` library that points the dynamic loader at railmpi whenever a program asks for an MPI.
//!
//! It is loaded into every process under `mpiexec`, in a namespace of its own, so it must not need the C library.
//! Hence no code here can panic, and bytes are read one volatile load at a time, lest loops become `memcpy` calls.
//! Build it with `cargo rustc --release -p railmpi-audit -- -C panic=abort`: with unwinding it works too, but brings
//! the standard library and a second C library along.

#![cfg_attr(panic = "abort", no_std)]

mod kernel;
mod object;
mod symbols;
mod tls;

use core::ffi::{c_int, c_long, c_uint};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, Ordering::Relaxed};

use object::LinkMap;

const REDIRECTED: [&[u8]; 14] = [
    b"libmpi_abi.so.1",
    b"libmpifort_abi.so.1",
    b"libmpicxx_abi.so.1",
    b"libmpi.so.12",
    b"libmpifort.so.12",
    b"libmpicxx.so.12",
    b"libmpich.so.12",
    b"libmpichfort.so.12",
    b"libmpichcxx.so.12",
    b"libmpi.so.40",
    b"libmpi_mpifh.so.40",
    b"libmpi_usempi_ignore_tkr.so.40",
    b"libmpi_usempif08.so.40",
    b"libmpi_cxx.so.40",
];
const OWN_NAME: &[u8] = b"librailmpi_audit.so";
/// The loader is passing the name as the program gave it.
const LA_SER_ORIG: c_uint = 1;
/// The loader has finished adding libraries.
const LA_ACT_CONSISTENT: c_uint = 0;
/// It is about to remove some.
const LA_ACT_DELETE: c_uint = 2;

/// The folder of this library, followed by the last name that was redirected. The loader's lock guards it.
static PATH: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; 4096];
static FOLDER_LEN: AtomicUsize = AtomicUsize::new(0);
/// Whether the libraries that the program starts with have all been loaded.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// What `libmpi.so` means, once the process has loaded one of our C libraries.
static LOADED: AtomicPtr<u8> = AtomicPtr::new(core::ptr::null_mut());
static ARGUMENTS: AtomicPtr<Text> = AtomicPtr::new(core::ptr::null_mut());
static ENVIRONMENT: AtomicPtr<Text> = AtomicPtr::new(core::ptr::null_mut());

#[cfg(panic = "abort")]
#[panic_handler]
fn unreachable(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}

/// A place within a C string.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Text(*const u8);

impl Text {
    fn byte(self) -> u8 {
        // SAFETY: a `Text` starts in a C string, and only steps over bytes that are not zero.
        unsafe { self.0.read_volatile() }
    }

    fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    fn bytes(self) -> impl Iterator<Item = u8> {
        core::iter::successors(Some(self), |text| Some(text.next())).map(Self::byte).take_while(|byte| *byte != 0)
    }

    fn after(self, prefix: &[u8]) -> Option<Self> {
        prefix.iter().try_fold(self, |text, byte| (text.byte() == *byte).then(|| text.next()))
    }

    fn is(self, name: &[u8]) -> bool {
        self.after(name).is_some_and(|rest| rest.byte() == 0)
    }

    fn file_name(mut self) -> Self {
        let mut name = self;
        while self.byte() != 0 {
            name = if self.byte() == b'/' { self.next() } else { name };
            self = self.next();
        }
        name
    }

    /// Copies into `PATH` from `at` on, up to a zero or a colon, and returns where that ended.
    fn copy(mut self, mut at: usize) -> Option<usize> {
        while self.byte() != 0 && self.byte() != b':' {
            PATH.get(at)?.store(self.byte(), Relaxed);
            (self, at) = (self.next(), at.wrapping_add(1));
        }
        PATH.get(at)?.store(0, Relaxed);
        Some(at)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn(c_int, *mut Text, *mut Text) = {
    extern "C" fn remember(_argc: c_int, arguments: *mut Text, environment: *mut Text) {
        ARGUMENTS.store(arguments, Relaxed);
        ENVIRONMENT.store(environment, Relaxed);
    }
    remember
};

/// Leaves our own path, which `mpiexec` puts first in `LD_AUDIT`, in `PATH`, and returns the length of its folder.
fn find_folder() -> Option<usize> {
    let list = tls::variables().find_map(|text| text.after(b"LD_AUDIT="))?;
    let folder = list.copy(0)?.checked_sub(OWN_NAME.len())?;
    Text(list.0.wrapping_add(folder)).after(OWN_NAME).map(|_| folder)
}

/// The loader's first call, which agrees on the version of the interface.
#[unsafe(no_mangle)]
pub extern "C" fn la_version(offered: c_uint) -> c_uint {
    FOLDER_LEN.store(find_folder().unwrap_or(0), Relaxed);
    offered
}

/// Returns the name that the loader should search for instead of `name`.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(name: *const u8, _cookie: *mut usize, stage: c_uint) -> *const u8 {
    let (mut file, folder) = (Text(name).file_name(), FOLDER_LEN.load(Relaxed));
    if stage != LA_SER_ORIG || folder == 0 {
        return name;
    }
    if file.is(b"libmpi.so") {
        file = meaning_of_plain_name(Text(name), folder);
    }
    if REDIRECTED.iter().any(|ours| file.is(ours)) && file.copy(folder).is_some() { PATH.as_ptr().cast() } else { name }
}

/// `libmpi.so` is the library that is loaded already, or Open MPI's if the program has named a folder of Open MPI.
fn meaning_of_plain_name(path: Text, folder: usize) -> Text {
    let loaded = LOADED.load(Relaxed);
    let is_open_mpi = || {
        // The name is put together behind our folder, and we have both libraries there.
        let is_foreign = path.file_name().0 != path.0 && !is_ours(path);
        let at = PATH.as_ptr().wrapping_add(folder) as usize;
        is_foreign
            && path.copy(folder).and_then(|end| Text(c".40".as_ptr().cast()).copy(end)).is_some()
            // SAFETY: that is a C string, and -100 is the working directory.
            && unsafe { kernel::system_call(kernel::FACCESSAT, [-100isize as usize, at, 0, 0]) } == 0
    };
    match loaded.is_null() {
        true if is_open_mpi() => Text(c"libmpi.so.40".as_ptr().cast()),
        true => Text(c"libmpi.so.12".as_ptr().cast()),
        false => Text(loaded),
    }
}

/// Whether a path leads into our folder.
fn is_ours(path: Text) -> bool {
    let mut folder = PATH.iter().take(FOLDER_LEN.load(Relaxed));
    folder.try_fold(path, |rest, byte| rest.after(&[byte.load(Relaxed)])).is_some()
}

/// The loader has mapped an object, and has run none of its code.
#[unsafe(no_mangle)]
pub extern "C" fn la_objopen(object: &LinkMap, _namespace: c_long, _cookie: *mut usize) -> c_uint {
    // The program itself has no name. Room has been made for it, and for the C library.
    let is_library = !object.base.is_null() && object.name.byte() != 0 && !object.name.file_name().is(b"libc.so.6");
    if is_library && !HAS_STARTED.load(Relaxed) {
        // SAFETY: the loader has given us the base.
        unsafe { tls::count(object.base) };
    }
    if FOLDER_LEN.load(Relaxed) != 0 {
        symbols::note(object, HAS_STARTED.load(Relaxed));
    }
    0
}

/// The loader begins or has finished a change to the list of objects.
#[unsafe(no_mangle)]
pub extern "C" fn la_activity(_cookie: *mut usize, activity: c_uint) {
    if activity == LA_ACT_CONSISTENT {
        HAS_STARTED.store(true, Relaxed);
        symbols::check();
    } else if activity == LA_ACT_DELETE {
        symbols::forget();
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn only_mpi_libraries_are_redirected() {
        let mut environment = [c"A=b".as_ptr(), c"LD_AUDIT=/p/librailmpi_audit.so:x".as_ptr(), std::ptr::null()];
        ENVIRONMENT.store(environment.as_mut_ptr().cast(), Relaxed);
        la_version(1);
        // SAFETY: the argument and the result are C strings.
        let search = |name: &CStr| unsafe { CStr::from_ptr(la_objsearch(name.as_ptr().cast(), &mut 0, 1).cast()) };
        assert_eq!(search(c"libmpichfort.so.12"), c"/p/libmpichfort.so.12");
        assert_eq!(search(c"/opt/intel/libmpi.so.12"), c"/p/libmpi.so.12");
        assert_eq!(search(c"libmpi_abi.so.1"), c"/p/libmpi_abi.so.1");
        assert_eq!(search(c"libmpi_cxx.so.40"), c"/p/libmpi_cxx.so.40");
        assert_eq!(search(c"libmpi.so"), c"/p/libmpi.so.12");
        assert_eq!(search(c"libmpiP.so"), c"libmpiP.so");
    }
}
