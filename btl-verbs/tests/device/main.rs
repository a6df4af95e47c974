//! The tests that need an RDMA device.

mod bounds;
mod conformance;
mod memory;
mod pair;
mod paths;
mod ports;
