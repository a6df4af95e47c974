//! The few types and calls of `libpmix.so.2` that we use, as the PMIx standard lays them out.
//!
//! The library is opened at run time and never unloaded, since it runs a thread.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use railmpi_btl_api::Error;

pub(super) const BOOL: u16 = 1;
pub(super) const STRING: u16 = 3;
pub(super) const UINT32: u16 = 14;
pub(super) const BYTE_OBJECT: u16 = 27;
pub(super) const SCOPE_GLOBAL: u8 = 3;
pub(super) const WHOLE_JOB: u32 = u32::MAX - 1;
/// A call that would have called back has finished at once.
pub(super) const ALREADY_DONE: c_int = -157;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

impl Proc {
    pub const EMPTY: Self = Self { namespace: [0; 256], rank: 0 };
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) union Data {
    pub flag: bool,
    pub number: u32,
    /// A string uses only the pointer.
    pub bytes: Bytes,
    pub whole: [u64; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bytes(pub *const u8, pub usize);

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub(super) struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    pub fn new(key: [u8; 512], kind: u16, data: Data) -> Self {
        Self { key, flags: 0, value: Value { kind, data } }
    }
}

#[repr(C)]
pub(super) struct Published {
    pub owner: Proc,
    pub key: [u8; 512],
    pub value: Value,
}

#[repr(C)]
pub(super) struct App {
    pub program: *const c_char,
    pub argv: *const *const c_char,
    pub env: *const *const c_char,
    pub directory: *const c_char,
    pub count: c_int,
    pub info: *const Info,
    pub info_len: usize,
}

type Callback = extern "C" fn(c_int, *mut c_void);

macro_rules! calls {
    ($($field:ident = $symbol:literal ($($arg:ty),*) -> $result:ty;)*) => {
        pub(super) struct Calls { $(pub $field: unsafe extern "C" fn($($arg),*) -> $result,)* }

        fn open(name: &str) -> Result<Calls, libloading::Error> {
            // SAFETY: the library's initialisers have no preconditions, each symbol has the type that the standard
            // gives it, and the library stays loaded. Its plugins need its symbols to be global.
            unsafe {
                let library = std::mem::ManuallyDrop::new(Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL)?);
                Ok(Calls { $($field: *library.get($symbol.as_bytes())?,)* })
            }
        }
    };
}

calls! {
    init = "PMIx_Init"(*mut Proc, *const Info, usize) -> c_int;
    finalize = "PMIx_Finalize"(*const Info, usize) -> c_int;
    abort = "PMIx_Abort"(c_int, *const c_char, *const Proc, usize) -> c_int;
    put = "PMIx_Put"(u8, *const u8, *const Value) -> c_int;
    commit = "PMIx_Commit"() -> c_int;
    fence = "PMIx_Fence_nb"(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> c_int;
    get = "PMIx_Get"(*const Proc, *const u8, *const Info, usize, *mut *mut Value) -> c_int;
    publish = "PMIx_Publish"(*const Info, usize) -> c_int;
    lookup = "PMIx_Lookup"(*mut Published, usize, *const Info, usize) -> c_int;
    unpublish = "PMIx_Unpublish"(*const *const u8, *const Info, usize) -> c_int;
    spawn = "PMIx_Spawn"(*const Info, usize, *const App, usize, *mut u8) -> c_int;
    describe = "PMIx_Error_string"(c_int) -> *const c_char;
}

static CALLS: OnceLock<Calls> = OnceLock::new();

pub(super) fn load() -> Result<&'static Calls, Error> {
    let calls = open("libpmix.so.2").map_err(|error| {
        let advice = "install libpmix2 (or pmix) or add its folder to LD_LIBRARY_PATH, or use `srun --mpi=pmi2`";
        Error::new(format!("the launcher offers PMIx, but its library does not load: {error}; {advice}"))
    })?;
    Ok(CALLS.get_or_init(|| calls))
}

impl Calls {
    /// `attempt` completes "could not ...".
    pub fn check(&self, status: c_int, attempt: &str) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the call returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        Err(Error::new(format!("PMIx could not {attempt}: {cause}")))
    }
}

/// Asks a PMIx launcher to end the job. Outside a connection, the exit status that follows does that.
pub(super) fn abort(status: u8) {
    if let Some(calls) = CALLS.get() {
        // SAFETY: no list of processes means the whole job; the library refuses the call when it is not connected.
        unsafe { (calls.abort)(status.into(), c"".as_ptr(), std::ptr::null(), 0) };
    }
}
