//! A lane is one peer on one rail. It joins the rail's endpoint to the state that each protocol keeps for that peer.

mod backlog;
mod table;

use std::mem::MaybeUninit;

use railmpi_btl_api::{Btl, Caps, Endpoint, Features, Header, Pace, Sent};
use railmpi_datatype::Buffer;

pub(crate) use backlog::{Backlog, Op};
pub(crate) use table::{LaneId, Lanes};

use crate::burst::Lead;
use crate::cm::Link;
use crate::credit::Credit;
use crate::failover::Bond;
use crate::rendezvous::ahead::Ahead;
use crate::{PeerId, Traffic};

pub(crate) struct Lane {
    /// For a bond, those of its carrier.
    pub rail: usize,
    pub endpoint: Endpoint,
    /// The rail's, copied here because the fast path needs it.
    pub eager_limit: usize,
    pub features: Features,
    pub bandwidth_mbs: u32,
    pub peer: PeerId,
    pub down: bool,
    /// The lane that sends its frames: for a path its bond, and otherwise itself.
    pub owner: LaneId,
    pub backlog: Backlog,
    pub credit: Credit,
    pub lead: Lead,
    pub ahead: Ahead,
    pub bond: Option<Box<Bond>>,
    /// Under `cm`, if its envelopes are tagged messages.
    pub link: Option<Box<Link>>,
    pub traffic: Traffic,
    /// The markers of a quiesce that await their echo.
    pub markers: u32,
}

/// Whether a rail stays within a host, where a frame costs no system call and a poll next to nothing.
pub(crate) fn is_near(caps: &Caps) -> bool {
    caps.latency_ns < 500
}

impl Lane {
    pub fn new(rail: usize, caps: &Caps, endpoint: Endpoint, peer: PeerId, credit: Credit) -> Self {
        Self {
            rail,
            endpoint,
            eager_limit: caps.eager_limit.min(caps.max_frame),
            features: caps.features,
            bandwidth_mbs: caps.bandwidth_mbs,
            peer,
            down: false,
            owner: LaneId::NONE,
            backlog: Backlog::default(),
            credit,
            lead: Lead::new(is_near(caps)),
            ahead: Ahead::default(),
            bond: None,
            link: None,
            traffic: Traffic::default(),
            markers: 0,
        }
    }

    pub fn has_spoken(&self) -> bool {
        self.backlog.has_had_frames || self.traffic.eager.count != 0 || self.traffic.tagged.count != 0
    }

    #[inline(always)]
    pub fn send(&mut self, btl: &mut dyn Btl, head: Header, body: &[u8], pace: Pace) -> Sent {
        match &mut self.bond {
            None => btl.send(self.endpoint, head, body, pace),
            Some(bond) => bond.journal.send(btl, self.endpoint, head, body, pace),
        }
    }

    pub fn send_packed(
        &mut self,
        btl: &mut dyn Btl,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        match &mut self.bond {
            None => btl.send_packed(self.endpoint, head, len, pack),
            Some(bond) => bond.journal.send_packed(btl, self.endpoint, head, len, pack),
        }
    }

    /// Sends a part of a buffer as the body of one frame.
    #[inline(always)]
    pub fn send_payload(&mut self, btl: &mut dyn Btl, head: Header, data: &Buffer, pace: Pace) -> Sent {
        match data.as_bytes() {
            Some(bytes) => self.send(btl, head, bytes, pace),
            None => self.send_packed(btl, head, data.len(), &mut |room| data.pack(0, room)),
        }
    }
}
