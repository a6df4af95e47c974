//! The microbenchmarks behind `railmpi bench`, and the forms in which their results are shown and saved.

#![forbid(unsafe_code)]

mod measure;
mod plot;
mod run;
mod table;

pub use measure::{BENCHMARKS, Benchmark, Plan, Progress};
pub use plot::plot;
pub use run::{Point, Run, Unit};
pub use table::{comparison, table};
