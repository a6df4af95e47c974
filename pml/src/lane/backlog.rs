//! What waits to be sent on one lane. It leaves in order, and nothing passes it.

use std::collections::VecDeque;

use railmpi_btl_api::{Header, Remote};

use crate::rendezvous::ChunkId;
use crate::request::Debt;
use crate::wire::{Envelope, Kind, Range};
use crate::{Mode, OneSided, RequestId};

/// Work that needs a rail.
#[derive(Debug)]
pub(crate) enum Op {
    /// The first frame of a send.
    Envelope { send: RequestId, envelope: Envelope, mode: Mode },
    /// The tagged message that follows that frame, if it is detached.
    Stub { send: RequestId, envelope: Envelope },
    /// A frame with no payload.
    Control { head: Header, range: Option<Range>, debt: Option<Debt> },
    /// Payload frames of the given kind.
    Stream { send: RequestId, kind: Kind, target: u64, bytes: std::ops::Range<usize> },
    /// The payload of a starved send.
    Late { send: RequestId, room: u64 },
    /// Registers a part of a receive buffer, and asks the sender to put there.
    CtsPut { chunk: ChunkId },
    /// Writes a part of a send buffer to its receiver, which calls the chunk `target`.
    Put { chunk: ChunkId, remote: Remote, target: u64 },
    /// Reads a part of a message into its receive buffer.
    Get { chunk: ChunkId },
    /// An operation on a window.
    OneSided { chunk: ChunkId, operation: OneSided, remote: Remote },
    /// What a bond must send before anything else.
    Upkeep,
}

#[derive(Default)]
pub(crate) struct Backlog {
    pub ops: VecDeque<Op>,
    /// What is paid when the rail's own buffer has drained.
    pub held: Vec<Debt>,
    /// Whether a frame has ever been queued here.
    pub has_had_frames: bool,
    /// Whether its lane is among the busy ones.
    pub is_listed: bool,
}

impl Backlog {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }
}
