//! Tools for tests: the suite that every plugin passes, and a simulated fabric for the layers above.

pub mod conformance;
pub mod fabric;
