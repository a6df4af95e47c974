//! What a process learns from its surroundings: parameters, its launcher, and its host.

#![warn(missing_docs)]

pub mod crash;
pub mod hang;
pub mod host;
pub mod launcher;
pub mod params;
pub mod pmi;
pub mod variables;
