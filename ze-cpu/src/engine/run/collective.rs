//! Shuffles, reductions and scans over the work items of a group or sub-group.

use crate::engine::code::{Collective, Span};

impl Collective {
    /// Sets the results of the active work items. All the slices have one length.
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
            Self::Fold {
                combine,
                identity,
                span,
            } => {
                // The identity is not folded in, as +0 would take the sign off a sum of -0.
                let mut total = None;
                for item in active() {
                    let next =
                        total.map_or(values[item], |sum| combine.evaluate(sum, values[item], 0));
                    results[item] = match span {
                        Span::Exclusive => total.unwrap_or(*identity),
                        Span::Inclusive | Span::All => next,
                    };
                    total = Some(next);
                }
                if let (Span::All, Some(total)) = (span, total) {
                    active().for_each(|item| results[item] = total);
                }
            }
        }
    }
}
