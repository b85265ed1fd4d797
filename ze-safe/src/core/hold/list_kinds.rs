//! Chooses the key under which the duration of a recorded list is estimated.
//!
//! An update gives a list a new id, so the id can't be that key. Two versions of one list share an
//! estimate if their steps have the same [`WorkKind`]s, and no kernel was created between the two
//! versions. A list with an indirect launch never has a measured estimate. As for a launch on a
//! stream, the estimate still applies after a change of arguments. It doesn't after a change of
//! kernel, or if the number of work items crosses a power of two.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::FxHashMap;

use super::estimates::WorkKind;
use crate::protocol::{DerivedList, Step};
use crate::types::Id;

/// The keys of a session's recorded lists.
#[derive(Default)]
pub(super) struct ListKinds {
    lists: FxHashMap<Id, Version>,
    lists_created: u64,
    /// The number of kernels created so far. It is hashed into each list's key, so that a new
    /// kernel that reuses a destroyed kernel's id doesn't inherit its estimate.
    kernels_created: u64,
}

/// One version of a list.
struct Version {
    /// A number that all the versions of one list share.
    origin: u64,
    steps: Vec<WorkKind>,
    kind: WorkKind,
}

impl ListKinds {
    /// The key of a replay of this list.
    pub(super) fn get(&self, list: Id) -> Option<WorkKind> {
        self.lists.get(&list).map(|it| it.kind)
    }

    pub(super) fn note_new_kernel(&mut self) {
        self.kernels_created += 1;
    }

    pub(super) fn create(&mut self, id: Id, steps: &[Step<'_>]) {
        self.lists_created += 1;
        let steps = steps.iter().map(WorkKind::of_step).collect();
        self.insert(id, self.lists_created, steps);
    }

    pub(super) fn derive(&mut self, list: &DerivedList<'_>) {
        if let Some(base) = self.lists.get(&list.base) {
            let mut steps = base.steps.clone();
            let new = list.steps.iter().map(WorkKind::of_step);
            steps.splice(list.replaced.clone(), new);
            self.insert(list.id, base.origin, steps);
        }
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.lists.remove(&id);
    }

    fn insert(&mut self, id: Id, origin: u64, steps: Vec<WorkKind>) {
        let mut hasher = DefaultHasher::new();
        (origin, self.kernels_created, &steps).hash(&mut hasher);
        let has_unknown_size = steps.iter().any(|it| it.has_unknown_size());
        let kind = WorkKind::of_replay((!has_unknown_size).then(|| hasher.finish()));
        let version = Version {
            origin,
            steps,
            kind,
        };
        self.lists.insert(id, version);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Span;

    fn fill(memory: u32, len: u64) -> Step<'static> {
        let (memory, offset) = (Id(memory), 0);
        let to = Span {
            allocation: memory,
            offset,
            len,
        };
        let pattern = vec![0].into();
        Step::Fill { to, pattern }
    }

    #[test]
    fn versions_of_a_list_share_an_estimate_while_their_steps_are_alike() {
        let mut kinds = ListKinds::default();
        for id in [Id(0), Id(9)] {
            kinds.create(id, &[Step::Barrier, fill(5, 1024)]);
        }
        let first = kinds.get(Id(0));
        assert_ne!(kinds.get(Id(9)), first);
        let steps = [fill(6, 1500), fill(5, 4096), Step::Barrier, fill(7, 1024)];
        let is_shared = (0..).zip(steps).map(|(base, step)| {
            kinds.derive(&DerivedList {
                id: Id(base + 1),
                base: Id(base),
                replaced: 1..2,
                steps: vec![step],
                accesses: Vec::new().into(),
            });
            kinds.remove(Id(base));
            kinds.get(Id(base + 1)) == first
        });
        assert_eq!(Vec::from_iter(is_shared), [true, false, false, true]);
    }
}
