//! The contract between railmpi and its transport plugins.
//!
//! A plugin is a [`Plugin`] value that opens one [`Btl`] for each usable port. Such a port is called a *rail*.
//! A rail moves small frames reliably and in order, and may also offer [`Rdma`]. It knows nothing of MPI.

#![warn(missing_docs)]

mod caps;
mod error;
pub mod host;
pub mod loopback;
mod param;
mod plugin;
mod rail;
mod rdma;
pub mod registration;
#[cfg(feature = "testkit")]
pub mod testkit;

pub use caps::{Caps, Features};
pub use error::Error;
pub use param::{BadValue, Kind, Param, Settings};
pub use plugin::{Plugin, Rails, Scope, Setup};
pub use rail::{Btl, Endpoint, Event, Frame, Header, Pace, Process, Sent, Sleep};
pub use rdma::{Access, Atomic, Posted, Rdma, Region, Remote, Token, Transfer};
