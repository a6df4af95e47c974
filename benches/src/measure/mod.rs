//! The list of benchmarks, and the order in which all ranks go through it.

mod collectives;
mod messages;
mod one_sided;
#[cfg(feature = "verbs")]
mod raw_verbs;
mod trial;
mod waiting;

use std::time::Duration;

use anyhow::{Context, Result};
use railmpi::Comm;
use serde::{Deserialize, Serialize};

use crate::Unit::{Megabytes, Microseconds, MillionMessages, Percent};
use crate::run::distinct;
use crate::{Point, Unit};
use Ranks::{All, Pair};
use trial::Trial;

/// One thing that can be measured.
pub struct Benchmark {
    pub name: &'static str,
    unit: Unit,
    ranks: Ranks,
    /// The largest size that tells anything. With zero it moves no data.
    largest: usize,
    measure: fn(&Trial<'_>) -> Result<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ranks {
    /// The first and the last, which are on different hosts under the usual placement.
    Pair,
    All,
}

const ANY_SIZE: usize = usize::MAX;
/// How often each point is measured. The passes lie apart in time, so that their spread shows a machine that drifts.
const PASSES: usize = 5;
/// Its passes follow all others, because a process that has used threads takes a lock from then on.
const THREADED: &str = "threaded-rate";

macro_rules! benchmarks {
    ($($name:literal, $unit:expr, $ranks:expr, $largest:expr, $measure:path;)*) => {
        &[$(Benchmark { name: $name, unit: $unit, ranks: $ranks, largest: $largest, measure: $measure }),*]
    };
}

/// In the order in which they run.
pub const BENCHMARKS: &[Benchmark] = benchmarks! {
    "latency", Microseconds, Pair, ANY_SIZE, messages::latency;
    "bandwidth", Megabytes, Pair, ANY_SIZE, messages::bandwidth;
    "two-way-bandwidth", Megabytes, Pair, ANY_SIZE, messages::two_way_bandwidth;
    "message-rate", MillionMessages, Pair, 2 << 10, messages::rate;
    "overlap", Percent, Pair, ANY_SIZE, messages::overlap;
    "barrier", Microseconds, All, 0, collectives::barrier;
    "broadcast", Microseconds, All, ANY_SIZE, collectives::broadcast;
    "all-reduce", Microseconds, All, ANY_SIZE, collectives::all_reduce;
    "all-gather", Microseconds, All, 128 << 10, collectives::all_gather;
    "all-to-all", Microseconds, All, 128 << 10, collectives::all_to_all;
    "put-latency", Microseconds, Pair, 32 << 10, one_sided::put_latency;
    "get-latency", Microseconds, Pair, 32 << 10, one_sided::get_latency;
    "put-bandwidth", Megabytes, Pair, ANY_SIZE, one_sided::put_bandwidth;
    "threaded-rate", MillionMessages, Pair, 8, messages::threaded_rate;
};

/// What to measure. All ranks must have the same.
pub struct Plan {
    /// The names of the benchmarks. None means all.
    pub only: Vec<String>,
    pub max_size: usize,
    /// The rough time to spend on each point.
    pub time: Duration,
}

/// One pass over a point, and how far the plan has come with it.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub done: usize,
    pub total: usize,
    pub point: Point,
}

impl Progress {
    /// One line, for the process that has started the ranks.
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("it has no map")
    }

    pub fn from_line(line: &str) -> Result<Self> {
        serde_json::from_str(line).with_context(|| format!("a rank has printed {line:?}"))
    }
}

impl Plan {
    fn steps(&self) -> Vec<(&'static Benchmark, usize)> {
        let mut steps = Vec::new();
        for benchmark in BENCHMARKS.iter().filter(|it| self.only.is_empty() || self.only.contains(&it.name.into())) {
            let sizes = std::iter::successors(Some(benchmark.largest.min(8)), |&size| {
                size.checked_mul(4).filter(|&next| next > 0 && next <= self.max_size.min(benchmark.largest))
            });
            steps.extend(sizes.map(|size| (benchmark, size)));
        }
        let (threaded, plain): (Vec<_>, Vec<_>) = steps.into_iter().partition(|step| step.0.name == THREADED);
        [plain.repeat(PASSES), threaded.repeat(PASSES)].concat()
    }

    /// Measures on two or more ranks, and reports each pass over a point on rank 0.
    pub fn measure(&self, world: &Comm, mut report: impl FnMut(Progress)) -> Result<()> {
        let pair = world.subset(&[0, world.size() - 1])?;
        let transport = pair.as_ref().map(transport_between).transpose()?.unwrap_or_default();
        let steps = self.steps();
        for (index, &(benchmark, bytes)) in steps.iter().enumerate() {
            let Some(comm) = (if benchmark.ranks == Pair { pair.as_ref() } else { Some(world) }) else { continue };
            let trial = Trial { comm, bytes, time: self.time / PASSES as u32 };
            let (value, waited) = waiting::during(comm, || (benchmark.measure)(&trial))
                .with_context(|| format!("{} has failed at {bytes} bytes", benchmark.name))?;
            let (name, unit) = (benchmark.name.into(), benchmark.unit);
            let point =
                Point { benchmark: name, transport: transport.clone(), bytes, value, unit, spread: None, waited };
            #[cfg(feature = "verbs")]
            let points = raw_verbs::baseline_for(&point, comm)?.into_iter().chain([point]);
            #[cfg(not(feature = "verbs"))]
            let points = [point].into_iter();
            for point in points.filter(|_| world.rank() == 0) {
                report(Progress { done: index + 1, total: steps.len(), point });
            }
        }
        Ok(())
    }
}

/// The plugins that the first rank has used by the time it has talked to the other, which in a large job may be two.
fn transport_between(pair: &Comm) -> Result<String> {
    let peer = 1 - pair.rank();
    pair.exchange(&[0u8], peer, &mut [0u8], peer, 0)?;
    let rails = pair.rails_used();
    let plugins = distinct(rails.iter().filter_map(|rail| rail.split(':').next()).filter(|&name| name != "self"));
    Ok(plugins.join("+"))
}
