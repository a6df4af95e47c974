//! The backtrace of a fatal signal. Nothing here allocates after [`Printer::new`], since the heap may be what has failed.
//!
//! So the debug information is read by another process, the `railmpi backtrace` of this library's tree.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io::{IoSlice, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

const DEPTH: usize = 64;
const RTLD_DL_LINKMAP: c_int = 2;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut Stack) -> c_int, stack: &mut Stack) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, was_interrupted: &mut c_int) -> usize;
}

/// An address within the current instruction of each frame, from the one that the signal has interrupted.
#[repr(C)]
pub(crate) struct Stack {
    addresses: [usize; DEPTH],
    depth: usize,
    has_left_handler: bool,
}

impl Stack {
    pub fn capture() -> Self {
        extern "C" fn visit(context: *mut c_void, stack: &mut Stack) -> c_int {
            let mut was_interrupted = 0;
            // SAFETY: the unwinder has given the context.
            let next = unsafe { _Unwind_GetIPInfo(context, &mut was_interrupted) };
            if was_interrupted != 0 && !stack.has_left_handler {
                (stack.depth, stack.has_left_handler) = (0, true);
            }
            // After a call, the next instruction may belong to another line.
            stack.addresses[stack.depth] = next.wrapping_sub(usize::from(was_interrupted == 0));
            stack.depth += usize::from(next != 0);
            c_int::from(stack.depth == DEPTH)
        }
        let mut stack = Self { addresses: [0; DEPTH], depth: 0, has_left_handler: false };
        // SAFETY: `visit` gets the stack that it expects.
        unsafe { _Unwind_Backtrace(visit, &mut stack) };
        stack
    }
}

/// The start of the loader's record of an object.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

/// What the loader knows of an address. An empty file is the program itself.
#[derive(Clone, Copy)]
struct Place {
    file: &'static CStr,
    symbol: &'static CStr,
    /// The address as the file has it, in hexadecimal and with a final zero.
    offset: [u8; 20],
}

impl Place {
    fn of(address: usize) -> Self {
        let (mut place, mut map, mut bias) = (Self { file: c"?", symbol: c"?", offset: [0; _] }, null::<LinkMap>(), 0);
        // SAFETY: all zeros is a valid `Dl_info`. What a success gives lasts while the object is loaded.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr1(address as _, &mut info, (&raw mut map).cast(), RTLD_DL_LINKMAP) != 0 {
                (place.file, bias) = (CStr::from_ptr((*map).name), (*map).bias);
                place.symbol = if info.dli_sname.is_null() { c"?" } else { CStr::from_ptr(info.dli_sname) };
            }
        }
        _ = write!(&mut place.offset[..], "{:#x}", address.wrapping_sub(bias));
        place
    }

    fn offset(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.offset).unwrap_or_default()
    }
}

fn c_path(path: Option<PathBuf>) -> CString {
    path.and_then(|path| CString::new(path.into_os_string().into_vec()).ok()).unwrap_or_default()
}

pub(crate) struct Printer {
    label: CString,
    program: CString,
    tool: CString,
}

impl Printer {
    pub fn new(label: String) -> Self {
        let library = Path::new(OsStr::from_bytes(Place::of(Self::new as *const () as usize).file.to_bytes()));
        let tool = library.parent().and_then(|folder| std::path::absolute(folder.join("../bin/railmpi")).ok());
        let (label, program) = (CString::new(label).unwrap_or_default(), c_path(std::env::current_exe().ok()));
        Self { label, program, tool: c_path(tool) }
    }

    /// Writes the label and up to eight parts as one line, which the lines of other ranks do not cut.
    pub fn line(&self, parts: &[&[u8]]) {
        let mut all = [IoSlice::new(b""); 11];
        let whole = [self.label.as_bytes(), b": "].into_iter().chain(parts.iter().copied()).chain([&b"\n"[..]]);
        all.iter_mut().zip(whole).for_each(|(slot, part)| *slot = IoSlice::new(part));
        _ = rustix::io::writev(std::io::stderr(), &all);
    }

    pub fn print(&self, stack: &Stack) {
        let mut places = [Place::of(0); DEPTH];
        for (place, &address) in places.iter_mut().zip(&stack.addresses[..stack.depth]) {
            *place = Place::of(address);
        }
        let places = &places[..stack.depth];
        if self.ask_tool(places) {
            return;
        }
        for (index, place) in places.iter().enumerate() {
            let number = [b'0' + index as u8 / 10, b'0' + index as u8 % 10];
            let (symbol, file) = (place.symbol.to_bytes(), self.file_of(place).to_bytes());
            self.line(&[
                b"#",
                &number[usize::from(index < 10)..],
                b" ",
                symbol,
                b" in ",
                file,
                b"+",
                place.offset().to_bytes(),
            ]);
        }
        self.line(&[b"there are no source lines, since `railmpi backtrace` could not run from the library's tree"]);
    }

    fn file_of(&self, place: &Place) -> &CStr {
        if place.file.is_empty() { &self.program } else { place.file }
    }

    /// Whether it has printed the frames.
    fn ask_tool(&self, places: &[Place]) -> bool {
        let frames = places.iter().flat_map(|place| [self.file_of(place), place.offset()]);
        let mut words = [null_mut::<c_char>(); 2 * DEPTH + 5];
        for (slot, word) in
            words.iter_mut().zip([&self.tool, c"backtrace", c"--", &self.label].into_iter().chain(frames))
        {
            *slot = word.as_ptr().cast_mut();
        }
        let (mut child, mut status, no_variables) = (0, 0, [null_mut()]);
        // SAFETY: both lists end with a null pointer, and their strings outlive the call.
        unsafe {
            if libc::posix_spawn(&mut child, words[0], null(), null(), words.as_ptr(), no_variables.as_ptr()) != 0 {
                return false;
            }
            // A program that reaps its children itself leaves no status, and then the tool has most likely done its work.
            while libc::waitpid(child, &mut status, 0) < 0 && *libc::__errno_location() == libc::EINTR {}
        }
        status == 0
    }
}
