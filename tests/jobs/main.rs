//! Whole jobs, on the tree that `cargo xtask test` installs and names in `TEST_PREFIX`.

mod abis;
mod cases;
mod clusters;
mod deaths;
mod failover;
mod failures;
mod hardship;
mod harness;
mod launching;
mod libraries;
mod quiesce;
mod resources;
mod tagged;
mod tools;
