//! The bytes of an address, and those that precede the body of a datagram.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use railmpi_btl_api::{Header, Process};

pub const MAX_BODY: usize = 64 << 10;
pub const PREFIX: usize = 64;

/// Anyone on the host can list the names of sockets, so a caller must also show the token.
#[derive(Clone, Copy)]
pub struct Address {
    pub name: u64,
    pub token: u64,
}

/// Every datagram says who has sent it, so there is no handshake.
pub struct Prefix {
    /// The receiver's.
    pub token: u64,
    pub sender: Process,
    pub reply_to: Address,
    /// Without one, the datagram says that the receiver has shown a wrong token.
    pub head: Option<Header>,
}

fn words<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    let (words, []) = bytes.as_chunks() else { return None };
    Some(<[[u8; 8]; N]>::try_from(words).ok()?.map(u64::from_ne_bytes))
}

impl Address {
    pub fn encode(self) -> Vec<u8> {
        [self.name, self.token].map(u64::to_ne_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        words(bytes).map(|[name, token]| Self { name, token })
    }

    /// An abstract name leaves no file behind.
    pub fn socket(self) -> SocketAddr {
        SocketAddr::from_abstract_name(format!("btl-unix-{:x}", self.name)).expect("the name is short")
    }
}

impl Prefix {
    pub fn append_to(&self, datagram: &mut Vec<u8>) {
        let Self { token, sender, reply_to, head } = *self;
        let (is_frame, Header(first, second)) = (head.is_some().into(), head.unwrap_or_default());
        let words = [token, sender.job, sender.rank.into(), reply_to.name, reply_to.token, is_frame, first, second];
        datagram.extend(words.map(u64::to_ne_bytes).as_flattened());
    }

    pub fn decode(datagram: &[u8]) -> Option<Self> {
        let [token, job, rank, name, reply_token, is_frame, first, second] = words(datagram.get(..PREFIX)?)?;
        Some(Self {
            token,
            sender: Process { job, rank: rank.try_into().ok()? },
            reply_to: Address { name, token: reply_token },
            head: (is_frame != 0).then_some(Header(first, second)),
        })
    }
}
