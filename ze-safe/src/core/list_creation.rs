//! Creates recorded lists in the backend, either from their steps or from an earlier list.

use std::ops::Range;
use std::sync::Arc;

use super::replays::RecentReplays;
use super::{CallState, RecordedList, TrackedObject};
use crate::protocol::{Command, DerivedList};
use crate::types::{Id, Result};

impl CallState<'_> {
    /// Has the driver record a list, and returns its id.
    pub(crate) async fn create_list(&self, list: &Arc<RecordedList>) -> Result<Id> {
        let (id_guard, ()) = self
            .create(|id| list.request(id, self.context.id, true))
            .await?;
        let journal = &self.session.health.journal;
        journal.name_kernels(id_guard.id(), list.kernels.names.clone());
        let object = TrackedObject::List {
            list: Arc::clone(list),
            replays: RecentReplays::new(list.steps.len(), list.kernels.prints),
        };
        Ok(self.lock()?.adopt(id_guard, object))
    }

    /// Like [`create_list`](Self::create_list), for a list that differs from `base` only in the steps
    /// that have taken the place of those in `replaced`. This needs no reply from the backend.
    pub(crate) async fn derive_list(
        &self,
        base: Id,
        replaced: Range<usize>,
        list: &Arc<RecordedList>,
    ) -> Result<Id> {
        self.session.wait_for_room().await;
        let mut locked = self.lock()?;
        let Some(TrackedObject::List {
            list: old, replays, ..
        }) = locked.get(base)
        else {
            unreachable!("a live command list is in the tracker")
        };
        // The new list reuses the old one's command lists in the driver, so the old one's
        // unfinished replays count towards its limit.
        let replays = replays.continued(list.steps.len(), list.kernels.prints);
        let end = list.steps.len() - (old.steps.len() - replaced.end);
        let steps = list.steps[replaced.start..end].iter();

        let id_guard = self.reserve_id();
        let derived = DerivedList {
            id: id_guard.id(),
            base,
            steps: steps.map(|it| it.step.clone()).collect(),
            replaced,
            accesses: list.accesses.as_slice().into(),
        };
        let journal = &self.session.health.journal;
        journal.name_kernels(derived.id, list.kernels.names.clone());
        self.session.post(&Command::DeriveList(derived.into()))?;
        let object = TrackedObject::List {
            list: Arc::clone(list),
            replays,
        };
        Ok(locked.adopt(id_guard, object))
    }
}
