//! Emulated put: the payload goes from the sender's memory into the socket, and from there into the target's.
//!
//! A peer names memory by key and offset, and never learns an address.

use railmpi_btl_api::{Access, Error, Header, Posted, Rdma, Region, Remote, Sent, Transfer};
use slab::Slab;

use crate::outbox::Payload;
use crate::rail::Rail;
use crate::wire::{PUT_PREFIX, Put};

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

    /// The first byte of a put's target, if all of that is registered.
    pub fn find(&self, put: &Put) -> Option<*mut u8> {
        let region = self.get(put.key)?;
        let inside = put.offset.checked_add(put.len as u64)? <= region.len;
        inside.then(|| std::ptr::with_exposed_provenance_mut(region.address + put.offset as usize))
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
        let Transfer { peer, local, remote, len, token, .. } = transfer;
        assert!((1..=self.caps.max_transfer).contains(&len), "a put of {len} bytes is out of range");
        let index = peer.0 as usize;
        match self.prepare(index) {
            Some(Sent::Down) => return Posted::Down,
            Some(_) => return Posted::Full,
            None => {}
        }
        let mut outbox = self.peers[index].outbox.lock();
        if outbox.payload.is_some() {
            return Posted::Full;
        }
        outbox.reserve(PUT_PREFIX, &mut self.spare);
        outbox.bytes.extend_from_slice(&Put { key: remote.key, offset: remote.address, len, notice }.prefix());
        outbox.payload = Some(Payload { after: outbox.bytes.len(), address: local.expose_provenance(), len, token });
        drop(outbox);
        self.push(index);
        Posted::Started
    }
}
