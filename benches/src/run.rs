//! The results of a run, and their saved forms. A file of an earlier version must stay readable.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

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
    pub fn new(ranks: usize, points: Vec<Point>) -> Self {
        Self { version: VERSION, railmpi: env!("CARGO_PKG_VERSION").into(), ranks, points }
    }

    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_str(text)?;
        ensure!(version == VERSION, "it has format {version}, and this railmpi reads {VERSION}; use a newer one");
        Ok(serde_json::from_str(text)?)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it has no map") + "\n"
    }

    pub fn to_csv(&self) -> String {
        let line = |Point { benchmark, transport, bytes, value, unit }: &Point| {
            format!("{benchmark},{transport},{bytes},{value},{}\n", unit.symbol())
        };
        ["benchmark,transport,bytes,value,unit\n".into()].into_iter().chain(self.points.iter().map(line)).collect()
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
