//! What a process learns from its surroundings: parameters, its launcher, and its host.

#![warn(missing_docs)]
#![deny(unsafe_code)]

#[allow(unsafe_code, reason = "it asks the unwinder and the loader, and starts a process, within a signal handler")]
mod backtrace;
#[allow(unsafe_code)]
pub mod crash;
pub mod hang;
pub mod hardware;
pub mod host;
#[allow(unsafe_code)]
mod inherited;
pub mod launcher;
pub mod params;
pub mod pmi;
#[allow(unsafe_code)]
pub mod site;
pub mod variables;

/// Prints a line for the user. It leaves in one write, so that the lines of several ranks stay whole.
pub fn tell(message: impl std::fmt::Display) {
    use std::io::Write;
    _ = std::io::stderr().write_all(format!("railmpi: {message}\n").as_bytes());
}
