//! The results of a run, and their saved forms. A file of an earlier version must stay readable.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 2;
/// A point is disturbed if a rank has waited for a core for more than this share of its time.
const MOST_WAITING: f64 = 0.1;

/// What a value measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    #[serde(rename = "us")]
    Microseconds,
    #[serde(rename = "MB/s")]
    Megabytes,
    #[serde(rename = "Mmsg/s")]
    MillionMessages,
    #[serde(rename = "%")]
    Percent,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Microseconds => "us",
            Self::Megabytes => "MB/s",
            Self::MillionMessages => "Mmsg/s",
            Self::Percent => "%",
        }
    }
}

/// One measurement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub benchmark: String,
    pub transport: String,
    pub bytes: usize,
    pub value: f64,
    pub unit: Unit,
    /// The least and the greatest of the values whose median it is. Version 1 has none.
    #[serde(default)]
    pub spread: Option<[f64; 2]>,
    /// The greatest share of its time for which a rank was ready to run and had no core, if the kernel tells.
    #[serde(default)]
    pub waited: Option<f64>,
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

impl Point {
    /// What it is a measurement of.
    pub(crate) fn key(&self) -> (&str, &str, usize) {
        (&self.benchmark, &self.transport, self.bytes)
    }

    pub(crate) fn is_disturbed(&self) -> bool {
        self.waited.is_some_and(|waited| waited > MOST_WAITING)
    }

    fn of_passes(passes: &[&Self]) -> Self {
        let values = sorted(passes.iter().map(|pass| pass.value));
        let waits = sorted(passes.iter().filter_map(|pass| pass.waited));
        Self {
            value: values[values.len() / 2],
            spread: (values.len() > 1).then(|| [values[0], values[values.len() - 1]]),
            waited: waits.get(waits.len() / 2).copied(),
            ..passes[0].clone()
        }
    }
}

/// All measurements of one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    version: u32,
    /// The version of railmpi that was measured.
    pub railmpi: String,
    pub ranks: usize,
    pub points: Vec<Point>,
}

impl Run {
    /// Makes one point of all passes over the same benchmark, transport and size.
    pub fn new(ranks: usize, passes: Vec<Point>) -> Self {
        let point = |key| Point::of_passes(&Vec::from_iter(passes.iter().filter(|pass| pass.key() == key)));
        let points = distinct(passes.iter().map(Point::key)).into_iter().map(point).collect();
        Self { version: VERSION, railmpi: env!("CARGO_PKG_VERSION").into(), ranks, points }
    }

    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_str(text)?;
        ensure!(version <= VERSION, "it has format {version}, and this railmpi reads up to {VERSION}; use a newer one");
        Ok(serde_json::from_str(text)?)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it has no map") + "\n"
    }

    pub fn to_csv(&self) -> String {
        let line = |Point { benchmark, transport, bytes, value, unit, spread, waited }: &Point| {
            let noise = [spread.map(|[low, _]| low), spread.map(|[_, high]| high), *waited];
            let noise = noise.map(|field| field.map(|number| number.to_string()).unwrap_or_default()).join(",");
            format!("{benchmark},{transport},{bytes},{value},{},{noise}\n", unit.symbol())
        };
        let heading = "benchmark,transport,bytes,value,unit,low,high,waited\n".into();
        [heading].into_iter().chain(self.points.iter().map(line)).collect()
    }

    pub(crate) fn of(&self, benchmark: &str) -> Vec<&Point> {
        self.points.iter().filter(|point| point.benchmark == benchmark).collect()
    }
}

/// Each item once, in the order of first appearance.
pub(crate) fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

/// A size as `--max-size` takes it.
pub(crate) fn size_label(bytes: usize) -> String {
    let unit = [(20, 'M'), (10, 'K')].into_iter().find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift);
    unit.map_or(bytes.to_string(), |(shift, letter)| format!("{}{letter}", bytes >> shift))
}
