//! Summarises several runs of the interleaved benchmarks, and prints them as a table.

pub mod plot;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// One line of the runner's output.
#[derive(Clone, Deserialize, Serialize)]
pub struct Figure {
    pub name: String,
    value: f64,
    unit: String,
    baseline: Option<f64>,
    ratio: Option<f64>,
    target: Option<f64>,
}

/// A figure from the run in which it was the median.
#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub figure: Figure,
    /// The lowest and the highest of the runs.
    range: [f64; 2],
    met: Option<bool>,
}

impl Figure {
    /// The number that is compared with the target.
    fn score(&self) -> f64 {
        self.ratio.unwrap_or(self.value)
    }
}

/// Summarises the output of any number of runs, with the figures in the order of the first run.
pub fn summarise(lines: &str) -> Result<Vec<Summary>> {
    let mut groups: Vec<Vec<Figure>> = Vec::new();
    for line in lines.lines() {
        let figure: Figure =
            serde_json::from_str(line).with_context(|| format!("the runner printed {line:?}"))?;
        match groups.iter_mut().find(|group| group[0].name == figure.name) {
            Some(group) => group.push(figure),
            None => groups.push(vec![figure]),
        }
    }
    let summary = |mut runs: Vec<Figure>| {
        runs.sort_by(|a, b| a.score().total_cmp(&b.score()));
        let figure = runs[runs.len() / 2].clone();
        Summary {
            range: [runs[0].score(), runs[runs.len() - 1].score()],
            met: figure.target.map(|target| figure.score() <= target),
            figure,
        }
    };
    Ok(groups.into_iter().map(summary).collect())
}

/// A Markdown table, aligned so that it also reads well in a terminal.
pub fn table(summaries: &[Summary]) -> String {
    let head = [
        "measure", "baseline", "result", "ratio", "range", "target", "",
    ]
    .map(String::from);
    let rows: Vec<_> = summaries.iter().map(Summary::cells).collect();
    let widths: [usize; 7] = std::array::from_fn(|column| {
        let lengths = rows
            .iter()
            .chain([&head])
            .map(|row| row[column].chars().count());
        lengths.fold(3, usize::max)
    });
    let line = |cells: &[String; 7]| {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("| {cell:width$} "));
        padded.collect::<String>() + "|\n"
    };
    let rule = widths.map(|width| "-".repeat(width));
    [&head, &rule].into_iter().chain(&rows).map(line).collect()
}

impl Summary {
    fn cells(&self) -> [String; 7] {
        let Self {
            figure,
            range: [low, high],
            met,
        } = self;
        let amount = |value| amount(value, &figure.unit);
        let score = |value: f64| match figure.ratio {
            Some(_) => format!("{value:.2}×"),
            None => amount(value),
        };
        let range = (low < high).then(|| format!("{} to {}", score(*low), score(*high)));
        [
            Some(figure.name.clone()),
            figure.baseline.map(amount),
            Some(amount(figure.value)),
            figure.ratio.map(score),
            range,
            figure.target.map(|target| format!("≤ {}", score(target))),
            met.map(|met| if met { "met" } else { "MISSED" }.into()),
        ]
        .map(Option::unwrap_or_default)
    }
}

/// Formats a value with its unit, to three significant digits unless it is a whole number.
fn amount(value: f64, unit: &str) -> String {
    let (value, unit) = match unit {
        "µs" if value >= 1e3 => (value / 1e3, "ms"),
        "µs" if value < 1.0 => (value * 1e3, "ns"),
        _ => (value, unit),
    };
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$} {unit}").trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_run_decides_whether_a_target_is_met() {
        let run = |ratio: f64| {
            format!(
                r#"{{"name":"a","value":{ratio},"unit":"µs","baseline":1,"ratio":{ratio},"target":1.1}}"#
            )
        };
        let summaries = summarise(&[1.3, 0.9, 1.2].map(run).join("\n")).unwrap();
        let expected = [
            "a",
            "1 µs",
            "1.20 µs",
            "1.20×",
            "0.90× to 1.30×",
            "≤ 1.10×",
            "MISSED",
        ];
        assert_eq!(summaries.len(), 1);
        assert_eq!(summaries[0].cells(), expected);
    }
}
