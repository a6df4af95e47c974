//! The contract between railmpi and its transport plugins.
//!
//! # The contract
//!
//! | To | Provide | Which speaks of |
//! |---|---|---|
//! | Be found and opened | a [`Plugin`] | [`Setup`], [`Param`] |
//! | Move small frames, reliably and in order | a [`Btl`] for each usable port, called a *rail* | [`Caps`], [`Event`], [`Sent`] |
//! | Move bytes between registered memory, if the port can | [`Rdma`] | [`Region`], [`Transfer`], [`Posted`] |
//! | Match messages to receives, if the port can | [`Tagged`] | [`Label`], [`Pattern`], [`Matching`] |
//!
//! A rail knows nothing of MPI.
//!
//! # Helpers
//!
//! A plugin needs none of the modules. [`registration`] caches registered memory, [`host`] has what the processes of
//! one host can share, [`loopback`] is the transport `self`, and the feature `testkit` adds the conformance suite.

#![deny(unsafe_code)]
#![warn(missing_docs)]

// The contract.
mod caps;
mod error;
mod param;
mod plugin;
mod rail;
#[expect(unsafe_code, reason = "the caller vouches for the memory of a transfer")]
mod rdma;
#[expect(unsafe_code, reason = "the caller vouches for the memory of a message")]
mod tagged;

pub use caps::{Caps, FAR_SLOWER, Features};
pub use error::Error;
pub use param::{BadValue, Kind, Param, Settings};
pub use plugin::{Plugin, Rails, Scope, Seat, Setup};
pub use rail::{Btl, Endpoint, Event, Frame, Header, Pace, Process, Sent, Sleep};
pub use rdma::{Access, Atomic, LONGEST_COPIED, Posted, Rdma, Region, Remote, Token, Transfer};
pub use tagged::{Label, Matching, Pattern, TagLimits, TagOutcome, Tagged};

// Helpers.
#[expect(unsafe_code, reason = "shared mappings, and instructions that the compiler does not offer")]
pub mod host;
#[expect(unsafe_code, reason = "it implements `Rdma`")]
pub mod loopback;
pub mod registration;
#[cfg(feature = "testkit")]
#[expect(unsafe_code, reason = "it implements and calls `Rdma`")]
pub mod testkit;
