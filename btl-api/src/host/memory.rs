//! Memory that other processes of the same user can map. It is a memfd, so nothing outlives its users.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags};

use crate::Error;

/// What another process needs in order to map a [`SharedMemory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pid: u32,
    fd: u32,
    len: u64,
    cookie: u64,
}

impl Ticket {
    /// The ticket as plain words, for sending.
    pub fn to_words(self) -> [u64; 3] {
        [u64::from(self.pid) << 32 | u64::from(self.fd), self.len, self.cookie]
    }

    /// The inverse of [`Ticket::to_words`].
    pub fn from_words([owner, len, cookie]: [u64; 3]) -> Self {
        Self { pid: (owner >> 32) as u32, fd: owner as u32, len, cookie }
    }

    /// The owner's process id, in its own pid namespace.
    pub fn pid(self) -> u32 {
        self.pid
    }

    /// The random number that the memory ends with.
    pub fn cookie(self) -> u64 {
        self.cookie
    }
}

/// A mapping of zeroed, page-aligned memory, whose pages exist once they are touched.
#[derive(Debug)]
pub struct SharedMemory {
    map: MmapRaw,
    ticket: Ticket,
    file: Option<File>,
}

impl SharedMemory {
    /// Creates `len` bytes.
    ///
    /// # Errors
    /// A limit on memory or descriptors is reached.
    pub fn create(len: usize) -> Result<Self, Error> {
        let create = || -> std::io::Result<Self> {
            let file =
                File::from(rustix::fs::memfd_create("railmpi", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
            let (pid, fd) = (std::process::id(), file.as_raw_fd() as u32);
            let ticket = Ticket { pid, fd, len: len as u64, cookie: super::secret() };
            file.write_all_at(&ticket.cookie.to_ne_bytes(), ticket.len)?;
            rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
            Ok(Self { map: MmapOptions::new().map_raw(&file)?, ticket, file: Some(file) })
        };
        create().map_err(|cause| Error::os(format_args!("create {len} bytes of shared memory"), cause))
    }

    /// Maps another process's memory through `/proc`.
    ///
    /// # Errors
    /// The owner has gone, or is in another pid or user namespace.
    pub fn open(ticket: Ticket) -> Result<Self, Error> {
        let path = format!("/proc/{}/fd/{}", ticket.pid, ticket.fd);
        let fail = |cause| Error::os(format_args!("open {path}"), cause);
        // In another pid namespace the path names a stranger's file, which must not even be opened.
        if !std::fs::read_link(&path).map_err(fail)?.as_os_str().as_encoded_bytes().starts_with(b"/memfd:railmpi") {
            return Err(Error::new(format!("{path} is not railmpi's shared memory")));
        }
        Self::from_descriptor(File::options().read(true).write(true).open(&path).map_err(fail)?.into(), ticket)
    }

    /// Maps memory whose descriptor its owner has passed.
    ///
    /// # Errors
    /// It is not the memory that the ticket names.
    pub fn from_descriptor(descriptor: OwnedFd, ticket: Ticket) -> Result<Self, Error> {
        let file = File::from(descriptor);
        let mut cookie = [0; 8];
        if file.read_exact_at(&mut cookie, ticket.len).is_err() || cookie != ticket.cookie.to_ne_bytes() {
            return Err(Error::new("the shared memory belongs to some other process"));
        }
        let map = MmapOptions::new().map_raw(&file).map_err(|cause| Error::os("map a peer's memory", cause))?;
        Ok(Self { map, ticket, file: None })
    }

    /// What others need in order to map it.
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// The first byte.
    pub fn base(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.ticket.len as usize
    }

    /// The owner's descriptor, until [`SharedMemory::stop_sharing`].
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(File::as_fd)
    }

    /// Gives the descriptor back. Mappings stay, but the ticket no longer works.
    pub fn stop_sharing(&mut self) {
        self.file = None;
    }
}
