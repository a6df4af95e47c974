//! The profile of a job: the records of its ranks, and their sums.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use railmpi_tools::record::Record;
use serde::Serialize;
use serde_json::json;

use crate::Lines;

const VERSION: u32 = 1;

/// The calls of one function from one place, on all ranks.
#[derive(Default)]
pub(crate) struct Row {
    pub call: String,
    pub site: String,
    pub count: u64,
    pub seconds: f64,
    pub waiting: f64,
    pub bytes: u64,
}

/// How one rank has spent its time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Split {
    pub outside: f64,
    pub working: f64,
    pub waiting: f64,
}

#[derive(Serialize)]
pub(crate) struct Profile {
    version: u32,
    pub ranks: u32,
    /// In the order of the ranks, of which some may be missing.
    pub records: Vec<Record>,
}

impl Split {
    pub fn of(record: &Record) -> Self {
        let (inside, waiting) =
            record.calls.iter().fold((0.0, 0.0), |sums, it| (sums.0 + it.seconds, sums.1 + it.waiting));
        Self { outside: (record.seconds - inside).max(0.0), working: inside - waiting, waiting }
    }

    pub fn mean(records: &[Record]) -> Self {
        let mean = |part: fn(Self) -> f64| records.iter().map(Self::of).map(part).sum::<f64>() / records.len() as f64;
        Self { outside: mean(|it| it.outside), working: mean(|it| it.working), waiting: mean(|it| it.waiting) }
    }

    pub fn total(self) -> f64 {
        self.outside + self.working + self.waiting
    }
}

impl Profile {
    /// The costliest come first.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = BTreeMap::<_, Row>::new();
        for tally in self.records.iter().flat_map(|record| &record.calls) {
            let new = || Row { call: tally.call.clone(), site: tally.site.clone(), ..Row::default() };
            let row = rows.entry((&tally.call, &tally.site)).or_insert_with(new);
            (row.count, row.bytes) = (row.count + tally.count, row.bytes.saturating_add(tally.bytes));
            (row.seconds, row.waiting) = (row.seconds + tally.seconds, row.waiting + tally.waiting);
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        rows
    }

    /// The number and the bytes of the payloads, by the power of two that they do not exceed.
    pub fn sizes(&self) -> BTreeMap<u64, [u64; 2]> {
        let mut sizes = BTreeMap::<_, [u64; 2]>::new();
        for (size, count, bytes) in self.records.iter().flat_map(|record| &record.sizes) {
            let sums = sizes.entry(*size).or_default();
            *sums = [sums[0] + count, sums[1].saturating_add(*bytes)];
        }
        sizes
    }

    /// In the format that Perfetto and Chrome read.
    fn timeline(&self) -> String {
        let mut events = Vec::new();
        for Record { rank, host, calls, timeline, .. } in &self.records {
            let name = json!({"name": format!("rank {rank} on {host}")});
            events.push(json!({"ph": "M", "name": "process_name", "pid": rank + 1, "args": name}).to_string());
            for (tally, start, took) in
                timeline.iter().filter_map(|(at, start, took)| Some((calls.get(*at as usize)?, start, took)))
            {
                let [start, took] = [start, took].map(|seconds| (seconds * 1e9).round() / 1e3);
                let site = json!({"site": tally.site});
                let event = json!({"ph": "X", "name": tally.call, "pid": rank + 1, "tid": rank + 1, "ts": start, "dur": took, "args": site});
                events.push(event.to_string());
            }
        }
        format!("{{\"traceEvents\": [\n{}\n]}}\n", events.join(",\n"))
    }
}

/// Writes the files of a profile, whose endings say what they are, and gives its summary. `records` are encoded.
pub fn present(records: &mut [u8], files: &[impl AsRef<Path>]) -> Result<String> {
    let (mut records, mut lines, mut known) = (Record::decode_all(records), Lines::default(), BTreeMap::new());
    ensure!(!records.is_empty(), "no rank has left a profile");
    records.sort_by_key(|record| record.rank);
    for tally in records.iter_mut().flat_map(|record| &mut record.calls) {
        tally.site = known.entry(tally.site.clone()).or_insert_with_key(|site| lines.resolve(site)).clone();
    }
    let profile = Profile { version: VERSION, ranks: records[0].ranks, records };
    let mut summary = profile.summary();
    for file in files.iter().map(AsRef::as_ref) {
        let text = match file.extension().and_then(|ending| ending.to_str()) {
            Some("html") => profile.page()?,
            Some("trace") => profile.timeline(),
            _ => serde_json::to_string(&profile)? + "\n",
        };
        let outcome = std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()));
        summary += &outcome.map_or_else(|cause| format!("{cause:#}\n"), |()| format!("Written: {}\n", file.display()));
    }
    Ok(summary)
}
