//! The recent past of a backend, kept in the application so that it outlives a crash.
//!
//! Every operation writes here and only a failure reads, so routine writing takes no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Activity, Operation};
use crate::types::{CrashReport, Id, StreamActivity};

/// How many operations a report lists.
const RECENT: usize = 16;

/// How many kernels and lists a timeline can run in turn with no lock, if their ids are close.
const PLACES: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// A ring, in which operation number `n` lies at `n % RECENT`.
    recent: [[AtomicU64; 3]; RECENT],
    noted: AtomicUsize,
    objects: Mutex<Objects>,
}

#[derive(Debug, Default)]
struct Objects {
    /// A kernel's name, or those of a list's kernels.
    kernels: FxHashMap<Id, Vec<String>>,
    timelines: FxHashMap<Id, TimelineEntry>,
}

#[derive(Debug)]
struct TimelineEntry {
    label: Option<String>,
    completed: Arc<AtomicU64>,
    trail: Arc<SubmissionRecord>,
}

/// The number of a timeline's last work, and of its last run of each kernel and list. It is written
/// under the context's lock, before the work is posted.
#[derive(Debug)]
pub(crate) struct SubmissionRecord {
    last: AtomicU64,
    /// A subject and its number, at the place that its id picks.
    subjects: [(AtomicU32, AtomicU64); PLACES],
    /// Those that have lost their place. A place changes hands only under this lock.
    displaced: Mutex<FxHashMap<Id, u64>>,
}

impl Default for SubmissionRecord {
    fn default() -> Self {
        Self {
            last: AtomicU64::default(),
            subjects: std::array::from_fn(|place| (AtomicU32::new(place as u32), 0.into())),
            displaced: Mutex::default(),
        }
    }
}

impl SubmissionRecord {
    /// Notes work, and the kernel or list that it runs.
    #[inline(always)]
    pub(crate) fn note(&self, seq: u64, subject: Option<Id>) {
        self.last.store(seq, Relaxed);
        let Some(Id(id)) = subject else { return };
        let place @ (holder, last) = &self.subjects[id as usize % PLACES];
        if holder.load(Relaxed) != id {
            self.displace(place, id);
        }
        last.store(seq, Relaxed);
    }

    #[cold]
    fn displace(&self, (holder, last): &(AtomicU32, AtomicU64), id: u32) {
        let mut displaced = self.displaced.lock();
        displaced.insert(Id(holder.swap(id, Relaxed)), last.swap(0, Relaxed));
    }

    /// The subjects of the work after `seq`, some perhaps twice.
    fn subjects_after(&self, seq: u64) -> Vec<Id> {
        let displaced = self.displaced.lock();
        let placed = self.subjects.iter();
        let placed = placed.map(|(id, last)| (Id(id.load(Relaxed)), last.load(Relaxed)));
        let all = placed.chain(displaced.iter().map(|(&id, &last)| (id, last)));
        all.filter_map(|(id, last)| (last > seq).then_some(id))
            .collect()
    }
}

impl Journal {
    pub(crate) fn name_kernels(&self, id: Id, names: Vec<String>) {
        self.objects.lock().kernels.insert(id, names);
    }

    pub(crate) fn add_timeline(
        &self,
        id: Id,
        label: Option<String>,
        completed: Arc<AtomicU64>,
    ) -> Arc<SubmissionRecord> {
        let trail = Arc::default();
        let timeline = TimelineEntry {
            label,
            completed,
            trail: Arc::clone(&trail),
        };
        self.objects.lock().timelines.insert(id, timeline);
        trail
    }

    pub(crate) fn set_label(&self, id: Id, label: String) {
        if let Some(timeline) = self.objects.lock().timelines.get_mut(&id) {
            timeline.label = Some(label);
        }
    }

    pub(crate) fn forget_timeline(&self, id: Id) {
        self.objects.lock().timelines.remove(&id);
    }

    /// Notes an operation.
    #[inline(always)]
    pub(crate) fn note(&self, activity: Activity) {
        let entry = &self.recent[self.noted.fetch_add(1, Relaxed) % RECENT];
        activity.store(entry);
    }

    /// Adds what the application knows to a report of a failure during `activity`.
    pub(crate) fn complete(&self, report: &mut CrashReport, activity: Activity) {
        let noted = self.noted.load(Relaxed);
        let recent = noted.saturating_sub(RECENT)..noted;
        let recent: Vec<_> = recent
            .map(|n| Activity::load(&self.recent[n % RECENT]))
            .collect();
        let objects = self.objects.lock();
        if activity.operation != Operation::Idle {
            report.during = Some(objects.describe(activity));
        }
        report.last_commands = recent.into_iter().map(|it| objects.describe(it)).collect();
        let mut timelines: Vec<_> = objects.timelines.iter().collect();
        timelines.sort_by_key(|(id, _)| id.0);
        let busy = timelines.iter().filter_map(|(_, it)| objects.in_flight(it));
        report.in_flight = busy.collect();
    }
}

impl Objects {
    fn in_flight(&self, timeline: &TimelineEntry) -> Option<StreamActivity> {
        let completed = timeline.completed.load(Relaxed);
        let pending = timeline.trail.subjects_after(completed).into_iter();
        let mut kernels: Vec<_> = pending.flat_map(|id| self.kernels(id)).cloned().collect();
        kernels.sort();
        kernels.dedup();
        (timeline.trail.last.load(Relaxed) > completed).then(|| StreamActivity {
            label: timeline.label.clone(),
            kernels,
        })
    }

    fn describe(&self, activity: Activity) -> String {
        let kernel = activity
            .subject
            .filter(|_| activity.operation == Operation::Launch);
        let name = kernel.and_then(|id| self.kernels(id).first());
        let text = activity.describe(name.map(String::as_str));
        let timeline = activity.timeline.and_then(|id| self.timelines.get(&id));
        match timeline.and_then(|it| it.label.as_ref()) {
            Some(label) => format!("{text} on {label:?}"),
            None => text,
        }
    }

    fn kernels(&self, id: Id) -> &[String] {
        self.kernels.get(&id).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_share_a_place_are_all_remembered() {
        let trail = SubmissionRecord::default();
        let ids = [3, 3 + PLACES as u32, 3, 3 + 2 * PLACES as u32, 4].map(Id);
        for (id, seq) in ids.into_iter().zip(1..) {
            trail.note(seq, Some(id));
        }
        for finished in 0..=ids.len() {
            let pending = trail.subjects_after(finished as u64);
            let expected = &ids[finished..];
            assert!(expected.iter().all(|id| pending.contains(id)));
            assert!(pending.iter().all(|id| expected.contains(id)));
        }
    }
}
