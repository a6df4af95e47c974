//! Emulated put: the payload goes from the sender's memory into the socket, and from there into the target's.
//!
//! A peer names memory by key and offset, and never learns an address.

use railmpi_btl_api::{Header, Posted, Sent, Transfer};

use crate::outbox::Payload;
use crate::rail::Rail;
use crate::wire::Put;

impl Rail {
    /// Only `Rdma::put` may call this, whose caller vouches for the transfer's memory.
    pub fn start_put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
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
        outbox.announce(&Put { key: remote.key, offset: remote.address, len, notice }.prefix(), local, &mut self.spare);
        outbox.payload = Some(Payload { after: outbox.bytes.len(), address: local.expose_provenance(), len, token });
        drop(outbox);
        self.push(index);
        Posted::Started
    }
}
