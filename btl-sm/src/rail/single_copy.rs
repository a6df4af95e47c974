//! Puts and gets, by cross-memory attach.

use railmpi_btl_api::{Access, Btl, Error, Event, Header, Pace, Posted, Rdma, Region, Remote, Sent, Transfer};

use super::SharedMemoryRail;
use crate::address::Address;
use crate::attach::{self, Direction};

impl SharedMemoryRail {
    /// Copies by cross-memory attach, and queues the completion.
    ///
    /// # Safety
    /// The transfer's local range must be valid for the direction.
    unsafe fn copy(&mut self, transfer: Transfer, direction: Direction, notice: Option<Header>) -> Posted {
        let Transfer { peer, local, remote, len, .. } = transfer;
        // SAFETY: the caller vouches for the local range.
        let copy =
            |address: &Address| unsafe { attach::copy(address.ticket().pid(), direction, local, remote.address, len) };
        if !self.peers.attachable(peer).is_some_and(copy) {
            return Posted::Refused;
        }
        // Copying again later is harmless, since the target has not been told.
        match notice.map_or(Sent::Done, |head| self.send(peer, head, &[], Pace::Now)) {
            Sent::Full => return Posted::Full,
            Sent::Down => return Posted::Down,
            Sent::Done | Sent::Held => self.events.push_back(Event::RdmaDone(transfer.token)),
        }
        Posted::Started
    }
}

impl Rdma for SharedMemoryRail {
    unsafe fn register(&mut self, base: *mut u8, _len: usize, _access: Access) -> Result<Region, Error> {
        Ok(Region { id: 0, remote: Remote { address: base.expose_provenance() as u64, key: 0 } })
    }

    fn deregister(&mut self, _region: Region) {}

    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
        // SAFETY: the caller vouches for the local range.
        unsafe { self.copy(transfer, Direction::ToPeer, notice) }
    }

    unsafe fn get(&mut self, transfer: Transfer) -> Posted {
        // SAFETY: the caller vouches for the local range.
        unsafe { self.copy(transfer, Direction::FromPeer, None) }
    }
}
