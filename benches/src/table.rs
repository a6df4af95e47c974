//! Results as aligned text.

use crate::run::{distinct, size_label};
use crate::{Point, Run, Unit};

/// What two runs must differ by beyond their spreads. Passes in one process do not show all that varies between two.
const MARGIN: f64 = 1.05;

/// At least three significant digits.
fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

/// The value, with the farther end of its spread and a mark if it was disturbed.
fn measured(point: &Point) -> String {
    let Some([low, high]) = point.spread else { return figure(point.value) };
    let whole = if point.unit == Unit::Percent { 100.0 } else { point.value };
    let reach = format!("\u{b1}{:.0}%", 100.0 * (point.value - low).max(high - point.value) / whole);
    format!("{} {reach:>5}{}", figure(point.value), if point.is_disturbed() { '!' } else { ' ' })
}

/// What the reader must know before trusting these points.
fn warnings<'a>(points: impl Iterator<Item = &'a Point> + Clone) -> String {
    let count = |is_meant: fn(&Point) -> bool| points.clone().filter(|point| is_meant(point)).count();
    let (all, disturbed) = (count(|_| true), count(Point::is_disturbed));
    let mut text = String::new();
    if disturbed > 0 {
        text += &format!(
            "\nwarning: ranks had to wait for a core during {disturbed} of {all} points, marked `!`: \
             the machine was busy, or has fewer cores than ranks\n"
        );
    }
    if count(|point| point.spread.is_some() && point.waited.is_none()) > 0 {
        text += "\nwarning: the machine may have been busy; its kernel has no /proc/thread-self/schedstat to tell\n";
    }
    text
}

/// The first `labels` columns are flush left, and the others flush right.
fn align(rows: &[Vec<String>], labels: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match width(column) {
        width if column < labels => format!("{text:<width$}"),
        width => format!("{text:>width$}", width = width.max(8)),
    };
    let line = |row: &Vec<String>| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ");
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

/// One table for each benchmark, with a row for each size and a column for each transport.
pub fn table(run: &Run) -> String {
    let block = |benchmark: &str| {
        let points = run.of(benchmark);
        let transports = distinct(points.iter().map(|point| point.transport.clone()));
        let mut rows = vec![[vec!["bytes".into()], transports.clone()].concat()];
        for bytes in distinct(points.iter().map(|point| point.bytes)) {
            let cell = |transport: &String| {
                let point = points.iter().find(|point| point.bytes == bytes && point.transport == *transport);
                point.map_or("-".into(), |point| measured(point))
            };
            rows.push([size_label(bytes)].into_iter().chain(transports.iter().map(cell)).collect());
        }
        format!("{benchmark} ({})\n{}", points[0].unit.symbol(), align(&rows, 0))
    };
    let benchmarks = distinct(run.points.iter().map(|point| &*point.benchmark));
    benchmarks.into_iter().map(block).collect::<Vec<_>>().join("\n") + &warnings(run.points.iter())
}

/// How many times better the second point is, if that is more than noise.
fn verdict(old: &Point, new: &Point) -> String {
    let gain = if old.unit == Unit::Microseconds { old.value / new.value } else { new.value / old.value };
    let gain = if gain.is_finite() { format!("{gain:.2}x") } else { "-".into() };
    // A share may be near zero, where any ratio is large.
    let lies_below = |[_, high]: [f64; 2], [low, _]: [f64; 2]| match old.unit {
        Unit::Percent => high + 100.0 * (MARGIN - 1.0) < low,
        _ => high * MARGIN < low,
    };
    match old.spread.zip(new.spread) {
        _ if old.is_disturbed() || new.is_disturbed() => "busy".into(),
        Some((before, after)) if lies_below(before, after) || lies_below(after, before) => gain,
        Some(_) => "~".into(),
        None => gain + "?",
    }
}

/// The points that both runs have, each with how many times better the second is. `None` if there is no such point.
pub fn comparison(old: &Run, new: &Run) -> Option<String> {
    let partner = |before: &Point| new.points.iter().find(|after| after.key() == before.key());
    let pairs = Vec::from_iter(old.points.iter().filter_map(|before| Some([before, partner(before)?])));
    let mut rows = vec![["benchmark", "transport", "bytes", "old", "new", "unit", "speed-up"].map(String::from).into()];
    for [before, after] in &pairs {
        let labels = [before.benchmark.clone(), before.transport.clone(), size_label(before.bytes)];
        let figures = [measured(before), measured(after), before.unit.symbol().into(), verdict(before, after)];
        rows.push(labels.into_iter().chain(figures).collect());
    }
    let points = pairs.iter().flatten().copied();
    let legend = match points.clone().all(|point| point.spread.is_some()) {
        true => "`~`: the difference is within the noise",
        false => "`?`: a run of version 1 has no spread, so the difference may be noise",
    };
    (!pairs.is_empty()).then(|| format!("{}\n{legend}\n{}", align(&rows, 2), warnings(points)))
}
