//! What travels between rails: addresses, the datagrams of the handshake, and the footer of each frame.
//!
//! Numbers are in the host's byte order, which all processes of a job share. Parsing does no I/O and trusts nothing.

use bytemuck::{Pod, Zeroable};
use railmpi_btl_api::Process;

const MAGIC: u32 = u32::from_be_bytes(*b"rlv1");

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
    pub has_atomics: u32,
}

/// What a rail publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub location: Location,
    /// The queue pair that takes datagrams.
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

/// What a datagram says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The sender has a queue pair for the receiver.
    Call,
    /// That queue pair is connected to the receiver's, and takes frames.
    Answer,
    /// The same, from one who has had an answer.
    Ready,
    /// Asks only for a receipt.
    Ping,
    /// The sender's rail is gone, so nobody should wait for it.
    Gone,
    /// The datagram with this serial number has arrived.
    Receipt,
}

/// A datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Letter {
    magic: u32,
    stage: u32,
    /// The token of the rail that it goes to.
    token: u64,
    job: u64,
    rank: u32,
    pub serial: u32,
    pub sender: Address,
    pub senders_end: End,
    /// As far as the sender knows it.
    pub receivers_end: End,
}

impl Letter {
    pub(crate) fn new(stage: Stage, from: Process, sender: Address, to: &Address) -> Self {
        let Process { job, rank } = from;
        Self { magic: MAGIC, stage: stage as u32, token: to.token, job, rank, sender, ..Self::zeroed() }
    }

    /// A well-formed datagram that shows `token`.
    pub fn parse(bytes: &[u8], token: u64) -> Option<Self> {
        let letter: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let numbers_fit = (letter.senders_end.queue_pair | letter.senders_end.first_packet) <= NUMBER_MASK;
        let is_ours = letter.magic == MAGIC && letter.token == token;
        (is_ours && letter.stage <= Stage::Receipt as u32 && letter.sender.is_valid() && numbers_fit).then_some(letter)
    }

    pub fn stage(&self) -> Stage {
        [Stage::Call, Stage::Answer, Stage::Ready, Stage::Ping, Stage::Gone, Stage::Receipt][self.stage as usize]
    }

    pub fn process(&self) -> Process {
        Process { job: self.job, rank: self.rank }
    }
}

/// What a frame is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is the engine's.
    Data = 1,
    /// It gives its receiver a ring. The header holds the address, and the number of slots above the key.
    Grant,
    /// It only returns slots.
    Credit,
    /// Its sender has closed the endpoint.
    Goodbye,
}

/// What follows the body of a frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Footer {
    pub head: [u64; 2],
    /// Counts the frames of both paths, ring and send queue.
    pub sequence: u16,
    /// The slots of the sender's ring that have become free.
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
        let purposes = [Purpose::Data, Purpose::Grant, Purpose::Credit, Purpose::Goodbye];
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
    fn a_letter_needs_the_token_and_sound_fields() {
        let mut address = Address { token: 7, ..Address::zeroed() };
        address.location.mtu = 3;
        let good = Letter::new(Stage::Call, Process { job: 1, rank: 2 }, address, &address);
        assert_eq!(Letter::parse(bytemuck::bytes_of(&good), 7), Some(good));
        assert_eq!(Letter::parse(&bytemuck::bytes_of(&good)[1..], 7), None);
        let senders_end = End { queue_pair: 1 << 24, first_packet: 0 };
        for bad in [
            Letter { token: 8, ..good },
            Letter { stage: 6, ..good },
            Letter { senders_end, ..good },
            Letter { sender: Address::zeroed(), ..good },
        ] {
            assert_eq!(Letter::parse(bytemuck::bytes_of(&bad), 7), None);
        }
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
