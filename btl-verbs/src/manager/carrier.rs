//! What moves datagrams, and may lose them: a UD queue pair, or on iWARP, which has none, a UDP socket.

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use railmpi_adapters::bell::Bell;
use railmpi_btl_api::Error;

use super::destinations::Destinations;
use crate::hardware::{Action, CompletionQueue, Device, QueuePair, ReceiveQueue, Slots, Work};
use crate::plan::{Path, Port};
use crate::wire::Address;

/// What the device puts before a datagram.
const ROUTING_HEADER: usize = 40;

pub enum Carrier {
    Adapter(Box<Unreliable>),
    Kernel(UdpSocket, Vec<u8>),
}

/// Whether a datagram can be sent now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Clear,
    /// A completion will make room.
    Full,
    /// The peer's address has not been resolved.
    Unknown,
}

pub struct Unreliable {
    pair: QueuePair,
    receives: ReceiveQueue,
    completions: CompletionQueue,
    sends: Slots,
    free: Vec<usize>,
    destinations: Destinations,
    path: Path,
    /// The buffers for sending, and for receiving.
    counts: (usize, usize),
}

impl Carrier {
    /// The carrier, and its number for [`Address::mailbox`]. `bell` rings when an address has been resolved.
    pub fn open(device: &Device, port: &Port, bell: Arc<Bell>) -> Result<(Self, u32), Error> {
        let (path, mtu) = (port.path, port.path.here.mtu_bytes());
        if port.is_iwarp() {
            let bind = || {
                let socket = UdpSocket::bind((path.here.ip(), 0))?;
                socket.set_nonblocking(true)?;
                rustix::net::sockopt::set_socket_recv_buffer_size(&socket, port.sizes.datagrams * mtu)?;
                let number = socket.local_addr()?.port().into();
                io::Result::Ok((Self::Kernel(socket, vec![0; mtu]), number))
            };
            return bind().map_err(|cause| Error::os("open a UDP socket", cause));
        }
        let counts = (port.sizes.datagrams / 4, port.sizes.datagrams);
        let completions = CompletionQueue::new(device, counts.0 + counts.1)?;
        let pair = QueuePair::datagram(device, &completions, counts.0, counts.1)?;
        pair.start(&path).map_err(|cause| Error::os("start a datagram queue pair", cause))?;
        let receives = ReceiveQueue::own(device, &pair, counts.1, ROUTING_HEADER + mtu)?;
        let (sends, free, number) =
            (Slots::private(device, counts.0, mtu)?, (0..counts.0).collect(), pair.end.queue_pair);
        let destinations =
            Destinations::new(device, &path, bell).map_err(|cause| Error::os("create an address handle", cause))?;
        Ok((
            Self::Adapter(Box::new(Unreliable {
                pair,
                receives,
                completions,
                sends,
                free,
                destinations,
                path,
                counts,
            })),
            number,
        ))
    }

    pub fn way_to(&mut self, to: &Address) -> Way {
        match self {
            Self::Adapter(it) if it.destinations.get(&to.location).is_none() => {
                it.destinations.request(&to.location, it.free.len() == it.counts.0);
                if it.destinations.get(&to.location).is_none() { Way::Unknown } else { self.way_to(to) }
            }
            Self::Adapter(it) if it.free.is_empty() => Way::Full,
            _ => Way::Clear,
        }
    }

    /// Sends a datagram whose way is clear. A failure is like a loss on the way.
    pub fn send(&mut self, to: &Address, preamble: &[u8], body: &[u8]) -> Option<()> {
        let len = preamble.len() + body.len();
        let fill = |room: &mut [u8]| {
            room[..preamble.len()].copy_from_slice(preamble);
            room[preamble.len()..len].copy_from_slice(body);
        };
        match self {
            Self::Kernel(socket, buffer) => {
                fill(buffer);
                socket.send_to(&buffer[..len], (to.location.ip(), to.mailbox as u16)).ok().map(drop)
            }
            Self::Adapter(it) => {
                let slot = *it.free.last()?;
                fill(it.sends.get_mut(slot));
                let action = Action::SendTo(it.destinations.get(&to.location)?, to.mailbox);
                it.pair
                    .post(Work { action, bytes: it.sends.bytes(slot, len), id: slot as u64, signaled: true })
                    .ok()?;
                it.free.pop().map(drop)
            }
        }
    }

    /// The next datagram that has arrived.
    pub fn receive(&mut self) -> Option<&[u8]> {
        let it = match self {
            Self::Kernel(socket, buffer) => return socket.recv(buffer).ok().map(|len| &buffer[..len]),
            Self::Adapter(it) => it,
        };
        loop {
            // If the device refuses any of this, peers hear nothing, and that is reported.
            let _ = it.receives.refill();
            let completion = it.completions.pop()?;
            match completion.buffer() {
                _ if !completion.succeeded() => it.restart().ok()?,
                Err(slot) => it.free.push(slot as usize),
                Ok(slot) => {
                    it.receives.spend(slot);
                    return Some(it.receives.buffers.get(slot).get(ROUTING_HEADER..completion.len).unwrap_or_default());
                }
            }
        }
    }

    /// Whether all that was sent has left.
    pub fn is_drained(&self) -> bool {
        !matches!(self, Self::Adapter(it) if it.free.len() < it.counts.0)
    }

    /// Has the next datagram ring the doorbell. Older ones must be received afterwards.
    pub fn arm(&mut self) {
        if let Self::Adapter(it) = self {
            it.completions.arm();
        }
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        match self {
            Self::Adapter(it) => it.completions.doorbell(),
            Self::Kernel(socket, _) => socket.as_fd(),
        }
    }
}

impl Unreliable {
    #[cold]
    fn restart(&mut self) -> io::Result<()> {
        self.pair.reset()?;
        while self.completions.pop().is_some() {}
        self.free = (0..self.counts.0).collect();
        self.receives.spend_all(self.counts.1);
        self.pair.start(&self.path)
    }
}
