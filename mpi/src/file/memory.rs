//! Where the bytes of a file meet memory that has no Rust type.

use std::fs::File;
use std::os::fd::AsRawFd;

use railmpi_datatype::{Buffer, Datatype, pack_external32, unpack_external32};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use super::Direction;

/// Lends bytes to a blocking access, which keeps no copy of the buffer.
pub(super) fn lend<T>(bytes: &mut [u8], access: impl FnOnce(Buffer) -> T) -> T {
    // SAFETY: the bytes are borrowed until the access has ended.
    access(unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) })
}

/// Lets a read fill a buffer in place, if it is contiguous.
pub(super) fn fill<T>(buffer: &Buffer, read: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
    let base = buffer.contiguous().filter(|_| !buffer.is_empty())?;
    // SAFETY: the buffer's maker vouches that nothing else touches the bytes during a read.
    Some(read(unsafe { std::slice::from_raw_parts_mut(base, buffer.len()) }))
}

/// `bytes` has the size that the elements of `memory` have in the file.
pub(super) fn convert_external32(direction: Direction, memory: &Buffer, ty: &Datatype, bytes: &mut [u8]) {
    // SAFETY: the buffer vouches for the elements.
    unsafe {
        match direction {
            Direction::Write => pack_external32(memory, ty, bytes),
            Direction::Read => unpack_external32(memory, ty, bytes),
        }
    }
}

/// Stores consecutive bytes into ascending runs that lie within the file, through a mapping. So the bytes between them
/// stay their other writers' with no lock. If it fails, it has written nothing.
pub(super) fn store_runs(file: &File, runs: &[(u64, usize)], mut bytes: &[u8]) -> rustix::io::Result<()> {
    let start = runs[0].0 - runs[0].0 % rustix::param::page_size() as u64;
    let len = runs.iter().map(|&(offset, len)| (offset - start) as usize + len).max().unwrap_or(0);
    // SAFETY: the mapping is new, has every run, and ends here. Populating it reports what would raise SIGBUS.
    unsafe {
        let base = mmap(std::ptr::null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, file, start)?;
        let populated = madvise(base, len, Advice::LinuxPopulateWrite).map(|()| {
            for &(offset, len) in runs {
                let run = bytes.split_off(..len).expect("there are bytes for every run");
                base.cast::<u8>().add((offset - start) as usize).copy_from_nonoverlapping(run.as_ptr(), len);
            }
        });
        munmap(base, len).and(populated)
    }
}

/// Reserves space. The C library does it by writing where the file system cannot.
pub(super) fn preallocate(file: &File, size: u64) -> std::io::Result<()> {
    // SAFETY: the descriptor is open.
    match (size != 0).then(|| unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, size as i64) }) {
        None | Some(0) => Ok(()),
        Some(code) => Err(std::io::Error::from_raw_os_error(code)),
    }
}
