//! The one source of events, and its clock.

use railmpi_mpi::Info;

use super::refusal::{Result, offer, pick, ready};
use crate::abi::Abi;
use crate::calls::environment;
use crate::kind::pointers::Ints;

const SOURCES: [(&str, &str); 1] = [("clock", "The clock of MPI_Wtime.")];
pub(super) const CLOCK: i32 = 0;
const TICKS_PER_SECOND: i64 = 1_000_000_000;

pub fn count() -> Result<i32> {
    ready().map(|()| SOURCES.len() as i32)
}

type Description = (Option<String>, Option<String>, i32, i64, i64, Info);

pub fn describe<A: Abi>(index: i32, name_room: Ints, help_room: Ints) -> Result<Description> {
    let (name, help) = pick(&SOURCES, index)?;
    // The callbacks of two threads may pass each other.
    let order = A::T_SOURCE_UNORDERED;
    Ok((offer(name, name_room)?, offer(help, help_room)?, order, TICKS_PER_SECOND, i64::MAX, Info::default()))
}

pub(super) fn ticks() -> i64 {
    (environment::time() * TICKS_PER_SECOND as f64) as i64
}

pub fn timestamp(source: i32) -> Result<i64> {
    pick(&SOURCES, source).map(|_| ticks())
}
