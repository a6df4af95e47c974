//! The safe API on ranks that are threads. The harness gives every test its time limit.

mod collectives;
mod groups;
mod harness;
mod layouts;
mod messages;
mod rounds;
mod soundness;
mod storage;
#[cfg(debug_assertions)]
mod types;
mod values;

/// A struct with padding, whatever order its fields get.
#[derive(Clone, Copy, Debug, Default, PartialEq, railmpi::Element)]
struct Padded<T> {
    small: u8,
    large: [T; 2],
}

fn padded(seed: usize) -> Padded<f64> {
    Padded { small: seed as u8, large: [seed as f64, -1.5] }
}
