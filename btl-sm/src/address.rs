//! What one process must know of another in order to send to it.

use railmpi_btl_api::host::Ticket;
use railmpi_btl_api::{Error, Process};

use crate::lobby::Words;

const _: () = assert!(size_of::<Address>() == size_of::<Words>());

#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Address {
    job: u64,
    rank: u32,
    /// The owner's descriptor of its doorbell pipe.
    pub doorbell: u32,
    /// Where the owner has mapped the cookie, so that cross-memory attach can be checked.
    pub cookie_at: u64,
    /// Names the owner's abstract socket. Socket names are public, so this is not the cookie.
    pub socket: u64,
    /// It ends with the cookie, as an address must end with its token.
    ticket: [u64; 3],
}

impl Address {
    pub fn new(owner: Process, ticket: Ticket, doorbell: u32, cookie_at: u64, socket: u64) -> Self {
        Self { job: owner.job, rank: owner.rank, doorbell, ticket: ticket.to_words(), cookie_at, socket }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        bytemuck::try_pod_read_unaligned(bytes).map_err(|_| Error::new("the peer's shared-memory address is malformed"))
    }

    pub fn to_words(self) -> Words {
        bytemuck::cast(self)
    }

    pub fn from_words(words: Words) -> Self {
        bytemuck::cast(words)
    }

    pub fn owner(&self) -> Process {
        Process { job: self.job, rank: self.rank }
    }

    pub fn ticket(&self) -> Ticket {
        Ticket::from_words(self.ticket)
    }
}
