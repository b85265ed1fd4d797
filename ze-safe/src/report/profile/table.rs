//! Adds up the device's time by kernel, and prints it as a table.

use std::fmt;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::DeviceSpan;
use crate::types::info::KernelTime;

/// The most kernels that get a row of their own. A program that generates kernels may have any number.
const MAX_KERNELS: usize = 10_000;
const OTHER_KERNELS: &str = "(other kernels)";

/// The running totals of a profile.
#[derive(Debug, Default)]
pub(crate) struct Table {
    kernels: FxHashMap<String, KernelTime>,
    /// The rows for copies, replays and the other kinds of work.
    others: FxHashMap<String, KernelTime>,
}

impl Table {
    pub(crate) fn add(&mut self, span: &DeviceSpan) {
        let rows = match span.kernel {
            Some(_) => &mut self.kernels,
            None => &mut self.others,
        };
        let has_room = rows.len() < MAX_KERNELS || rows.contains_key(span.name());
        let name = if has_room { span.name() } else { OTHER_KERNELS };
        let time = Duration::from_nanos(span.end.saturating_sub(span.start));
        let Some(row) = rows.get_mut(name) else {
            let first = KernelTime {
                name: name.into(),
                count: 1,
                total: time,
                min: time,
                max: time,
            };
            rows.insert(name.into(), first);
            return;
        };
        row.count += 1;
        row.total = row.total.saturating_add(time);
        (row.min, row.max) = (row.min.min(time), row.max.max(time));
    }

    pub(crate) fn summarize(self, omissions: Vec<String>) -> Summary {
        let sorted = |rows: FxHashMap<_, KernelTime>| {
            let mut rows = Vec::from_iter(rows.into_values());
            rows.sort_by(|a, b| (b.total, &a.name).cmp(&(a.total, &b.name)));
            rows
        };
        Summary {
            kernels: sorted(self.kernels),
            others: sorted(self.others),
            omissions,
        }
    }
}

/// The totals of a finished profile, longest first.
#[derive(Clone, Debug)]
pub(crate) struct Summary {
    pub(crate) kernels: Vec<KernelTime>,
    others: Vec<KernelTime>,
    /// A sentence for each kind of thing that the profile lacks.
    pub(crate) omissions: Vec<String>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all: f64 = self.kernels.iter().map(|it| it.total.as_secs_f64()).sum();
        // The name comes last, because a mangled one may be hundreds of characters long.
        let mut line = |[share, total, count, mean, min, max, name]: [&str; 7]| {
            let times = format!("{total:>11} {count:>8} {mean:>11} {min:>11} {max:>11}");
            writeln!(f, "{share:>6} {times}  {name}")
        };
        line(["share", "total", "count", "mean", "min", "max", "kernel"])?;
        let kernels = self.kernels.iter().map(|row| {
            let share = 100.0 * row.total.as_secs_f64() / all.max(f64::MIN_POSITIVE);
            (
                row,
                format!("{share:.1}%"),
                row.name.replace(char::is_control, " "),
            )
        });
        let others = self.others.iter();
        let others = others.map(|row| (row, String::new(), format!("({})", row.name)));
        for (row, share, name) in kernels.chain(others) {
            let mean = row.total.div_f64(row.count as f64);
            let [total, mean, min, max] =
                [row.total, mean, row.min, row.max].map(|it| format!("{it:.2?}"));
            line([
                &share,
                &total,
                &row.count.to_string(),
                &mean,
                &min,
                &max,
                &name,
            ])?;
        }
        (self.omissions.iter()).try_for_each(|it| writeln!(f, "note: {it}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_beyond_the_first_ten_thousand_share_a_row() {
        let mut table = Table::default();
        for index in (0..10_005).chain([9_999]) {
            table.add(&DeviceSpan::of_kernel(&format!("k{index}"), 3));
        }
        let rows = table.summarize(Vec::new()).kernels;
        let row = |index: usize| {
            (
                &*rows[index].name,
                rows[index].count,
                rows[index].total.as_nanos(),
            )
        };
        assert_eq!(rows.len(), 10_001);
        assert_eq!(
            [row(0), row(1)],
            [("(other kernels)", 5, 15), ("k9999", 2, 6)]
        );
    }
}
