//! Where in the program a call comes from.
//!
//! A rank only notes a file and offsets in it, as a mark within a text. The command `railmpi report` turns marks into
//! source lines, so that no rank carries a reader of debug information.

mod python;

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A mark is `FILE+OFFSET,OFFSET...` between these. The offsets are return addresses in hex, the innermost first.
pub const MARKS: [char; 2] = ['\u{1}', '\u{2}'];
const RTLD_DL_LINKMAP: c_int = 2;

/// The start of the loader's record of an object.
#[repr(C)]
struct Object {
    bias: usize,
    name: *const std::ffi::c_char,
}

impl Object {
    fn at(address: usize) -> Option<&'static Self> {
        let mut object = std::ptr::null_mut();
        // SAFETY: all zeros is a valid `Dl_info`. The object stays while code of it is on the stack.
        unsafe {
            let found = libc::dladdr1(address as *const c_void, &mut std::mem::zeroed(), &mut object, RTLD_DL_LINKMAP);
            object.cast::<Self>().as_ref().filter(|_| found != 0)
        }
    }

    fn own() -> Option<&'static Self> {
        Self::at(Self::own as *const () as usize)
    }

    /// The program itself has none.
    fn name(&self) -> &Path {
        // SAFETY: the loader keeps a C string there.
        Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(self.name) }.to_bytes()))
    }

    /// Whether it is one of railmpi's libraries.
    fn is_ours(&self) -> bool {
        let is_mpi = self.name().file_name().is_some_and(|name| name.as_bytes().starts_with(b"libmpi"));
        is_mpi && Self::own().is_some_and(|own| own.name().parent() == self.name().parent())
    }
}

/// Whether an address is in one of railmpi's libraries, such as that for Fortran.
pub fn is_ours(address: usize) -> bool {
    Object::at(address).is_some_and(Object::is_ours)
}

/// Whether the calls from an address are made for a line of Python.
pub fn is_python(address: usize) -> bool {
    Object::at(address).is_some_and(|object| object.name().iter().any(|part| part == "mpi4py"))
}

pub use python::line as python_line;

/// The return addresses of this thread, from the first that is not in one of railmpi's libraries.
pub fn callers() -> Vec<usize> {
    let mut frames = [std::ptr::null_mut(); 40];
    // SAFETY: there is room for that many.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    frames[..depth as usize].iter().map(|frame| frame.addr()).skip_while(|address| is_ours(*address)).collect()
}

/// The mark for those of some return addresses that are in the same file as the first.
pub fn mark(addresses: &[usize]) -> Option<String> {
    let object = Object::at(*addresses.first()?)?;
    let file = object.name().canonicalize().or_else(|_| std::env::current_exe()).ok()?;
    let within =
        addresses.iter().take_while(|address| Object::at(**address).is_some_and(|it| std::ptr::eq(it, object)));
    let offsets: Vec<_> = within.map(|address| format!("{:x}", address - object.bias)).collect();
    Some(format!("{}{}+{}{}", MARKS[0], file.display(), offsets.join(","), MARKS[1]))
}

/// Where the program has called from. It takes some microseconds.
pub fn current() -> Option<String> {
    let callers = callers();
    // Another thread might hold the interpreter's lock while it waits for this one.
    let line =
        callers.first().filter(|first| is_python(**first) && python::has_one_thread()).and_then(|_| python_line());
    line.or_else(|| mark(&callers))
}

/// The command `railmpi` of the tree that this library is in.
pub fn reporter() -> Option<PathBuf> {
    Some(Object::own()?.name().parent()?.join("../bin/railmpi")).filter(|command| command.is_file())
}

/// `railmpi report`, which reads what is written to it and prints on our standard error.
pub struct Report {
    child: std::process::Child,
    /// Unlike a pipe, it raises no signal if the reader has gone.
    pub input: UnixStream,
}

impl Report {
    /// Starts it.
    pub fn start<S: AsRef<OsStr>>(args: &[S]) -> std::io::Result<Self> {
        let missing = || std::io::Error::other("there is no bin/railmpi beside the library");
        let (mut command, (input, far_end)) = (Command::new(reporter().ok_or_else(missing)?), UnixStream::pair()?);
        command.arg("report").args(args).env_remove("LD_PRELOAD").stdin(OwnedFd::from(far_end)).stdout(Stdio::null());
        Ok(Self { child: command.spawn()?, input })
    }

    /// Waits until it has printed.
    pub fn finish(mut self) {
        _ = self.input.shutdown(std::net::Shutdown::Write);
        // The program may reap it first.
        _ = self.child.wait();
    }
}

/// Prints a message for the user, with source lines in place of its marks.
pub fn tell(message: &str) {
    let told = Report::start(&["text"]).and_then(|mut report| {
        report.input.write_all(format!("railmpi: {message}\n").as_bytes()).map(|()| report.finish())
    });
    if told.is_err() {
        crate::tell(message.replace(MARKS, ""));
    }
}
