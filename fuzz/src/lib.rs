//! What the fuzz targets share: memory that shows a stray write, and text as a file.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use railmpi_datatype::Buffer;
use rustix::fs::{MemfdFlags, memfd_create};

const GUARD: [u8; 64] = [0xee; 64];

/// Bytes between guards, which are checked when it is dropped.
pub struct Guarded(Vec<u8>);

impl Guarded {
    pub fn new(len: usize) -> Self {
        Self(vec![GUARD[0]; len + 2 * GUARD.len()])
    }

    pub fn base(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().wrapping_add(GUARD.len())
    }

    /// # Safety
    /// This must outlive every use of the buffer.
    pub unsafe fn buffer(&mut self) -> Buffer {
        // SAFETY: the bytes lie within the vector, and the caller vouches for the rest.
        unsafe { Buffer::bytes(self.base(), self.0.len() - 2 * GUARD.len()) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        assert!(self.0.starts_with(&GUARD) && self.0.ends_with(&GUARD), "a write has left its buffer");
    }
}

/// Gives `read` the path of an unnamed file with these bytes.
pub fn as_file<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    read(&PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd())))
}
