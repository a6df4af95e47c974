//! A host's network adapters, for the transports that drive them.
//!
//! Such a transport first takes a *survey*: the [`Host`] as sysfs shows it, and what its own library answers. Its *plan*
//! is a pure function from that survey to the rails of one rank. So a saved survey tests the plan on any machine.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod bell;
mod host;
mod near;
mod on_demand;
mod saved;

pub use host::{Adapter, Family, Host, Link};
pub use near::{Candidate, Role, roles};
pub use on_demand::OnDemand;
pub use saved::{load, save};
