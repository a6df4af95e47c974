//! Matching, protocols, flow control and rail selection of railmpi.
//!
//! An [`Engine`] drives the rails of one process. It never waits, and has no lock, thread or global state: its owner
//! starts sends and receives, calls [`Engine::progress`], and collects what has completed.
//!
//! Its state has two halves. The rails lend frames, and the rest (`State`) handles them without touching a rail: what
//! must be sent in reply joins the backlog of a *lane* (one peer on one rail), which is pumped once the frame is
//! released. A lane's frames leave in the order of its backlog, and nothing passes a backlog that is not empty.
//!
//! That is the PML `ob1`. Under `cm`, one rail matches most messages by itself; see the module of that name.

#![deny(unsafe_code)]

mod arrival;
mod burst;
mod cm;
mod credit;
mod engine;
mod event;
mod failover;
mod lane;
pub mod matching;
mod message;
mod modex;
mod one_sided;
mod params;
mod poll;
mod pump;
mod quiesce;
#[allow(unsafe_code, reason = "it is where rails are given the memory of buffers")]
mod rdma;
mod recovery;
mod recv;
mod recv_now;
mod rendezvous;
mod report;
mod request;
mod route;
mod send;
#[allow(unsafe_code, reason = "it is one instruction sequence")]
mod valgrind;
mod wire;

pub use cm::Limits;
pub use engine::{Directory, Engine, Identity, PeerLost};
pub use matching::{ANY, Context, ContextId, Selector};
pub use message::{Message, Summary};
pub use modex::Modex;
pub use one_sided::{Exposed, OneSided};
pub use params::PARAMS;
pub use poll::Effort;
pub use recovery::{Alarm, Departure, Forecast, Notice, Obituaries, Prospect, RECOVERY_SOURCE};
pub use recv_now::Received;
pub use report::{Counters, Pending, RailUse, Tally, Traffic};
pub use request::{Completion, Lookup, Outcome, PartialId, RequestId};
pub use route::PeerId;
pub use send::{Caller, Mode, Started};
pub use wire::Envelope;
