//! The bytes on the wire, which are little-endian. Every parser here is a pure function of untrusted input.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use railmpi_btl_api::{Header, Process};

/// The longest body of a frame: 128 KiB, and room for the caller's own fields.
pub const MAX_FRAME: usize = (128 << 10) + 256;
/// The bytes before a frame's body.
pub const FRAME_PREFIX: usize = 24;
/// The bytes before a put's payload.
pub const PUT_PREFIX: usize = 40;

const MAGIC: [u8; 4] = *b"rMPI";
/// What both ends must agree on: wire version, byte order and word size.
const DIALECT: [u8; 3] = [3, cfg!(target_endian = "big") as u8, usize::BITS as u8];

fn join<const N: usize>(words: &[u64]) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(place, word)| *place = word.to_le_bytes());
    bytes
}

fn split<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    Some(bytes.as_chunks().0.first_chunk::<N>()?.map(u64::from_le_bytes))
}

/// What a rail publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Where it listens.
    pub socket: SocketAddr,
    /// A port of that address on which nobody listens.
    pub knock: u16,
    /// Its host and network namespace.
    pub host: u64,
    /// What callers must show.
    pub token: u64,
}

impl Address {
    pub(crate) fn encode(&self) -> [u8; 40] {
        let ip = mapped(self.socket.ip()).to_bits();
        let ports = u64::from(self.knock) << 16 | u64::from(self.socket.port());
        join(&[ip as u64, (ip >> 64) as u64, ports, self.host, self.token])
    }

    /// Reads a published address.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let [low, high, ports, host, token] = split(bytes).filter(|_| bytes.len() == 40)?;
        let ip = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).to_canonical();
        Some(Self { socket: SocketAddr::new(ip, ports as u16), knock: (ports >> 16).try_into().ok()?, host, token })
    }
}

pub(crate) fn mapped(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

/// What a greeting says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// The caller's first bytes.
    Call,
    /// The call is taken, and frames follow.
    Welcome,
    /// Another connection between the two takes precedence.
    Crossed,
    /// The token or the dialect is wrong.
    Refused,
    /// The rank that is called has no descriptor left.
    Starved,
}

/// The first bytes in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// What it says.
    pub word: Word,
    /// The token that the caller shows.
    pub token: u64,
    /// Who speaks.
    pub from: Process,
}

impl Greeting {
    /// Its length, in every version.
    pub const LEN: usize = 32;

    pub(crate) fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = join(&[0, self.token, self.from.job, self.from.rank.into()]);
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..7].copy_from_slice(&DIALECT);
        bytes[7] = self.word as u8;
        bytes
    }

    /// Reads a greeting.
    ///
    /// # Errors
    /// A phrase that says what is wrong with the speaker.
    pub fn parse(bytes: &[u8; Self::LEN]) -> Result<Self, &'static str> {
        const STRANGER: &str = "it is not railmpi";
        if bytes[..4] != MAGIC {
            return Err(STRANGER);
        }
        if let Some(field) = (0..3).find(|field| bytes[4 + field] != DIALECT[*field]) {
            return Err([
                "its railmpi has another wire version",
                "it has another byte order",
                "it has another word size",
            ][field]);
        }
        let words = [Word::Call, Word::Welcome, Word::Crossed, Word::Refused, Word::Starved];
        let word = *words.get(usize::from(bytes[7])).ok_or(STRANGER)?;
        let [_, token, job, rank] = split(bytes).ok_or(STRANGER)?;
        Ok(Self { word, token, from: Process { job, rank: rank.try_into().map_err(|_| STRANGER)? } })
    }
}

/// The part of a put that is still to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Put {
    /// Names the registration.
    pub key: u64,
    /// Where in it the next byte goes.
    pub offset: u64,
    /// The number of bytes.
    pub len: usize,
    /// What the receiver is told after the last.
    pub notice: Option<Header>,
}

impl Put {
    pub(crate) fn prefix(&self) -> [u8; PUT_PREFIX] {
        let (kind, head) = (1 + u64::from(self.notice.is_some()), self.notice.unwrap_or_default());
        join(&[kind << 32 | self.len as u64, head.0, head.1, self.key, self.offset])
    }
}

pub(crate) fn frame_prefix(head: Header, len: usize) -> [u8; FRAME_PREFIX] {
    join(&[len as u64, head.0, head.1])
}

/// It means nothing, and moves what follows further into the kernel's page.
pub(crate) fn filler() -> [u8; FRAME_PREFIX] {
    join(&[3 << 32])
}

/// What a stream of bytes begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    /// A whole frame, with a body of this length after its prefix.
    Frame(Header, usize),
    /// The prefix of a put.
    Put(Put),
    /// As many bytes as a frame's prefix, which are to be skipped.
    Filler,
    /// Something that needs this many more bytes at least.
    Short(usize),
    /// Nothing that railmpi sends.
    Garbage,
}

impl Item {
    /// Reads the next item.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Self {
        let Some([first, low, high]) = split(bytes) else { return Self::Short(FRAME_PREFIX - bytes.len()) };
        let (len, head) = (first as u32 as usize, Header(low, high));
        match first >> 32 {
            0 if len > MAX_FRAME => Self::Garbage,
            0 if bytes.len() < FRAME_PREFIX + len => Self::Short(FRAME_PREFIX + len - bytes.len()),
            0 => Self::Frame(head, len),
            kind @ (1 | 2) if len > 0 => match split(bytes) {
                Some([_, _, _, key, offset]) => {
                    Self::Put(Put { key, offset, len, notice: (kind == 2).then_some(head) })
                }
                None => Self::Short(PUT_PREFIX - bytes.len()),
            },
            3 if len == 0 => Self::Filler,
            _ => Self::Garbage,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_dialect_is_refused_by_name() {
        let greeting = Greeting { word: Word::Call, token: 7, from: Process { job: 1, rank: 2 } };
        assert_eq!(Greeting::parse(&greeting.encode()), Ok(greeting));
        for (at, name) in [(0, "not railmpi"), (4, "wire version"), (5, "byte order"), (6, "word size")] {
            let mut bytes = greeting.encode();
            bytes[at] ^= 1;
            assert!(Greeting::parse(&bytes).unwrap_err().contains(name));
        }
    }

    #[test]
    fn a_frame_is_whole_short_or_too_long() {
        let head = Header(1, 2);
        assert_eq!(Item::parse(&frame_prefix(head, 0)), Item::Frame(head, 0));
        assert_eq!(Item::parse(&frame_prefix(head, 9)), Item::Short(9));
        assert_eq!(Item::parse(&filler()), Item::Filler);
        assert_eq!(Item::parse(&frame_prefix(head, MAX_FRAME + 1)), Item::Garbage);
    }
}
