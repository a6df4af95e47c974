//! The plots of a profile's page, as SVG. They hold no text of the program's. Many ranks share a bar or a cell.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::profile::{Profile, Split};
use crate::summary::{size, time};

/// The most bars, and the most cells along a side.
const BARS: u32 = 128;
const CELLS: u32 = 64;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Outside MPI, working and waiting. Colour-blind readers can tell them apart.
pub(crate) const COLORS: [RGBColor; 3] = [RGBColor(0xbb, 0xbb, 0xbb), RGBColor(0, 0x72, 0xb2), RGBColor(0xe6, 0x9f, 0)];

fn picture(
    width: u32,
    height: u32,
    draw: impl FnOnce(&DrawingArea<SVGBackend<'_>, Shift>) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
    draw(&area)?;
    area.present()?;
    drop(area);
    Ok(svg)
}

fn whole(number: &f64) -> String {
    if number.fract() == 0.0 { format!("{number:.0}") } else { String::new() }
}

impl Profile {
    fn axis_of_ranks(&self) -> std::ops::Range<f64> {
        -0.5..f64::from(self.ranks) - 0.5
    }

    /// How many ranks share a bar.
    pub(crate) fn bar_width(&self) -> u32 {
        self.ranks.div_ceil(BARS)
    }

    pub(crate) fn time_by_rank(&self) -> Result<String> {
        let (width, groups) =
            (self.bar_width(), self.records.chunk_by(|a, b| a.rank / self.bar_width() == b.rank / self.bar_width()));
        // A mean would hide the one late rank among many.
        let latest = |group: &[_]| {
            group.iter().map(Split::of).max_by(|a, b| a.outside.total_cmp(&b.outside)).unwrap_or_default()
        };
        let bars: Vec<_> = groups.map(|group| (f64::from(group[0].rank / width * width), latest(group))).collect();
        let top = bars.iter().map(|(_, split)| split.total()).fold(1e-6, f64::max);
        picture(960, 280, |area| {
            let mut chart = ChartBuilder::on(area)
                .margin(8)
                .x_label_area_size(40)
                .y_label_area_size(70)
                .build_cartesian_2d(self.axis_of_ranks(), 0.0..top)?;
            let mut mesh = chart.configure_mesh();
            mesh.disable_mesh().label_style(FONT).y_labels(6).x_desc("rank").x_label_formatter(&whole);
            mesh.y_label_formatter(&|seconds| if *seconds == 0.0 { "0".into() } else { time(*seconds) }).draw()?;
            let gap = if bars.len() <= 32 { 0.1 } else { 0.0 };
            for (first, split) in &bars {
                let (left, right) = (first - 0.5 + gap, (first + f64::from(width)).min(self.ranks.into()) - 0.5 - gap);
                let edges = [0.0, split.outside, split.outside + split.working, split.total()];
                chart.draw_series(
                    edges
                        .windows(2)
                        .zip(COLORS)
                        .map(|(it, color)| Rectangle::new([(left, it[0]), (right, it[1])], color.filled())),
                )?;
            }
            Ok(())
        })
    }

    /// Also gives how many ranks share a side of a cell, and the bytes of the darkest.
    pub(crate) fn matrix(&self) -> Result<(String, u32, u64)> {
        let (width, mut cells) = (self.ranks.div_ceil(CELLS), std::collections::BTreeMap::<_, u64>::new());
        for record in &self.records {
            record
                .peers
                .iter()
                .for_each(|(peer, _, bytes)| *cells.entry((peer / width, record.rank / width)).or_default() += bytes);
        }
        let most = cells.values().copied().max().unwrap_or(0);
        let svg = picture(460, 440, |area| {
            let mut chart = ChartBuilder::on(area)
                .margin(8)
                .x_label_area_size(40)
                .y_label_area_size(60)
                .build_cartesian_2d(self.axis_of_ranks(), self.axis_of_ranks())?;
            let mut mesh = chart.configure_mesh();
            mesh.disable_mesh().label_style(FONT).x_labels(8).y_labels(8).x_desc("to rank").y_desc("from rank");
            mesh.x_label_formatter(&whole).y_label_formatter(&whole).draw()?;
            let edge = |cell: u32| f64::from((cell * width).min(self.ranks)) - 0.5;
            let shade = |bytes: u64| COLORS[1].mix(0.15 + 0.85 * (bytes as f64 / most.max(1) as f64).sqrt()).filled();
            chart.draw_series(cells.iter().map(|(&(to, from), bytes)| {
                Rectangle::new([(edge(to), edge(from)), (edge(to + 1), edge(from + 1))], shade(*bytes))
            }))?;
            Ok(())
        })?;
        Ok((svg, width, most))
    }

    /// The share of the payloads and of the bytes that each size has.
    pub(crate) fn by_size(&self) -> Result<String> {
        let sizes = self.sizes();
        let totals = [0, 1].map(|part| sizes.values().map(|sums| sums[part] as f64).sum::<f64>().max(1.0));
        let last = sizes.keys().last().map_or(0, |size| size.ilog2()).max(10);
        picture(480, 440, |area| {
            let mut chart = ChartBuilder::on(area)
                .margin(8)
                .x_label_area_size(40)
                .y_label_area_size(50)
                .build_cartesian_2d(-0.5..f64::from(last) + 1.0, 0.0..100.0)?;
            let mut mesh = chart.configure_mesh();
            mesh.disable_mesh().label_style(FONT).x_labels(6).y_labels(6).x_desc("payloads of up to");
            mesh.x_label_formatter(&|log| size(1 << *log as u32))
                .y_label_formatter(&|share| format!("{share:.0}%"))
                .draw()?;
            for (part, color) in [COLORS[2], COLORS[1]].into_iter().enumerate() {
                let left = |size: &u64| f64::from(size.ilog2()) - 0.4 + 0.4 * part as f64;
                let share = |sums: &[u64; 2]| 100.0 * sums[part] as f64 / totals[part];
                chart.draw_series(sizes.iter().map(|(size, sums)| {
                    Rectangle::new([(left(size), 0.0), (left(size) + 0.4, share(sums))], color.filled())
                }))?;
            }
            Ok(())
        })
    }
}
