//! Registered memory: the program's, and the rail's own buffers.
//!
//! Only the buffers of messages have relaxed ordering, since nobody looks at them before a completion. Rings and
//! windows are polled, and so need their writes in order.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use railmpi_btl_api::registration::Pin;
use railmpi_btl_api::{Access, Error, Remote};
use railmpi_rdma_core_sys as sys;

use super::{Bytes, Device, Handle, verbs};

pub struct Registration {
    pub local_key: u32,
    pub remote_key: u32,
    _handle: Handle<sys::ibv_mr>,
}

impl Registration {
    fn new(device: &Device, base: *mut u8, len: usize, flags: sys::ibv_access_flags) -> Result<Self, Error> {
        // SAFETY: the kernel checks the range, and the keys of a new registration can be read.
        unsafe {
            let (domain, base) = (device.domain(), base.cast());
            // The newer call leaves out optional flags that the kernel does not know.
            let region = match verbs().ibv_reg_mr_iova2 {
                Ok(register) => register(domain, base, len, base.addr() as u64, flags),
                Err(_) => verbs().ibv_reg_mr(domain, base, len, (flags & !sys::IBV_ACCESS_RELAXED_ORDERING) as i32),
            };
            let handle = Handle::new(region, sys::Verbs::ibv_dereg_mr, device.as_parent())
                .map_err(|cause| device.cannot(&format!("register {len} bytes"))(cause))?;
            Ok(Self { local_key: (*region).lkey, remote_key: (*region).rkey, _handle: handle })
        }
    }
}

/// All that peers may do on this device.
pub(super) fn remote_access(device: &Device) -> sys::ibv_access_flags {
    let atomics = if device.has_atomics() { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
    sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE | atomics
}

/// It leaves out atomics, which take some firmware off its fast way to register.
fn for_message(access: Access) -> sys::ibv_access_flags {
    let writing =
        if access == Access::ReadWrite { sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE } else { 0 };
    sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_RELAXED_ORDERING | writing
}

/// Registers the program's memory for the cache.
pub struct Pinner(pub Device);

pub type Key = Arc<Registration>;

impl Pin for Pinner {
    type Key = Key;

    fn pin(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Key, Error> {
        Registration::new(&self.0, base, len, for_message(access)).map(Arc::new)
    }

    fn pin_window(&mut self, base: *mut u8, len: usize) -> Result<Key, Error> {
        Registration::new(&self.0, base, len, sys::IBV_ACCESS_LOCAL_WRITE | remote_access(&self.0)).map(Arc::new)
    }

    fn unpin(&mut self, _: Key) {}
}

/// Registered buffers of one size, which begin as zeros.
pub struct Slots {
    registration: Registration,
    memory: MmapRaw,
    size: usize,
}

impl Slots {
    /// Buffers that peers cannot address.
    pub fn private(device: &Device, count: usize, size: usize) -> Result<Self, Error> {
        Self::new(device, count, size, 0)
    }

    /// Buffers that a peer writes to, and reads.
    pub fn exposed(device: &Device, count: usize, size: usize) -> Result<Self, Error> {
        Self::new(device, count, size, sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ)
    }

    /// Buffers to send from, and to get into. On iWARP the answer to a get arrives as a write.
    pub fn outgoing(device: &Device, count: usize, size: usize) -> Result<Self, Error> {
        Self::new(device, count, size, if device.is_iwarp { sys::IBV_ACCESS_REMOTE_WRITE } else { 0 })
    }

    fn new(device: &Device, count: usize, size: usize, remote: sys::ibv_access_flags) -> Result<Self, Error> {
        let size = size.next_multiple_of(64);
        let memory = MmapOptions::new().len(count * size).map_anon();
        let memory = MmapRaw::from(memory.map_err(|cause| Error::os("map buffers for verbs", cause))?);
        let flags = sys::IBV_ACCESS_LOCAL_WRITE | remote;
        Ok(Self { registration: Registration::new(device, memory.as_mut_ptr(), memory.len(), flags)?, memory, size })
    }

    #[inline]
    fn start(&self, slot: usize) -> *mut u8 {
        assert!((slot + 1) * self.size <= self.memory.len());
        self.memory.as_mut_ptr().wrapping_add(slot * self.size)
    }

    #[inline]
    pub fn get(&self, slot: usize) -> &[u8] {
        // SAFETY: the slot is within the mapping, and the device has finished with it.
        unsafe { std::slice::from_raw_parts(self.start(slot), self.size) }
    }

    #[inline]
    pub fn get_mut(&mut self, slot: usize) -> &mut [u8] {
        // SAFETY: as in `get`.
        unsafe { std::slice::from_raw_parts_mut(self.start(slot), self.size) }
    }

    /// Whether a slot's last byte is set. The device may be writing to the slot.
    #[inline]
    pub fn is_marked(&self, slot: usize) -> bool {
        // SAFETY: the byte is within the mapping.
        unsafe { AtomicU8::from_ptr(self.start(slot).add(self.size - 1)) }.load(Ordering::Acquire) != 0
    }

    /// One of the first two words of a slot that the device may be reading or writing.
    #[inline]
    pub fn word(&self, slot: usize, index: usize) -> &AtomicU32 {
        assert!(index < 2);
        // SAFETY: a slot is aligned, and has at least 64 bytes.
        unsafe { AtomicU32::from_ptr(self.start(slot).cast::<u32>().add(index)) }
    }

    /// The first `len` bytes of a slot, for posting.
    #[inline]
    pub fn bytes(&self, slot: usize, len: usize) -> Bytes<'static> {
        Bytes::Registered { address: self.start(slot).expose_provenance(), len, key: self.registration.local_key }
    }

    pub(super) fn whole(&self, slot: usize) -> sys::ibv_sge {
        let addr = self.start(slot).expose_provenance() as u64;
        sys::ibv_sge { addr, length: self.size as u32, lkey: self.registration.local_key }
    }

    pub fn remote(&self, slot: usize) -> Remote {
        Remote { address: self.start(slot).addr() as u64, key: self.registration.remote_key.into() }
    }
}

/// Lets the engine's `pack` write to bytes of ours.
pub fn fill_with(place: &mut [u8], pack: &mut dyn FnMut(&mut [MaybeUninit<u8>])) {
    // SAFETY: the layouts are the same, and `pack` initializes what it writes.
    pack(unsafe { std::slice::from_raw_parts_mut(place.as_mut_ptr().cast(), place.len()) });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buffer_of_a_message_has_relaxed_ordering_and_no_atomics() {
        let telling = sys::IBV_ACCESS_RELAXED_ORDERING | sys::IBV_ACCESS_REMOTE_ATOMIC;
        let flags = [Access::Read, Access::ReadWrite].map(|access| for_message(access) & telling);
        assert_eq!(flags, [sys::IBV_ACCESS_RELAXED_ORDERING; 2]);
    }
}
