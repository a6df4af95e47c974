//! A profile in one screen.

use std::collections::BTreeMap;

use crate::profile::{Profile, Row, Split};

const ROWS: usize = 10;
/// The classes of size that a summary adds up.
const CLASSES: [u64; 5] = [64, 4 << 10, 64 << 10, 1 << 20, u64::MAX];
/// A rank is late if it is outside MPI for longer than the mean by this share of the run, and others wait as long.
const LATE: f64 = 0.05;

pub(crate) const HEADINGS: [&str; 7] = ["call", "from", "share", "time", "waiting", "calls", "sent"];

pub(crate) fn time(seconds: f64) -> String {
    let (value, unit) =
        [(1.0, "s"), (1e-3, "ms")].into_iter().find(|(unit, _)| seconds >= *unit).unwrap_or((1e-6, "us"));
    format!(
        "{:.*} {unit}",
        if seconds / value < 10.0 { 2 } else { usize::from(seconds / value < 100.0) },
        seconds / value
    )
}

pub(crate) fn size(bytes: u64) -> String {
    let (shift, unit) =
        [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift != 0).unwrap_or((0, "B"));
    let value = bytes as f64 / (1u64 << shift) as f64;
    format!("{value:.*} {unit}", usize::from(value < 100.0 && value.fract() != 0.0))
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole.max(f64::MIN_POSITIVE))
}

impl Profile {
    /// The cells under [`HEADINGS`]. The time is the mean of a rank.
    pub(crate) fn cells(&self, row: &Row, mean: Split) -> [String; 7] {
        let seconds = row.seconds / self.records.len() as f64;
        let (share, waiting) = (percent(seconds, mean.total()), percent(row.waiting, row.seconds));
        let sent = if row.bytes == 0 { "-".into() } else { size(row.bytes) };
        [row.call.clone(), row.site.clone(), share, time(seconds), waiting, row.count.to_string(), sent]
    }

    pub(crate) fn title(&self) -> String {
        let longest = self.records.iter().map(|record| record.seconds).fold(0.0, f64::max);
        format!("Profile of {} rank{}, {}", self.ranks, if self.ranks == 1 { "" } else { "s" }, time(longest))
    }

    /// What stands out, a sentence at a time.
    pub(crate) fn findings(&self) -> Vec<String> {
        let (mean, mut found) = (Split::mean(&self.records), Vec::new());
        let (inside, waiting) =
            (percent(mean.working + mean.waiting, mean.total()), percent(mean.waiting, mean.total()));
        found.push(format!("{inside} of the time was in MPI, and {waiting} was waiting there for a late peer."));
        let mut outside: Vec<_> = self.records.iter().map(|record| (Split::of(record).outside, record)).collect();
        outside.sort_by(|one, other| other.0.total_cmp(&one.0));
        if let [(most, last), .., (least, _)] = outside[..] {
            let (imbalance, usual) = (percent(most - mean.outside, mean.total()), time(mean.outside));
            found.push(format!(
                "Outside MPI a rank spent {} to {}, and {usual} on average: an imbalance of {imbalance}.",
                time(least),
                time(most)
            ));
            if (most - mean.outside).min(mean.waiting) > LATE * mean.total() {
                let alike =
                    outside.iter().filter(|(seconds, _)| most - seconds < (most - mean.outside) / 4.0).count() - 1;
                let others = if alike == 0 { String::new() } else { format!(", and {alike} more nearly as much") };
                found.push(format!("Rank {} on {} is late{others}.", last.rank, last.host));
            }
        }
        if self.records.iter().any(|record| !record.finished) {
            found.push("The job has not reached MPI_Finalize, so its last moments and its rails are missing.".into());
        }
        if self.records.len() < self.ranks as usize {
            found.push(format!(
                "Only {} ranks have left a record; the others could not write to this directory.",
                self.records.len()
            ));
        }
        found
    }

    /// The payloads by size, and the bytes by rail.
    pub(crate) fn traffic(&self) -> Vec<String> {
        let (mut classes, mut rails) = (BTreeMap::<u64, [u64; 2]>::new(), BTreeMap::<&str, u64>::new());
        for (size, [count, bytes]) in self.sizes() {
            let sums = classes.entry(CLASSES.into_iter().find(|limit| size <= *limit).unwrap_or(u64::MAX)).or_default();
            *sums = [sums[0] + count, sums[1].saturating_add(bytes)];
        }
        for (rail, bytes) in self.records.iter().flat_map(|record| &record.rails).filter(|(_, bytes)| *bytes != 0) {
            *rails.entry(rail).or_default() += bytes;
        }
        let class = |(limit, [count, bytes]): (u64, [u64; 2])| match limit {
            u64::MAX => format!("{count} larger ({})", size(bytes)),
            _ => format!("{count} of up to {} ({})", size(limit), size(bytes)),
        };
        let lists = [
            ("Payloads", classes.into_iter().map(class).collect::<Vec<_>>()),
            ("Rails", rails.into_iter().map(|(rail, bytes)| format!("{rail} {}", size(bytes))).collect()),
        ];
        lists
            .into_iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(name, list)| format!("{name}: {}", list.join(", ")))
            .collect()
    }

    pub(crate) fn summary(&self) -> String {
        let mean = Split::mean(&self.records);
        let rows: Vec<_> = [HEADINGS.map(String::from)]
            .into_iter()
            .chain(self.rows().iter().take(ROWS).map(|row| self.cells(row, mean)))
            .collect();
        let cell = |(column, text): (usize, &String)| match rows
            .iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
        {
            width if column < 2 => format!("  {text:<width$}"),
            width => format!("  {text:>width$}"),
        };
        let table = rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>());
        let lines = [self.title()]
            .into_iter()
            .chain(self.findings())
            .chain([String::new()])
            .chain(table)
            .chain([String::new()]);
        // The program's names must not steer the terminal.
        lines.chain(self.traffic()).map(|line| line.replace(char::is_control, "?") + "\n").collect()
    }
}
