//! Buffers that are filled without being zeroed first, and the memory that peers may write.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use railmpi_btl_api::{Access, Error, Header, Posted, Rdma, Region, Remote, Transfer};
use rustix::net::{RecvFlags, recv};
use slab::Slab;

use crate::rail::Rail;
use crate::wire::Put;

/// Appends up to `most` bytes from a socket, within the buffer's capacity.
#[inline]
pub fn receive_into(buffer: &mut Vec<u8>, socket: impl AsFd, most: usize) -> rustix::io::Result<usize> {
    let room = buffer.spare_capacity_mut();
    let wanted = room.len().min(most);
    let (_, count) = recv(socket, &mut room[..wanted], RecvFlags::empty())?;
    // SAFETY: the kernel has written `count` bytes into the spare capacity.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

/// Appends the `len` bytes that the `pack` of `Btl::send_packed` writes.
#[inline]
pub fn pack_into(buffer: &mut Vec<u8>, len: usize, pack: &mut dyn FnMut(&mut [MaybeUninit<u8>])) {
    pack(&mut buffer.spare_capacity_mut()[..len]);
    // SAFETY: by the transport contract, `pack` has written all `len` bytes.
    unsafe { buffer.set_len(buffer.len() + len) };
}

struct Writable {
    key: u64,
    address: usize,
    len: u64,
}

/// The memory that peers may write. A key is an index, under a serial number that makes stale keys fail.
#[derive(Default)]
pub struct Regions {
    writable: Slab<Writable>,
    serial: u32,
}

impl Regions {
    pub fn expects_puts(&self) -> bool {
        !self.writable.is_empty()
    }

    fn get(&self, key: u64) -> Option<&Writable> {
        self.writable.get(key as u32 as usize).filter(|region| region.key == key)
    }

    /// A put's target, if all of that is registered.
    pub fn target(&mut self, put: &Put) -> Option<&mut [MaybeUninit<u8>]> {
        let region = self.get(put.key)?;
        put.offset.checked_add(put.len as u64).filter(|end| *end <= region.len)?;
        let first = std::ptr::with_exposed_provenance_mut(region.address + put.offset as usize);
        // SAFETY: these bytes are registered for writing, and cannot be deregistered while they are borrowed.
        Some(unsafe { std::slice::from_raw_parts_mut(first, put.len) })
    }
}

impl Rdma for Rail {
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        if access == Access::Read {
            return Ok(Region::default());
        }
        let regions = &mut self.regions;
        regions.serial = regions.serial.wrapping_add(1).max(1);
        let key = u64::from(regions.serial) << 32 | regions.writable.vacant_key() as u64;
        regions.writable.insert(Writable { key, address: base.expose_provenance(), len: len as u64 });
        Ok(Region { id: key, remote: Remote { address: 0, key } })
    }

    fn deregister(&mut self, region: Region) {
        if self.regions.get(region.id).is_some() {
            self.regions.writable.remove(region.id as u32 as usize);
        }
    }

    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
        self.start_put(transfer, notice)
    }
}
