//! Calls that all ranks of a communicator make together.

mod blocking;
mod nonblocking;
mod plan;
mod varying;
