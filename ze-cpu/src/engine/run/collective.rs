//! Shuffles, reductions and scans over the work items of a group or sub-group.

use crate::engine::code::{Collective, FoldRange};

impl Collective {
    /// Computes the results of the active work items. All the slices have the same length.
    pub(super) fn apply(
        &self,
        results: &mut [u64],
        values: &[u64],
        indices: &[u64],
        is_active: &dyn Fn(usize) -> bool,
    ) {
        let active = || (0..values.len()).filter(|&item| is_active(item));
        match self {
            // An index out of range gives an undefined value.
            Self::Shuffle => {
                active()
                    .for_each(|item| results[item] = values[indices[item] as usize % values.len()]);
            }
            Self::First => {
                if let Some(first) = active().next() {
                    active().for_each(|item| results[item] = values[first]);
                }
            }
            Self::Fold {
                combine,
                range: FoldRange::Cluster(size),
                ..
            } => {
                for start in (0..values.len()).step_by(*size) {
                    let end = values.len().min(start + size);
                    let cluster = || (start..end).filter(|&item| is_active(item));
                    let values = cluster().map(|item| values[item]);
                    if let Some(total) = values.reduce(|a, b| combine.evaluate(a, b, 0)) {
                        cluster().for_each(|item| results[item] = total);
                    }
                }
            }
            Self::Fold {
                combine,
                identity,
                range,
            } => {
                // The fold starts from the first value and not from the identity, because adding +0
                // would turn a sum of -0 into +0.
                let mut total = None;
                for item in active() {
                    let next =
                        total.map_or(values[item], |sum| combine.evaluate(sum, values[item], 0));
                    results[item] = match range {
                        FoldRange::Exclusive => total.unwrap_or(*identity),
                        _ => next,
                    };
                    total = Some(next);
                }
                if let (FoldRange::All, Some(total)) = (range, total) {
                    active().for_each(|item| results[item] = total);
                }
            }
        }
    }
}
