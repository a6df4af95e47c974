//! What travels between rails: addresses, datagrams, and the footer of each frame.
//!
//! Numbers are in the host's byte order, which all processes of a job share. Parsing does no I/O and trusts nothing.

use std::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};
use railmpi_btl_api::Remote;
use railmpi_datagram::{Label, Numbers};

/// Queue-pair and packet numbers have 24 bits.
pub(crate) const NUMBER_MASK: u32 = (1 << 24) - 1;

/// Where a port is, and what it can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Location {
    pub gid: [u8; 16],
    /// Zero where only the GID leads to the port.
    pub lid: u16,
    /// As in `ibv_mtu`: 1 for 256 bytes, to 5 for 4,096.
    pub mtu: u8,
    /// How many reads and atomics it answers at a time.
    pub reads: u8,
    pub has_atomics: u16,
    /// Ports on different fabrics cannot talk, whatever routes there are.
    pub fabric: u16,
}

impl Location {
    pub(crate) fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.gid).to_canonical()
    }

    pub(crate) fn mtu_bytes(&self) -> usize {
        128 << self.mtu
    }
}

/// What a rail publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub location: Location,
    /// The queue pair that takes datagrams, or on iWARP the UDP port.
    pub mailbox: u32,
    pub max_frame: u32,
    pub token: u64,
}

impl Address {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok().filter(Self::is_valid)
    }

    fn is_valid(&self) -> bool {
        (1..=5).contains(&self.location.mtu) && self.mailbox <= NUMBER_MASK
    }
}

/// One end of a reliable connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct End {
    pub queue_pair: u32,
    /// Random, so that it also tells this connection from an earlier one.
    pub first_packet: u32,
}

/// What a datagram is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// The first in each direction. It holds a [`Hello`].
    #[default]
    Hello,
    /// A piece of a frame that more follow.
    Piece,
    /// The last piece of a frame, which ends with its header.
    Frame,
    /// The sender has a queue pair for the receiver. It holds a [`Handshake`].
    Call,
    /// That queue pair takes the receiver's frames. It holds a [`Handshake`] too.
    Answer,
    /// The sender has no queue pair to spare, or could not connect it. Its [`Handshake`] says to which.
    Decline,
    /// The sender's next frames take the queue pair.
    Switch,
    /// Both `Retire` frames have arrived, as far as the sender can tell.
    Retired,
    /// The sender has closed the endpoint.
    Goodbye,
    /// No body and no number: only the acknowledgement that every datagram carries.
    Ack,
    /// The same from a rail that is gone, so nobody should wait for it.
    Gone,
}

impl Label for Kind {
    const ACK: Self = Self::Ack;
}

/// What begins every datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Preamble {
    /// The tokens of the receiving rail and of the sending one.
    pub to: u64,
    pub from: u64,
    /// How often the two have begun afresh.
    pub generation: u32,
    pub(crate) kind: u32,
    pub numbers: Numbers,
}

/// The length of the header with which a frame ends in datagrams.
pub(crate) const HEAD: usize = 16;
pub(crate) const PREAMBLE: usize = size_of::<Preamble>();

impl Preamble {
    /// A well-formed datagram that shows `token`, and its body.
    pub fn parse(bytes: &[u8], token: u64) -> Option<(Self, Kind, &[u8])> {
        use Kind::*;
        const KINDS: [Kind; 11] = [Hello, Piece, Frame, Call, Answer, Decline, Switch, Retired, Goodbye, Ack, Gone];
        let (preamble, body) = bytes.split_at_checked(PREAMBLE)?;
        let preamble: Self = bytemuck::pod_read_unaligned(preamble);
        KINDS.get(preamble.kind as usize).filter(|_| preamble.to == token).map(|kind| (preamble, *kind, body))
    }
}

/// Who is calling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    pub address: Address,
    pub job: u64,
    pub rank: u64,
}

impl Hello {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok().filter(|hello: &Self| hello.address.is_valid())
    }
}

