//! Real engines in one thread, on the simulated fabric. `TEST_SEEDS` sets how many seeds the random tests
//! try, and `TEST_SEED` repeats one.

mod cluster;
mod malformed;
mod memory;
mod model;
mod random;
mod rules;
mod tap;
