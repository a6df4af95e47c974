//! Puts and gets. A put completes only on delivery, and its notice is sent after that, so neither needs any ordering.

use railmpi_btl_api::{Access, Error, Header, LONGEST_COPIED, Posted, Rdma, Region, Sent, Transfer};

use super::Rail;
use super::send::Task;
use crate::libfabric::{Direction, Taken};

impl Rail {
    /// # Safety
    /// As for [`Rdma::put`].
    unsafe fn start(&mut self, direction: Direction, transfer: Transfer, notice: Option<Header>) -> Posted {
        let mut core = self.core.lock();
        self.core.rouse();
        let slot = match core.reserve(transfer.peer, Task::Transfer(transfer.token, notice)) {
            Ok(slot) => slot,
            Err(Sent::Down) => return Posted::Down,
            Err(_) => return Posted::Full,
        };
        let route = core.peers[transfer.peer].route.expect("an open peer has a route");
        // SAFETY: the caller's promise is passed on.
        let posted = match unsafe { core.port.transfer(slot, route.destination, direction, &transfer) } {
            Ok(Taken::Yes) => return Posted::Started,
            Ok(Taken::NotNow) => Posted::Full,
            // If the peer is gone, the frames that are sent instead will show it.
            Err(_) => Posted::Refused,
        };
        core.turned_away = true;
        core.free(slot);
        posted
    }
}

impl Rdma for Rail {
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        self.core.lock().port.register(base, len, access)
    }

    unsafe fn expose(&mut self, base: *mut u8, len: usize) -> Result<Region, Error> {
        let mut core = self.core.lock();
        self.core.rouse();
        core.port.expose(base, len).inspect(|region| core.windows.push(region.id))
    }

    fn is_worth_registering(&mut self, base: *mut u8, len: usize, access: Access) -> bool {
        if self.is_sockets {
            len > LONGEST_COPIED
        } else {
            self.core.lock().port.cache().is_worth_registering(base, len, access)
        }
    }

    fn deregister(&mut self, region: Region) {
        let mut core = self.core.lock();
        core.windows.retain(|window| *window != region.id);
        core.port.cache().deregister(region.id);
    }

    fn keep(&mut self, base: *mut u8, len: usize) {
        self.core.lock().port.cache().keep(base, len);
    }

    fn release(&mut self, base: *mut u8, len: usize) {
        self.core.lock().port.cache().release(base, len);
    }

    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
        if self.puts_go_unnoticed && notice.is_none() {
            return Posted::Refused;
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.start(Direction::Put, transfer, notice) }
    }

    unsafe fn get(&mut self, transfer: Transfer) -> Posted {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.start(Direction::Get, transfer, None) }
    }
}
