//! The frames that engines exchange.
//!
//! The low byte of a header's first word is the [`Kind`]. An envelope frame has there also the credit that it returns
//! and its context, and in the second word its source and tag. Any other frame has a 56-bit number there, and in the
//! second word an id that never repeats. A control frame's body is a few little words in the sender's byte order.

use railmpi_btl_api::{Header, Remote};

use crate::ContextId;

/// Changes with every change to this file or to the modex.
pub(crate) const VERSION: u32 = 5;

/// The numbers of a `PutDone` frame: it is the notice of a put, or follows `Substitute` frames.
pub(crate) const BY_PUT: u64 = 0;
pub(crate) const BY_FRAMES: u64 = 1;

/// The number of a `Fin` that ends its send, whatever that still had to do.
pub(crate) const ALL_BYTES: u64 = (1 << 56) - 1;

/// Who a message is from and how it is labelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The receiver's context.
    pub context: ContextId,
    /// The sender's rank there, which is not negative.
    pub source: i32,
    /// The tag, which is not negative.
    pub tag: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// An envelope, and the payload.
    Eager,
    /// An envelope, the send's id, and the payload. The match is answered with `Matched`.
    EagerSync,
    /// An envelope and an [`Rts`].
    Rts,
    /// Asks for a [`Range`] of the send that the id names, as `Data`. With the number 1 the send also awaits a `Fin`.
    Cts,
    /// Asks for a [`Range`] of that send to be put, with `PutDone` as the notice. Within a bond the number is one more
    /// than the rail to put on, and `Fin` confirms the arrival.
    CtsPut,
    /// Payload at an offset, for the receive that the id names.
    Data,
    /// The same in place of a put that was refused, for the chunk that the id names. `PutDone` follows.
    Substitute,
    /// The bytes of the chunk that the id names are in place.
    PutDone,
    /// The receiver needs no more of this many bytes of the send.
    Fin,
    /// There is room for the payload of a starved send after all; the number names that room.
    Grant,
    /// The payload that `Grant` asked for.
    Late,
    /// Returns this many bytes of credit.
    Credit,
    /// Asks to drop the send's envelope, in the context that the number names, unless it has been matched.
    Cancel,
    /// The envelope was dropped.
    Cancelled,
    /// The sender is closing in good order.
    Goodbye,
    /// The bond's frames take this path now, from the one of this number on. The second word has the sender's rail in
    /// its low 16 bits, and above them the weight of frames after which it wants a `Receipt`.
    Resume,
    /// This many of the bond's frames have arrived.
    Receipt,
    /// The sender has closed the path between the receiver's rail of this number and its own in the second word.
    Lost,
    /// Asks for an `Echo`, once as many tagged messages have arrived as the number says.
    Marker,
    /// All that came before a `Marker` has been handled.
    Echo,
    /// Payload at an offset that follows its RTS unasked, from the send that the id names.
    Ahead,
    /// Whether (the second word) the receiver wants `Ahead` frames for lengths whose logarithm is the number.
    Wish,
    /// A receive has matched the synchronous send that the id names.
    Matched,
    /// Something has changed in shared memory, for which a thread of the receiver may be sleeping.
    Wake,
    /// Asks for this much credit back, after returning as much as the second word says.
    Recall,
    /// Gives this much credit up.
    Refund,
    /// The three kinds of envelope, for a message whose place in the order is kept by a tagged stub.
    DetachedEager,
    DetachedSync,
    DetachedRts,
    /// The envelope was dropped because a peer has died, or with the number 1 because its context is revoked.
    Refused,
    /// An alarm for the context in the number's low half: above that 1 for a revocation. The id is the sender's context.
    Alarm,
    /// The context of an `Alarm` is gone. The id is that frame's.
    Absent,
}

impl Kind {
    pub fn of(head: Header) -> Option<Self> {
        use Kind::*;
        const ALL: [Kind; 32] = [
            Eager,
            EagerSync,
            Rts,
            Cts,
            CtsPut,
            Data,
            Substitute,
            PutDone,
            Fin,
            Grant,
            Late,
            Credit,
            Cancel,
            Cancelled,
            Goodbye,
            Resume,
            Receipt,
            Lost,
            Marker,
            Echo,
            Ahead,
            Wish,
            Matched,
            Wake,
            Recall,
            Refund,
            DetachedEager,
            DetachedSync,
            DetachedRts,
            Refused,
            Alarm,
            Absent,
        ];
        ALL.get(usize::from(head.0 as u8)).copied()
    }

    pub fn header(self, number: u64, id: u64) -> Header {
        Header(self as u64 | number << 8, id)
    }

    /// `credit` is below [`MAX_CREDIT`].
    #[inline(always)]
    pub fn envelope(self, envelope: Envelope, credit: usize) -> Header {
        Header(
            self as u64 | (credit as u64) << 8 | u64::from(envelope.context.0) << 32,
            u64::from(envelope.source as u32) << 32 | u64::from(envelope.tag as u32),
        )
    }
}

pub(crate) const MAX_CREDIT: usize = (1 << 24) - 1;

#[inline(always)]
pub(crate) fn number(head: Header) -> u64 {
    head.0 >> 8
}

/// The envelope and the credit. The sign bits are dropped, so that no peer can send a wildcard.
#[inline(always)]
pub(crate) fn envelope(head: Header) -> (Envelope, usize) {
    let (source, tag) = ((head.1 >> 32) as i32 & i32::MAX, head.1 as i32 & i32::MAX);
    (Envelope { context: ContextId((head.0 >> 32) as u32), source, tag }, number(head) as usize & MAX_CREDIT)
}

/// A request to send: it announces a payload that stays with its sender until it is asked for.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Rts {
    pub send: u64,
    pub len: u64,
    pub flags: u64,
    pub address: u64,
    pub key: u64,
}

impl Rts {
    /// The payload would have been eager, had there been credit.
    pub const STARVED: u64 = 1;
    /// The payload is one run of memory.
    pub const CONTIGUOUS: u64 = 2;
    /// `address` and `key` allow a get on the lane that the RTS came by.
    pub const REGISTERED: u64 = 4;
    /// The payload follows as `Ahead` frames. If the receiver takes them, it answers with `Fin`.
    pub const AHEAD: u64 = 8;
    /// The sender may go back to computing before the send is complete.
    pub const UNATTENDED: u64 = 16;

    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.address.wrapping_add(offset as u64), key: self.key }
    }
}

/// A part of a payload, and where it should go.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Range {
    /// The receive for `Cts`, the chunk for `CtsPut`.
    pub target: u64,
    pub offset: u64,
    pub len: u64,
    pub address: u64,
    pub key: u64,
}

/// The body of a control frame.
pub(crate) fn parse<T: bytemuck::Pod>(body: &[u8]) -> Result<T, Malformed> {
    bytemuck::try_pod_read_unaligned(body).map_err(|_| Malformed("a control frame of the wrong length"))
}

/// The send's id and the payload, in the body of a synchronous eager frame.
pub(crate) fn synchronous(body: &[u8]) -> Result<(Option<u64>, &[u8]), Malformed> {
    let (send, payload) = body.split_first_chunk().ok_or(Malformed("a synchronous send with no id"))?;
    Ok((Some(u64::from_ne_bytes(*send)), payload))
}

/// What was wrong with a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Malformed(pub &'static str);
