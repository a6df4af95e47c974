//! Registering a port's memory, and the puts and gets between it and a peer's.

use std::ptr::null_mut;

use railmpi_btl_api::registration::{Cache, Pinned};
use railmpi_btl_api::{Access, Error, Region, Remote, Transfer};
use railmpi_libfabric_sys as sys;

use super::memory::{Registrar, Registration};
use super::{Destination, Port, Slot, Taken};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

/// Where a get that went to a slot's buffer belongs.
#[derive(Clone, Copy)]
pub(super) struct CopyOut(*mut u8, usize);

fn region(pinned: Pinned<Registration>) -> Region {
    Region { id: pinned.id, remote: Remote { address: pinned.key.address + pinned.offset as u64, key: pinned.key.key } }
}

impl Port {
    /// Only for a port that has RMA.
    pub fn cache(&mut self) -> &mut Cache<Registrar> {
        self.cache.as_mut().expect("the provider has RMA")
    }

    pub fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        self.cache().register(base, len, access).map(region)
    }

    pub fn expose(&mut self, base: *mut u8, len: usize) -> Result<Region, Error> {
        self.cache().expose(base, len).map(region)
    }

    /// The longest transfer that needs no registration here: any, unless the provider needs the slots registered too.
    pub fn max_unregistered(&self) -> usize {
        if self.objects.buffers.is_null() { usize::MAX } else { self.shape.room }
    }

    /// Whether registering pins pages.
    pub fn pins(&self) -> bool {
        self.pins
    }

    /// Starts a transfer that finishes once its bytes are in place.
    ///
    /// # Safety
    /// The local bytes must stay valid until then, and beyond [`Port::max_unregistered`] lie in their region.
    pub unsafe fn transfer(
        &mut self,
        slot: Slot,
        to: Destination,
        direction: Direction,
        transfer: &Transfer,
    ) -> Result<Taken, Error> {
        let ((context, buffer), Transfer { local, len, .. }) = (self.parts(slot), *transfer);
        let (mut descriptor, mut bytes, mut copy_out) =
            (null_mut(), sys::iovec { iov_base: local.cast(), iov_len: len }, None);
        if len > self.max_unregistered() {
            descriptor = self.cache().key(transfer.region.id).expect("the region is registered").descriptor;
        } else if !self.objects.buffers.is_null() {
            (descriptor, bytes.iov_base) = (self.descriptor, buffer);
            match direction {
                // SAFETY: the caller vouches for the bytes, and they fit the slot.
                Direction::Put => unsafe { buffer.cast::<u8>().copy_from(local, len) },
                Direction::Get => copy_out = Some(CopyOut(local, len)),
            }
        }
        let remote = sys::fi_rma_iov { addr: transfer.remote.address, len, key: transfer.remote.key };
        let message = sys::fi_msg_rma {
            msg_iov: &bytes,
            desc: &mut descriptor,
            iov_count: 1,
            addr: to.0,
            rma_iov: &remote,
            rma_iov_count: 1,
            context,
            data: 0,
        };
        let (endpoint, delivered) = (self.objects.endpoint, sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE);
        // SAFETY: the caller vouches for the bytes. Without `FI_ASYNC_IOV` the provider keeps no pointer to `message`.
        let code = unsafe {
            match direction {
                Direction::Put => call!(endpoint, rma.writemsg(endpoint, &message, delivered.into())),
                Direction::Get => call!(endpoint, rma.readmsg(endpoint, &message, sys::FI_COMPLETION.into())),
            }
        };
        self.copies_out[slot.0] = copy_out.filter(|_| code == 0);
        self.lend(slot, "start a transfer", code)
    }

    /// Finishes a get that has gone to a slot's buffer.
    pub(super) fn copy_out(&mut self, slot: Slot) {
        if let Some(CopyOut(place, len)) = self.copies_out[slot.0].take() {
            // SAFETY: the caller of the get keeps these bytes valid until it finishes, or until it is abandoned.
            unsafe { place.copy_from(self.parts(slot).1.cast(), len) };
        }
    }

    /// Keeps a get that cannot be cancelled away from the program's memory, if it goes through its slot.
    pub fn abandon(&mut self, slot: Slot) {
        self.copies_out[slot.0] = None;
    }
}
