//! The bytes that ofi rails exchange, and their parsers, which are pure functions of untrusted input.
//!
//! Every message is a [`Preamble`] and a body. Numbers are in the sender's byte order, which the engine has compared.

use std::net::IpAddr;

use bytemuck::{Pod, Zeroable};
use railmpi_btl_api::{Header, Process, Remote};
pub use railmpi_datagram::Numbers;

/// The longest name that a provider may give an endpoint.
pub const LONGEST_NAME: usize = 128;
/// The length of a [`Preamble`].
pub const PREAMBLE: usize = size_of::<Raw>();
/// The length of a frame's header, and of the destination before the bytes of a put.
pub const HEAD: usize = 16;
/// The length of what precedes a frame in a burst.
pub const GATHERED_HEAD: usize = HEAD + 2;

/// What a message is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// The first numbered message in each direction. Its body is the sender's [`Address`].
    #[default]
    Hello,
    /// A frame, or the last piece of one: its header and then its body.
    Frame,
    /// A piece of a frame that more follow.
    Piece,
    /// A destination in registered memory, and bytes for it.
    Put,
    /// No body and no number: only the acknowledgement that every datagram carries.
    Ack,
    /// No body and no number: the token of a `Hello` was wrong.
    Refusal,
    /// Several frames, each after its header and its length.
    Burst,
    /// No body and no number: asks whether the path works, and says that it does.
    Ping,
    /// The answer to that.
    Pong,
}

impl railmpi_datagram::Label for Kind {
    const ACK: Self = Self::Ack;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Raw {
    token: u64,
    job: u64,
    rank: u32,
    kind: u32,
    numbers: Numbers,
}

/// What begins every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    /// The receiver's token.
    pub token: u64,
    /// The sender.
    pub from: Process,
    /// What follows.
    pub kind: Kind,
    /// Its place in the stream.
    pub numbers: Numbers,
}

impl Preamble {
    /// The preamble as it is sent.
    #[inline]
    pub fn to_bytes(self) -> [u8; PREAMBLE] {
        let Self { token, from: Process { job, rank }, kind, numbers } = self;
        bytemuck::cast(Raw { token, job, rank, kind: kind as u32, numbers })
    }

    /// The preamble and the body of a message.
    #[inline]
    pub fn parse(message: &[u8]) -> Option<(Self, &[u8])> {
        use Kind::*;
        const KINDS: [Kind; 9] = [Hello, Frame, Piece, Put, Ack, Refusal, Burst, Ping, Pong];
        let (raw, body) = message.split_first_chunk::<PREAMBLE>()?;
        let Raw { token, job, rank, kind, numbers } = bytemuck::cast(*raw);
        Some((Self { token, from: Process { job, rank }, kind: *KINDS.get(kind as usize)?, numbers }, body))
    }
}

/// A frame's header as it is sent.
#[inline]
pub fn frame_head(head: Header) -> [u8; HEAD] {
    bytemuck::cast([head.0, head.1])
}

/// The header and the body of a whole frame.
#[inline]
pub fn parse_frame(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let (head, body) = bytes.split_first_chunk::<HEAD>()?;
    let [first, second] = bytemuck::cast(*head);
    Some((Header(first, second), body))
}

/// What precedes a frame of `len` bytes in a burst.
#[inline]
pub fn gathered_head(head: Header, len: usize) -> [u8; GATHERED_HEAD] {
    let mut bytes = [0; GATHERED_HEAD];
    bytes[..HEAD].copy_from_slice(&frame_head(head));
    bytes[HEAD..].copy_from_slice(&(len as u16).to_ne_bytes());
    bytes
}

/// The header and the body of the first frame in the body of a message, and the frames after it.
#[inline]
pub fn next_frame(kind: Kind, bytes: &[u8]) -> Option<(Header, &[u8], &[u8])> {
    let (head, rest) = parse_frame(bytes)?;
    let (body, rest) = match kind {
        Kind::Frame => (rest, &[][..]),
        Kind::Burst => {
            rest.split_first_chunk().and_then(|(len, rest)| rest.split_at_checked(u16::from_ne_bytes(*len).into()))?
        }
        _ => return None,
    };
    Some((head, body, rest))
}

/// Whether the body of a message is one frame or more, and nothing else.
#[inline]
pub fn holds_frames(kind: Kind, mut bytes: &[u8]) -> bool {
    while let Some((.., rest)) = next_frame(kind, bytes) {
        if rest.is_empty() {
            return true;
        }
        bytes = rest;
    }
    false
}

/// The IP address in an endpoint's name that is a `sockaddr`.
pub(crate) fn ip_of(name: &[u8]) -> Option<IpAddr> {
    match u16::from_ne_bytes(*name.first_chunk()?).into() {
        libc::AF_INET => Some(IpAddr::from(*name.get(4..)?.first_chunk::<4>()?)),
        libc::AF_INET6 => Some(IpAddr::from(*name.get(8..)?.first_chunk::<16>()?)),
        _ => None,
    }
}

/// A put's destination as it is sent.
pub fn put_head(remote: Remote) -> [u8; HEAD] {
    frame_head(Header(remote.address, remote.key))
}

/// The destination and the bytes of a put.
pub fn parse_put(bytes: &[u8]) -> Option<(Remote, &[u8])> {
    parse_frame(bytes).map(|(Header(address, key), bytes)| (Remote { address, key }, bytes))
}

/// How to reach a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<'a> {
    /// What must be alike at both ends, as a hash.
    pub dialect: u64,
    /// A TCP port that refuses calls for as long as its host lives, or zero.
    pub witness: u16,
    /// The provider's name of the endpoint.
    pub name: &'a [u8],
    /// What callers must show.
    pub token: u64,
}

impl<'a> Address<'a> {
    /// The address as it is published.
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.dialect.to_ne_bytes()[..], &self.witness.to_ne_bytes(), self.name, &self.token.to_ne_bytes()].concat()
    }

    /// Reads a published address.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (dialect, rest) = bytes.split_first_chunk()?;
        let (witness, rest) = rest.split_first_chunk().map(|(port, rest)| (u16::from_ne_bytes(*port), rest))?;
        let (name, token) = rest.split_last_chunk().filter(|(name, _)| (1..=LONGEST_NAME).contains(&name.len()))?;
        Some(Self { dialect: u64::from_ne_bytes(*dialect), witness, name, token: u64::from_ne_bytes(*token) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_parses_is_written_back_alike() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<_> = (0..rng.usize(..200)).map(|_| rng.u8(..8).saturating_sub(rng.u8(..40))).collect();
            let written = [
                Preamble::parse(&bytes).map(|(preamble, body)| [&preamble.to_bytes(), body].concat()),
                parse_put(&bytes).map(|(remote, body)| [&put_head(remote), body].concat()),
                Address::parse(&bytes).map(Address::to_bytes),
            ];
            assert!(written.iter().flatten().all(|written| *written == bytes));
        }
    }
}
