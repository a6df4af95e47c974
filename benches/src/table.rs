//! Results as aligned text.

use crate::run::{distinct, size_label};
use crate::{Point, Run, Unit};

/// At least three significant digits.
fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

/// The first `labels` columns are flush left, and the others flush right.
fn align(rows: &[Vec<String>], labels: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match width(column) {
        width if column < labels => format!("{text:<width$}"),
        width => format!("{text:>width$}", width = width.max(8)),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ") + "\n").collect()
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
                point.map_or("-".into(), |point| figure(point.value))
            };
            rows.push([size_label(bytes)].into_iter().chain(transports.iter().map(cell)).collect());
        }
        format!("{benchmark} ({})\n{}", points[0].unit.symbol(), align(&rows, 0))
    };
    distinct(run.points.iter().map(|point| &*point.benchmark)).into_iter().map(block).collect::<Vec<_>>().join("\n")
}

/// The points that both runs have, each with how many times better the second is. `None` if there is no such point.
pub fn comparison(old: &Run, new: &Run) -> Option<String> {
    let mut rows = vec![["benchmark", "transport", "bytes", "old", "new", "unit", "speed-up"].map(String::from).into()];
    for Point { benchmark, transport, bytes, value: before, unit } in &old.points {
        let same = |it: &&Point| (&it.benchmark, &it.transport, it.bytes) == (benchmark, transport, *bytes);
        let Some(after) = new.points.iter().find(same).map(|point| point.value) else { continue };
        let gain = if *unit == Unit::Microseconds { before / after } else { after / before };
        let gain = if gain.is_finite() { format!("{gain:.2}x") } else { "-".into() };
        let (size, symbol) = (size_label(*bytes), unit.symbol().into());
        rows.push(vec![benchmark.clone(), transport.clone(), size, figure(*before), figure(after), symbol, gain]);
    }
    (rows.len() > 1).then(|| align(&rows, 2))
}
