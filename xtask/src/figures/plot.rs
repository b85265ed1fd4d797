//! Draws a bar chart, with a bar for each figure that is compared with raw calls and has a target.

use std::fmt::Write;

use super::Summary;

const WIDTH: f64 = 760.0;
/// Where the bars start, and where the longest ends.
const LEFT: f64 = 300.0;
const RIGHT: f64 = 700.0;
const TOP: f64 = 52.0;
const ROW: f64 = 26.0;

/// The workloads whose baseline is raw calls.
const AGAINST_RAW: &[&str] = &[
    "launch in a burst of 256",
    "10,000 launches and a wait",
    "a transformer token's 384 launches",
    "launch and wait",
    "replay of 100 launches and a wait",
    "replay of 100 launches in a burst of 256",
    "allocate and drop 1 MiB",
];

/// An SVG image.
pub fn draw(summaries: &[Summary]) -> Result<String, std::fmt::Error> {
    let bars = summaries.iter().filter_map(|Summary { figure, .. }| {
        let (workload, _side) = figure.name.rsplit_once(", ")?;
        let bar = (&figure.name, figure.ratio?, figure.target?);
        AGAINST_RAW.contains(&workload).then_some(bar)
    });
    let bars: Vec<_> = bars.collect();
    let longest = bars.iter().map(|bar| bar.1.max(bar.2)).fold(1.0, f64::max);
    let x = |ratio: f64| (LEFT + (RIGHT - LEFT) * ratio / longest).round();
    let bottom = TOP + ROW * bars.len() as f64;
    let (height, raw) = (bottom + 12.0, x(1.0));

    let mut svg = String::new();
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="22" font-size="14">Host-side time as a multiple of raw calls. A tick marks the target, and orange a miss.</text>
<text x="{raw}" y="{}" text-anchor="middle" fill="#59636e">raw</text>
<path d="M{raw} {} V{bottom}" stroke="#59636e" stroke-dasharray="3 3"/>"##,
        TOP - 8.0,
        TOP - 4.0
    )?;
    for (row, &(name, ratio, target)) in bars.iter().enumerate() {
        let top = TOP + ROW * row as f64;
        let colour = if ratio <= target {
            "#4c8dca"
        } else {
            "#e08a3c"
        };
        let (baseline, tick) = (top + 17.0, x(target));
        writeln!(
            svg,
            r##"<text x="{}" y="{baseline}" text-anchor="end">{name}</text>
<rect x="{LEFT}" y="{}" width="{}" height="16" fill="{colour}"/>
<path d="M{tick} {} v22" stroke="#1f2328" stroke-width="2"/>
<text x="{}" y="{baseline}">{ratio:.2}×</text>"##,
            LEFT - 8.0,
            top + 5.0,
            x(ratio) - LEFT,
            top + 2.0,
            x(ratio.max(target)) + 6.0
        )?;
    }
    Ok(svg + "</svg>\n")
}