/// What one side of a connection tells the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Handshake {
    pub senders_end: End,
    /// In an answer, that of the call.
    pub receivers_end: End,
    /// The words by which the sender learns that the reader of a ring sleeps.
    pub(crate) signal_address: u64,
    pub(crate) signal_key: u32,
    /// On iWARP, the TCP port on which the sender listens.
    pub(crate) listener: u32,
}

impl Handshake {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let fits = |it: &Self| (it.senders_end.queue_pair | it.senders_end.first_packet) <= NUMBER_MASK;
        bytemuck::try_pod_read_unaligned(bytes).ok().filter(fits)
    }

    pub(crate) fn signal(&self) -> Remote {
        Remote { address: self.signal_address, key: self.signal_key.into() }
    }
}

/// What a frame is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is the engine's.
    Data = 1,
    /// It gives its receiver a ring. The header holds the address, and the number of slots above the key.
    Grant,
    /// It only returns credits.
    Credit,
    /// Its sender has closed the endpoint.
    Goodbye,
    /// Its sender's next frames are datagrams.
    Retire,
    /// Its sender uses atomics, which datagrams cannot carry, so the connection must stay.
    Keep,
}

/// What follows the body of a frame on a queue pair. One send may hold several frames.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Footer {
    pub head: [u64; 2],
    /// Counts the frames of both paths, ring and send queue.
    pub sequence: u16,
    /// The slots of the sender's ring that have become free, or on iWARP its receive buffers.
    pub credits: u16,
    /// The length of the body, in three bytes from the lowest up.
    len: [u8; 3],
    /// Never zero, and last, so that in a ring it shows that the frame has landed.
    purpose: u8,
}

pub(crate) const FOOTER: usize = size_of::<Footer>();

impl Footer {
    #[inline]
    pub(crate) fn new(purpose: Purpose, head: [u64; 2], len: usize, sequence: u16, credits: u16) -> Self {
        let [low, middle, high, _] = (len as u32).to_le_bytes();
        Self { head, sequence, credits, len: [low, middle, high], purpose: purpose as u8 }
    }

    /// Reads the frame with which `bytes` end, and says where in them its body is.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<(Self, Purpose, std::ops::Range<usize>)> {
        let (before, footer) = bytes.split_last_chunk::<FOOTER>()?;
        let footer: Self = bytemuck::cast(*footer);
        let purposes =
            [Purpose::Data, Purpose::Grant, Purpose::Credit, Purpose::Goodbye, Purpose::Retire, Purpose::Keep];
        let purpose = *purposes.get(usize::from(footer.purpose).checked_sub(1)?)?;
        let [low, middle, high] = footer.len;
        let start = before.len().checked_sub(u32::from_le_bytes([low, middle, high, 0]) as usize)?;
        Some((footer, purpose, start..before.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_datagram_needs_the_token_and_sound_fields() {
        let good = Preamble { to: 7, kind: Kind::Gone as u32, ..Preamble::zeroed() };
        let kind = |preamble| Preamble::parse(bytemuck::bytes_of(&preamble), 7).map(|(_, kind, _)| kind);
        let preambles = [good, Preamble { to: 8, ..good }, Preamble { kind: good.kind + 1, ..good }];
        assert_eq!(preambles.map(kind), [Some(Kind::Gone), None, None]);
        assert_eq!(Preamble::parse(&bytemuck::bytes_of(&good)[..PREAMBLE - 1], 7), None);
        let senders_end = End { queue_pair: 1 << 24, first_packet: 0 };
        assert_eq!(Handshake::parse(bytemuck::bytes_of(&Handshake { senders_end, ..Handshake::zeroed() })), None);
        assert_eq!(Hello::parse(bytemuck::bytes_of(&Hello::zeroed())), None);
    }

    #[test]
    fn a_body_never_reaches_outside_its_buffer() {
        let body = |len| {
            let footer = Footer::new(Purpose::Data, [0; 2], len, 0, 0);
            Footer::parse(&[&[0; 10], bytemuck::bytes_of(&footer)].concat()).map(|(.., body)| body)
        };
        assert_eq!([body(4), body(10), body(11)], [Some(6..10), Some(0..10), None]);
        assert!(Footer::parse(&[0; FOOTER]).is_none() && Footer::parse(&[1; 5]).is_none());
    }
}
