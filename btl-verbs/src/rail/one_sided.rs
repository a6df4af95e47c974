//! Put, get and atomics, which the devices carry out by themselves, and so only over a connection.
//!
//! A small transfer needs no registration: its bytes travel inline, or through a send buffer.

use railmpi_btl_api::registration::Pinned;
use railmpi_btl_api::{Access, Atomic, Error, Header, Posted, Rdma, Region, Remote, Sent, Transfer};

use super::Rail;
use super::peer::{Pending, Phase, State};
use super::send::{Body, Outgoing, Outlet};
use crate::hardware::{Action, Bytes, Key};
use crate::wire::{FOOTER, Purpose};

/// How much demand for a connection a transfer shows that has been refused for lack of one.
const DEMAND: i64 = 4;

impl Outlet {
    /// Finishes a get that has gone through a buffer.
    #[inline]
    pub(super) fn copy_out(&self, pending: Pending) {
        if let (Some(buffer), Some((address, len))) = (pending.buffer, pending.copy_out) {
            let bytes = &self.buffers.get(buffer.into())[..len as usize];
            // SAFETY: the caller of the get keeps these bytes valid until its completion, which follows this.
            unsafe { std::ptr::with_exposed_provenance_mut::<u8>(address).copy_from(bytes.as_ptr(), bytes.len()) };
        }
    }
}

impl Rail {
    /// What to tell the caller if the peer's connection is not up. A first transfer calls the peer at once.
    fn without_connection(&mut self, id: usize) -> Option<Posted> {
        let Some(peer) = self.peers.get(id).filter(|peer| peer.state == State::Open) else { return Some(Posted::Down) };
        match peer.connection.as_ref().map(|connection| connection.phase) {
            Some(Phase::Up) => return None,
            Some(_) => {}
            None if peer.refusals == 0 => self.call(id),
            None => self.note_demand(id, DEMAND),
        }
        Some(if self.peers[id].connection.is_some() { Posted::Full } else { Posted::Refused })
    }

    /// # Safety
    /// As for [`Rdma::put`].
    unsafe fn start(&mut self, transfer: Transfer, action: Action<'_>, notice: Option<Header>) -> Posted {
        let (id, Transfer { local, len, .. }) = (transfer.peer.0 as usize, transfer);
        self.end_burst();
        if let Some(posted) = self.without_connection(id) {
            return posted;
        }
        let connection = self.peers[id].connection.as_deref_mut().expect("it is up");
        connection.used = self.ticks;
        let (is_put, is_small) = (matches!(action, Action::Write(_)), len <= self.port.caps.max_unregistered);
        let is_inline = is_put && is_small && len <= connection.pair.inline;
        let notice_needs_buffer = notice.is_some() && connection.pair.inline < FOOTER;
        let needs_buffer = is_small && !is_inline;
        if needs_buffer && notice_needs_buffer {
            return Posted::Refused;
        }
        let has_room =
            self.outlet.has_room(connection, 1 + usize::from(notice.is_some()), needs_buffer || notice_needs_buffer);
        if !has_room || notice.is_some() && !connection.has_credit(Purpose::Data) {
            return Posted::Full;
        }
        let mut pending = Pending { token: Some(transfer.token).filter(|_| notice.is_none()), ..Pending::default() };
        // SAFETY: the caller vouches for the bytes, and only those of a put are read.
        let source = || unsafe { std::slice::from_raw_parts(local, len) };
        let bytes = if is_inline {
            Bytes::Inline(source(), &[])
        } else if is_small {
            let buffer = *pending.buffer.insert(self.outlet.take_buffer());
            if is_put {
                self.outlet.buffers.get_mut(buffer.into())[..len].copy_from_slice(source());
            } else {
                pending.copy_out = Some((local.expose_provenance(), len as u32));
            }
            self.outlet.buffers.bytes(buffer.into(), len)
        } else {
            let Some(registration) = self.cache.key(transfer.region.id) else { return Posted::Refused };
            Bytes::Registered { address: local.expose_provenance(), len, key: registration.local_key }
        };
        let mut sent = self.post_work(id, action, bytes, pending, false);
        if let (Sent::Done, Some(Header(first, second))) = (sent, notice) {
            let frame = Outgoing { purpose: Purpose::Data, head: [first, second], token: Some(transfer.token) };
            sent = self.send_frame(id, frame, Body::Bytes(&[]));
        }
        if sent == Sent::Done { Posted::Started } else { Posted::Down }
    }
}

fn region(base: *mut u8, pinned: Pinned<Key>) -> Region {
    Region { id: pinned.id, remote: Remote { address: base.addr() as u64, key: pinned.key.remote_key.into() } }
}

impl Rdma for Rail {
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        self.cache.register(base, len, access).map(|pinned| region(base, pinned))
    }

    unsafe fn expose(&mut self, base: *mut u8, len: usize) -> Result<Region, Error> {
        self.cache.expose(base, len).map(|pinned| region(base, pinned))
    }

    fn is_worth_registering(&mut self, base: *mut u8, len: usize, access: Access) -> bool {
        self.cache.is_worth_registering(base, len, access)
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
        // SAFETY: the caller's promise is passed on.
        unsafe { self.start(transfer, Action::Write(transfer.remote), notice) }
    }

    unsafe fn get(&mut self, transfer: Transfer) -> Posted {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.start(transfer, Action::Read(transfer.remote), None) }
    }

    unsafe fn atomic(&mut self, transfer: Transfer, operation: Atomic) -> Posted {
        let id = transfer.peer.0 as usize;
        let both_can =
            self.device.has_atomics() && self.peers.get(id).is_none_or(|it| it.address.location.has_atomics != 0);
        let is_known = matches!(operation, Atomic::FetchAdd(_) | Atomic::CompareSwap { .. });
        if !both_can || !is_known || !transfer.remote.address.is_multiple_of(8) {
            return Posted::Refused;
        }
        if self.connection(id).is_some_and(|it| it.phase == Phase::Up && !it.is_kept) {
            if self.send_control(id, Purpose::Keep, [0; 2]) == Sent::Full {
                return Posted::Full;
            }
            self.connection(id).into_iter().for_each(|connection| connection.is_kept = true);
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.start(transfer, Action::Atomic(transfer.remote, operation), None) }
    }
}
