//! Results as an SVG picture: a panel for each benchmark, on logarithmic axes, with a curve for each transport.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::run::{distinct, size_label};
use crate::{Point, Run};

const PANEL: (usize, usize) = (440, 320);
const PANELS_IN_ROW: usize = 2;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLORS: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];

fn panel(area: &DrawingArea<SVGBackend<'_>, Shift>, points: &[&Point], transports: &[&str]) -> Result<()> {
    let bounds = |of: fn(&&Point) -> f64| {
        (points.iter().map(of).fold(f64::MAX, f64::min), points.iter().map(of).fold(0.0, f64::max))
    };
    let ((left, right), (low, high)) = (bounds(|point| point.bytes as f64), bounds(|point| point.value));
    let x =
        (left / 1.5..right * 1.5).log_scale().with_key_points(distinct(points.iter().map(|point| point.bytes as f64)));
    let y = (10f64.powf(low.log10().floor())..10f64.powf(high.log10().floor() + 1.0)).log_scale();
    let mut chart = ChartBuilder::on(area);
    chart.caption(format!("{} ({})", points[0].benchmark, points[0].unit.symbol()), (FONT.0, 19));
    let mut chart = chart.margin(10).x_label_area_size(40).y_label_area_size(56).build_cartesian_2d(x, y)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().max_light_lines(0).label_style(FONT).y_labels(6).x_desc("bytes");
    mesh.x_label_formatter(&|bytes| size_label(*bytes as usize))
        .y_label_formatter(&|value| (*value as f32).to_string())
        .draw()?;
    for (transport, color) in transports.iter().zip(COLORS.into_iter().cycle()) {
        let own = points.iter().filter(|point| point.transport == *transport);
        let curve: Vec<_> = own.map(|point| (point.bytes as f64, point.value)).collect();
        if !curve.is_empty() {
            let series = chart.draw_series(LineSeries::new(curve, color.filled().stroke_width(2)).point_size(3))?;
            series.label(*transport).legend(move |(x, y)| Circle::new((x + 12, y), 4, color.filled()));
        }
    }
    Ok(chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?)
}

/// Draws those of `benchmarks` that the run has measured by size. `None` if there is no such one.
pub fn plot(run: &Run, benchmarks: &[String]) -> Option<String> {
    let transports = distinct(run.points.iter().map(|point| &*point.transport));
    let drawable = |name: &String| Vec::from_iter(run.of(name).into_iter().filter(|it| it.bytes > 0 && it.value > 0.0));
    let panels: Vec<_> = benchmarks.iter().map(drawable).filter(|points| !points.is_empty()).collect();
    let (rows, columns) =
        (panels.len().div_ceil(PANELS_IN_ROW), Some(panels.len().min(PANELS_IN_ROW)).filter(|it| *it > 0)?);
    let mut svg = String::new();
    let draw = |area: DrawingArea<SVGBackend<'_>, Shift>| {
        area.fill(&WHITE)?;
        area.split_evenly((rows, columns))
            .iter()
            .zip(&panels)
            .try_for_each(|(area, points)| panel(area, points, &transports))?;
        anyhow::Ok(area.present()?)
    };
    let size = ((columns * PANEL.0) as u32, (rows * PANEL.1) as u32);
    draw(SVGBackend::with_string(&mut svg, size).into_drawing_area()).expect("a string takes any picture");
    Some(svg)
}
