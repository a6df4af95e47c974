//! A profile as one page that needs nothing else. The template escapes all that comes from the program.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;

use crate::plots::COLORS;
use crate::profile::{Profile, Split};
use crate::summary::{HEADINGS, size};

const ROWS: usize = 40;
const STYLE: &str = "body { font: 15px/1.4 sans-serif; color: #222; max-width: 980px; margin: 1em auto; padding: 0 1em }
    h1 { font-size: 1.5em } h2 { font-size: 1.1em; margin: 1.2em 0 .3em } p { margin: .2em 0 }
    svg { max-width: 100%; height: auto } .pair { display: flex; flex-wrap: wrap; gap: 0 20px } .pair > div { width: 480px }
    table { border-collapse: collapse; width: 100% } tr { border-bottom: 1px solid #ddd }
    th, td { padding: .15em .6em; text-align: right; white-space: nowrap }
    :is(th, td):nth-child(-n+2) { text-align: left } td:nth-child(2) { white-space: normal; overflow-wrap: anywhere }";

fn key(RGBColor(red, green, blue): RGBColor, meaning: &str) -> Markup {
    html! { span style={ "color: rgb(" (red) "," (green) "," (blue) ")" } { "\u{25a0} " } (meaning) " \u{2003}" }
}

impl Profile {
    pub(crate) fn page(&self) -> Result<String> {
        let ((matrix, width, most), mean) = (self.matrix()?, Split::mean(&self.records));
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head { meta charset="utf-8"; title { (self.title()) } style { (PreEscaped(STYLE)) } }
                body {
                    h1 { (self.title()) }
                    @for finding in self.findings() { p { (finding) } }
                    h2 { "Time of each rank" }
                    p {
                        (key(COLORS[0], "outside MPI")) (key(COLORS[1], "working in MPI")) (key(COLORS[2], "waiting"))
                        @if self.bar_width() > 1 { "A bar is the latest of " (self.bar_width()) " ranks." }
                    }
                    (PreEscaped(self.time_by_rank()?))
                    h2 { "Calls" }
                    table {
                        tr { @for heading in HEADINGS { th { (heading) } } }
                        @for row in self.rows().iter().take(ROWS) { tr { @for cell in self.cells(row, mean) { td { (cell) } } } }
                    }
                    div.pair {
                        div {
                            h2 { "Who sends to whom" }
                            p {
                                "Without collectives. The darkest cell has " (size(most))
                                @if width > 1 { ", among " (width) " by " (width) " ranks" } "."
                            }
                            (PreEscaped(matrix))
                        }
                        div {
                            h2 { "Sizes" }
                            p { (key(COLORS[2], "share of the payloads")) (key(COLORS[1], "share of the bytes")) }
                            (PreEscaped(self.by_size()?))
                        }
                    }
                    @for line in self.traffic() { p { (line) } }
                }
            }
        };
        Ok(page.into_string())
    }
}
