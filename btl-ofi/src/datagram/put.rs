//! Put, emulated: the sender cuts its bytes into datagrams that name their place, and the target's poll stores them.

use std::collections::{HashMap, VecDeque};

use railmpi_btl_api::{Access, Endpoint, Error, Event, Header, Posted, Rdma, Region, Remote, Transfer, host};

use super::Rail;
use super::exchange::Exchange;
use crate::peers::State;
use crate::wire::{self, HEAD, Kind};

/// How many puts may wait for room.
const MOST_PUTS: usize = 64;

#[derive(Default)]
pub struct Puts {
    /// What is left of each put, oldest first.
    waiting: VecDeque<(Transfer, Option<Header>)>,
    /// The memory that peers may write, by its key. They address it from zero.
    writable: HashMap<u64, *mut [u8]>,
}

// SAFETY: the pointers are to registered memory, which belongs to no thread.
unsafe impl Send for Puts {}

impl Puts {
    /// Copies into the windows what they have room for. A put is complete once its notice is in there too.
    pub fn advance(&mut self, exchange: &mut Exchange, payload: usize) {
        self.waiting.retain_mut(|(rest, notice)| {
            if exchange.peers[rest.peer].state != State::Open {
                return false;
            }
            let window = exchange.window(rest.peer);
            while rest.len > 0 && window.room() > 0 {
                let len = rest.len.min(payload - HEAD);
                // SAFETY: the caller of `put` vouches for the bytes until the completion or the endpoint's end.
                let bytes = unsafe { std::slice::from_raw_parts(rest.local, len) };
                window.push(Kind::Put, &[&wire::put_head(rest.remote), bytes]);
                (rest.local, rest.len) = (rest.local.wrapping_add(len), rest.len - len);
                rest.remote.address = rest.remote.address.wrapping_add(len as u64);
            }
            if window.room() == 0 {
                return true;
            }
            notice.iter().for_each(|notice| window.push(Kind::Frame, &[&wire::frame_head(*notice)]));
            exchange.peers.events.push_back(Event::RdmaDone(rest.token));
            false
        });
    }

    pub fn can_advance(&self, exchange: &Exchange) -> bool {
        self.targets().any(|peer| exchange.peers[peer].stream.window.room() > 0)
    }

    fn targets(&self) -> impl Iterator<Item = Endpoint> {
        self.waiting.iter().map(|(rest, _)| rest.peer)
    }

    /// Stores the body of a put datagram, unless it names bytes that are not registered for writing.
    pub fn store(&mut self, body: &[u8]) -> Option<()> {
        let (Remote { address, key }, bytes) = wire::parse_put(body)?;
        let (memory, offset) = (*self.writable.get(&key)?, usize::try_from(address).ok()?);
        // SAFETY: the bytes lie within a registration that allows writing.
        (offset.checked_add(bytes.len())? <= memory.len())
            .then(|| unsafe { memory.cast::<u8>().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) })
    }
}

impl Rdma for Rail {
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        if access == Access::Read {
            return Ok(Region::default());
        }
        let key = host::secret() | 1;
        self.puts.writable.insert(key, std::ptr::slice_from_raw_parts_mut(base, len));
        Ok(Region { id: key, remote: Remote { address: 0, key } })
    }

    fn deregister(&mut self, region: Region) {
        self.puts.writable.remove(&region.id);
    }

    unsafe fn put(&mut self, transfer: Transfer, notice: Option<Header>) -> Posted {
        let mut exchange = self.exchange.lock();
        if !super::greet(&mut exchange, transfer.peer) {
            return Posted::Down;
        }
        if self.puts.waiting.len() == MOST_PUTS {
            return Posted::Full;
        }
        self.puts.waiting.push_back((transfer, notice));
        self.puts.advance(&mut exchange, self.payload);
        exchange.transmit(std::time::Instant::now(), transfer.peer);
        self.exchange.rouse();
        Posted::Started
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_put_outside_its_registration_writes_nothing() {
        let (mut memory, mut puts) = ([0u8; 8], Puts::default());
        puts.writable.insert(5, &raw mut memory[..4]);
        let mut store = |address, key| puts.store(&[&wire::put_head(Remote { address, key })[..], &[1, 2]].concat());
        assert_eq!([store(3, 5), store(u64::MAX, 5), store(0, 6), store(2, 5)], [None, None, None, Some(())]);
        assert_eq!(memory, [0, 0, 1, 2, 0, 0, 0, 0]);
    }
}
