//! What users read of the tools: source lines, and a profile as a summary, a page, JSON or a timeline.

#![warn(missing_docs)]
#![forbid(unsafe_code)]

mod lines;
mod page;
mod plots;
mod profile;
mod summary;

pub use lines::Lines;
pub use profile::present;
