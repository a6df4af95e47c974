//! Calls that all ranks of a communicator make together.

mod blocking;
mod nonblocking;
#[allow(unsafe_code, reason = "it lends slices whose lengths it has checked")]
mod plan;
mod varying;
