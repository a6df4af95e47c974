//! The hang report: ranks write what they wait for on a board, and `mpiexec` explains it.

mod analysis;
mod board;

use std::fmt;

pub use analysis::explain;
pub use board::{Board, Reporter, Status};

/// What a blocked rank is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitState {
    /// The MPI function.
    pub call: String,
    /// The unfinished operations among which are all that it waits for. With none, any rank may end the wait.
    pub waits: Vec<Wait>,
    /// Messages that have arrived, and that no receive has matched.
    pub unmatched: Vec<Envelope>,
}

/// The peer of an operation with a process of another job.
pub const STRANGER: u32 = u32::MAX;

/// One unfinished operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// What sort it is.
    pub kind: WaitKind,
    /// The peer's rank in the world. `None` is any source.
    pub peer: Option<u32>,
    /// `None` is any tag.
    pub tag: Option<i32>,
    /// The communicator's name.
    pub comm: String,
}

/// The sorts of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// A receive or probe.
    Receive,
    /// A send that needs its receiver.
    Send,
    /// A step of a collective.
    Collective,
}

/// A message that has not been received.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender's rank in the world.
    pub source: u32,
    /// Its tag.
    pub tag: i32,
    /// The communicator's name.
    pub comm: String,
    /// Its length.
    pub bytes: u64,
}

impl WaitState {
    /// The unmatched messages that differ from an awaited receive in at most one of source, tag and communicator.
    fn near_misses(&self) -> impl Iterator<Item = &Envelope> {
        self.unmatched.iter().filter(|message| {
            self.waits.iter().filter(|wait| wait.kind == WaitKind::Receive).any(|wait| {
                let source = wait.peer.is_some_and(|peer| peer != message.source);
                let tag = wait.tag.is_some_and(|tag| tag != message.tag);
                u8::from(source) + u8::from(tag) + u8::from(wait.comm != message.comm) <= 1
            })
        })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peer = match self.peer {
            None => "any source".into(),
            Some(STRANGER) => "another job".into(),
            Some(peer) => format!("rank {peer}"),
        };
        let tag = self.tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
        match self.kind {
            WaitKind::Receive => write!(f, "a message from {peer} with {tag} on {}", self.comm),
            WaitKind::Send => write!(f, "{peer} to receive {tag} on {}", self.comm),
            WaitKind::Collective => write!(f, "a collective on {}", self.comm),
        }
    }
}

impl fmt::Display for WaitState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        write!(f, "in {}", self.call)?;
        let mut waits: Vec<_> = self.waits.iter().map(Wait::to_string).collect();
        waits.dedup();
        if !waits.is_empty() {
            let choice = if waits.len() > 1 { "one or more of: " } else { "" };
            write!(f, ", waiting for {choice}{}", waits[..waits.len().min(SHOWN)].join(", "))?;
        }
        if waits.len() > SHOWN {
            write!(f, " and {} more", waits.len() - SHOWN)?;
        }
        self.near_misses().take(SHOWN).try_for_each(|Envelope { source, tag, comm, bytes }| {
            write!(f, "; unmatched: {bytes} bytes from rank {source} with tag {tag} on {comm}")
        })
    }
}
