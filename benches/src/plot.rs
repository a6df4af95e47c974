//! Results as an SVG picture: a panel for each benchmark, on logarithmic axes, with a curve for each transport.

use crate::run::{distinct, size_label};
use crate::{Point, Run};

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 320.0;
const PANELS_IN_ROW: usize = 2;
/// The frame of the curves within a panel.
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 56.0;
const BOTTOM: f64 = HEIGHT - 46.0;
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLORS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];

/// Maps values to pixels by their logarithms.
struct Scale {
    logs: (f64, f64),
    pixels: (f64, f64),
}

impl Scale {
    fn of(values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> Self {
        let logs = values.map(f64::log10).fold((f64::MAX, f64::MIN), |(low, high), it| (low.min(it), high.max(it)));
        Self { logs, pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let share = (value.log10() - self.logs.0) / (self.logs.1 - self.logs.0).max(f64::EPSILON);
        self.pixels.0 + share * (self.pixels.1 - self.pixels.0)
    }
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' {style}>{}</text>\n", words.replace('&', "&amp;").replace('<', "&lt;"))
}

fn panel(points: &[&Point], transports: &[&str]) -> String {
    const CENTERED: &str = "text-anchor='middle'";
    let x = Scale::of(points.iter().map(|point| point.bytes as f64), (LEFT, RIGHT));
    let mut y = Scale::of(points.iter().map(|point| point.value), (BOTTOM, TOP));
    y.logs = (y.logs.0.floor(), y.logs.1.floor() + 1.0);
    let title = format!("{} ({})", points[0].benchmark, points[0].unit.symbol());
    let mut svg = text(LEFT, 24.0, "font-size='15' font-weight='bold'", &title);
    for exponent in y.logs.0 as i32..=y.logs.1 as i32 {
        let value = 10f64.powi(exponent);
        svg += &format!("<path d='M{LEFT} {:.1}H{RIGHT}' stroke='#ddd'/>\n", y.at(value));
        svg += &text(LEFT - 8.0, y.at(value) + 4.0, "text-anchor='end'", &value.to_string());
    }
    for bytes in distinct(points.iter().map(|point| point.bytes)) {
        svg += &text(x.at(bytes as f64), BOTTOM + 17.0, CENTERED, &size_label(bytes));
    }
    svg += &text((LEFT + RIGHT) / 2.0, BOTTOM + 35.0, CENTERED, "bytes");
    for (index, (transport, color)) in transports.iter().zip(COLORS.iter().cycle()).enumerate() {
        let mut corners = String::new();
        for point in points.iter().filter(|point| point.transport == *transport) {
            let (x, y) = (x.at(point.bytes as f64), y.at(point.value));
            corners += &format!("{x:.1},{y:.1} ");
            svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{color}'/>\n");
        }
        if !corners.is_empty() {
            svg += &format!("<polyline points='{corners}' fill='none' stroke='{color}' stroke-width='2'/>\n");
            let style = format!("fill='{color}' font-weight='bold'");
            svg += &text(LEFT + 70.0 * index as f64, 44.0, &style, &format!("\u{25cf} {transport}"));
        }
    }
    svg
}

/// Draws those of `benchmarks` that the run has measured by size. `None` if there is no such one.
pub fn plot(run: &Run, benchmarks: &[String]) -> Option<String> {
    let transports = distinct(run.points.iter().map(|point| &*point.transport));
    let drawable = |name: &String| {
        let points: Vec<_> = run.of(name).into_iter().filter(|point| point.bytes > 0 && point.value > 0.0).collect();
        (!points.is_empty()).then(|| panel(&points, &transports))
    };
    let panels: Vec<_> = benchmarks.iter().filter_map(drawable).collect();
    let width = panels.len().min(PANELS_IN_ROW) as f64 * WIDTH;
    let height = panels.len().div_ceil(PANELS_IN_ROW) as f64 * HEIGHT;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
         font-family='sans-serif' font-size='12' fill='#222'>\n<rect width='100%' height='100%' fill='white'/>\n"
    );
    for (index, panel) in panels.iter().enumerate() {
        let (x, y) = ((index % PANELS_IN_ROW) as f64 * WIDTH, (index / PANELS_IN_ROW) as f64 * HEIGHT);
        svg += &format!("<g transform='translate({x} {y})'>\n{panel}</g>\n");
    }
    (!panels.is_empty()).then(|| svg + "</svg>\n")
}
