//! Put, get and atomics, which the devices carry out by themselves.

use railmpi_btl_api::{Access, Atomic, Error, Header, Posted, Rdma, Region, Remote, Sent, Transfer};

use super::Rail;
use super::connection::State;
use super::send::Outgoing;
use crate::hardware::{Action, Bytes};
use crate::wire::Purpose;

impl Rail {
    fn start(&mut self, transfer: Transfer, action: Action<'_>, notice: Option<Header>) -> Posted {
        let id = transfer.peer.0 as usize;
        let Some(connection) = self.connections.get(id) else { return Posted::Down };
        let Some(registration) = self.cache.key(transfer.region.id) else { return Posted::Refused };
        let bytes = Bytes::Registered { start: transfer.local, len: transfer.len, key: registration.local_key };
        let has_room = self.outlet.has_room(connection, 1 + usize::from(notice.is_some()), notice.map(|_| 0));
        match connection.state {
            State::Up if has_room => {}
            State::Failed | State::Closing => return Posted::Down,
            _ => {
                self.dial(id);
                return Posted::Full;
            }
        }
        let token = Some(transfer.token);
        let mut sent = self.post_work(id, action, bytes, token.filter(|_| notice.is_none()));
        if let (Sent::Done, Some(Header(first, second))) = (sent, notice) {
            sent =
                self.send_frame(id, Outgoing { purpose: Purpose::Data, head: [first, second], len: 0, token }, |_| {});
        }
        if sent == Sent::Done { Posted::Started } else { Posted::Down }
    }
}

impl Rdma for Rail {
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        let pinned = self.cache.register(base, len, access)?;
        Ok(Region { id: pinned.id, remote: Remote { address: base.addr() as u64, key: pinned.key.remote_key.into() } })
    }

    fn deregister(&mut self, region: Region) {
        self.cache.deregister(region.id);
    }

    fn keep(&mut self, base: *mut u8, len: usize) {
        self.cache.keep(base, len);
    }

    fn release(&mut self, base: *mut u8, len: usize) {
        self.cache.release(base, len);
    }

    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
        self.start(transfer, Action::Write(transfer.remote), notice)
    }

    unsafe fn get(&mut self, transfer: Transfer) -> Posted {
        self.start(transfer, Action::Read(transfer.remote), None)
    }

    unsafe fn atomic(&mut self, transfer: Transfer, operation: Atomic) -> Posted {
        let target = self.connections.get(transfer.peer.0 as usize);
        let both_can = self.port.device.has_atomics() && target.is_none_or(|it| it.address.location.has_atomics != 0);
        let is_known = matches!(operation, Atomic::FetchAdd(_) | Atomic::CompareSwap { .. });
        if both_can && is_known && transfer.remote.address.is_multiple_of(8) {
            self.start(transfer, Action::Atomic(transfer.remote, operation), None)
        } else {
            Posted::Refused
        }
    }
}
