//! The system calls of the monitor.
//!
//! Memory is registered for write protection but never protected, so no access ever faults to us. Only the events
//! about mappings arrive.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use memmap2::MmapMut;
use rustix::event::{PollFd, PollFlags, poll};

use super::Span;

const API: u64 = 0xaa;
const USER_MODE_ONLY: libc::c_int = 1;
const FEATURE_REMAP: u64 = 1 << 2;
const FEATURE_REMOVE: u64 = 1 << 3;
const FEATURE_UNMAP: u64 = 1 << 6;
const EVENT_REMAP: u8 = 0x14;
const REGISTER_WRITE_PROTECT: u64 = 1 << 1;
const UNPROTECT_WITHOUT_WAKING: u64 = 1 << 1;

#[derive(Clone, Copy)]
enum Request {
    Register = 0x00,
    WriteProtect = 0x06,
    Handshake = 0x3f,
}

pub struct Userfaultfd {
    fd: OwnedFd,
    sentinel: MmapMut,
}

impl Userfaultfd {
    pub fn open() -> io::Result<Self> {
        // SAFETY: the call takes only flags.
        let open =
            |flags: i32| unsafe { libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | libc::O_NONBLOCK | flags) };
        // The flag spares the need for privilege, but kernels before 5.11 do not know it.
        let fd = [USER_MODE_ONLY, 0].into_iter().map(open).find(|fd| *fd >= 0).ok_or_else(io::Error::last_os_error)?;
        let sentinel = MmapMut::map_anon(rustix::param::page_size())?;
        // SAFETY: the descriptor is new.
        let this = Self { fd: unsafe { OwnedFd::from_raw_fd(fd as i32) }, sentinel };
        this.request(Request::Handshake, [API, FEATURE_REMAP | FEATURE_REMOVE | FEATURE_UNMAP, 0])?;
        let start = this.sentinel.as_ptr().addr();
        this.watch(&(start..start + this.sentinel.len()))?;
        Ok(this)
    }

    fn request<const N: usize>(&self, request: Request, mut words: [u64; N]) -> io::Result<()> {
        let code = libc::_IOWR::<[u64; N]>(API as u32, request as u32);
        // SAFETY: the code holds the argument's size, and none of these requests changes the contents of memory.
        let result = unsafe { libc::ioctl(self.fd.as_raw_fd(), code, words.as_mut_ptr()) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub fn watch(&self, pages: &Span) -> io::Result<()> {
        self.request(Request::Register, [pages.start as u64, pages.len() as u64, REGISTER_WRITE_PROTECT, 0])
    }

    /// Whether every change that has begun has been read. Until then the kernel refuses to touch the sentinel.
    pub fn is_settled(&self) -> bool {
        let (start, len) = (self.sentinel.as_ptr().addr() as u64, self.sentinel.len() as u64);
        self.request(Request::WriteProtect, [start, len, UNPROTECT_WITHOUT_WAKING]).is_ok()
    }

    pub fn wait(&self) {
        // An interruption only makes the caller look once too often.
        let _ = poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], None);
    }

    /// The addresses that have lost their pages in the next event.
    pub fn read(&self) -> Option<Span> {
        let mut message = [0; 32];
        rustix::io::read(&self.fd, &mut message).ok()?;
        let word = |index: usize| u64::from_ne_bytes(message.as_chunks().0[index]) as usize;
        Some(if message[0] == EVENT_REMAP { word(1)..word(1) + word(3) } else { word(1)..word(2) })
    }
}

pub fn in_every_child(handler: extern "C" fn()) -> io::Result<()> {
    // SAFETY: the handler is a safe function, which the C library forgets if this library is unloaded.
    match unsafe { libc::pthread_atfork(None, None, Some(handler)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
