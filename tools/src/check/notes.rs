//! What the ranks tell each other of their calls. Those for one rank arrive in order.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use railmpi_mpi::{Comm, Rank, Tag};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::collectives::{Key, Part};
use super::messages::Sent;
use super::stalls::Probe;
use super::windows::Access;
use crate::call::Parcel;

/// A call of the program.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub rank: u32,
    pub call: String,
    pub site: String,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}: {} at {}", self.rank, self.call, self.site)
    }
}

/// What all ranks of a communicator, window or file call it.
pub type PartyId = u64;

#[derive(Serialize, Deserialize)]
pub enum Note {
    /// It goes before the message itself.
    Message(Sent),
    /// A receive has been posted that may take the message of this number.
    Matched(u64),
    /// Which message a receive has taken can no longer be told.
    Blur(PartyId),
    Part(Key, Part),
    Access(Access),
    Probe(Probe),
    /// No call is to be held back any more.
    Release,
}

pub struct Post {
    comm: Arc<Comm>,
    leaving: VecDeque<Parcel>,
    /// For each peer, the notes to it and from it, but for probes.
    counts: FxHashMap<u32, [u64; 2]>,
}

impl Post {
    pub fn new(comm: Arc<Comm>) -> Self {
        Self { comm, leaving: VecDeque::new(), counts: FxHashMap::default() }
    }

    pub fn ranks(&self) -> u32 {
        self.comm.size() as u32
    }

    pub fn counts(&self, peer: u32) -> [u64; 2] {
        self.counts.get(&peer).copied().unwrap_or_default()
    }

    fn count(&mut self, peer: u32, way: usize, note: &Note) {
        self.counts.entry(peer).or_default()[way] += u64::from(!matches!(note, Note::Probe(_)));
    }

    /// A peer that has failed is the library's to report.
    pub fn send(&mut self, to: u32, note: &Note) {
        self.count(to, 0, note);
        self.leaving.extend(Parcel::send(
            &self.comm,
            postcard::to_allocvec(note).expect("it has only plain values"),
            to,
        ));
        self.comm.mpi().end_burst();
        while self.leaving.pop_front_if(|parcel| parcel.has_left(self.comm.mpi())).is_some() {}
    }

    pub fn take(&mut self) -> Option<(u32, Note)> {
        let message = self.comm.try_claim(Rank::ANY, Tag(0)).ok()??;
        let from = message.status().source.0 as u32;
        let note = postcard::from_bytes(&Parcel::open(self.comm.mpi(), message).ok()?).ok()?;
        self.count(from, 1, &note);
        Some((from, note))
    }
}
