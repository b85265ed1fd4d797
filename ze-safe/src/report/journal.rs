//! A record of a backend's recent operations and unfinished work. It is kept in the application, so
//! it survives a crash of the worker.
//!
//! Every operation writes to the journal, and it is read only after a failure or for a profile or a
//! capture, so the common writes take no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::profile::short_label;
use super::{Activity, Completion, Operation};
use crate::types::{Cause, CrashReport, DeviceId, Id, StreamActivity};

/// How many operations a report lists.
const RECENT: usize = 16;

/// The size of a [`SubmissionRecord`]'s table. A timeline can alternate between this many kernels
/// and command lists without locking, if their ids differ modulo this size.
const SLOTS: usize = 128;

/// The recent operations of one backend, and the names that a report needs to describe them.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// A ring buffer of [`Activity`] values. Operation number `n` is at index `n % RECENT`.
    recent: [[AtomicU64; 3]; RECENT],
    /// The number of operations recorded so far.
    count: AtomicUsize,
    objects: Mutex<KnownObjects>,
}

#[derive(Debug, Default)]
struct KnownObjects {
    /// The name of each kernel, and the names of the kernels in each command list.
    kernels: FxHashMap<Id, Vec<String>>,
    timelines: FxHashMap<Id, TimelineEntry>,
}

#[derive(Debug)]
struct TimelineEntry {
    device: DeviceId,
    label: Option<String>,
    completion: Arc<Completion>,
    submissions: Arc<SubmissionRecord>,
    /// The names of kernels that unfinished work runs, where the id of the kernel or list has since
    /// been given to a new object. Each has the sequence number of the last such work. This happens
    /// when a list is updated during its replay, which frees the old list's id.
    former_kernels: FxHashMap<String, u64>,
}

/// The sequence numbers of a timeline's latest work, and of its latest use of each *subject*, which
/// is a kernel or a command list. It is written under the context's lock, before the work is sent
/// to the backend.
#[derive(Debug)]
pub(crate) struct SubmissionRecord {
    last: AtomicU64,
    /// A direct-mapped table of subject ids and sequence numbers, indexed by `id % SLOTS`.
    subjects: [(AtomicU32, AtomicU64); SLOTS],
    /// Subjects that were evicted from the table by a collision. A slot's id changes only under
    /// this lock.
    evicted: Mutex<FxHashMap<Id, u64>>,
}

impl Default for SubmissionRecord {
    fn default() -> Self {
        Self {
            last: AtomicU64::default(),
            subjects: std::array::from_fn(|slot| (AtomicU32::new(slot as u32), 0.into())),
            evicted: Mutex::default(),
        }
    }
}

impl SubmissionRecord {
    /// Records submitted work, and the kernel or command list that it runs.
    #[inline(always)]
    pub(crate) fn note(&self, seq: u64, subject: Option<Id>) {
        self.last.store(seq, Relaxed);
        let Some(Id(id)) = subject else { return };
        let slot @ (slot_id, last) = &self.subjects[id as usize % SLOTS];
        if slot_id.load(Relaxed) != id {
            self.evict(slot, id);
        }
        last.store(seq, Relaxed);
    }

    #[cold]
    fn evict(&self, (slot_id, last): &(AtomicU32, AtomicU64), id: u32) {
        let mut evicted = self.evicted.lock();
        evicted.insert(Id(slot_id.swap(id, Relaxed)), last.swap(0, Relaxed));
    }

    /// Forgets a subject that no longer exists, and returns the sequence number of its last use, or
    /// zero if it had none.
    fn take(&self, id: Id) -> u64 {
        let mut evicted = self.evicted.lock();
        let (slot_id, last) = &self.subjects[id.0 as usize % SLOTS];
        let in_table = (slot_id.load(Relaxed) == id.0).then(|| last.swap(0, Relaxed));
        in_table.max(evicted.remove(&id)).unwrap_or(0)
    }

    /// The kernels and command lists that work after `seq` uses. The result may have duplicates.
    fn subjects_after(&self, seq: u64) -> Vec<Id> {
        let evicted = self.evicted.lock();
        let in_table = self.subjects.iter();
        let in_table = in_table.map(|(id, last)| (Id(id.load(Relaxed)), last.load(Relaxed)));
        let all = in_table.chain(evicted.iter().map(|(&id, &last)| (id, last)));
        all.filter_map(|(id, last)| (last > seq).then_some(id))
            .collect()
    }
}

impl Journal {
    /// Stores the name of a new kernel, or the names of a new list's kernels.
    pub(crate) fn name_kernels(&self, id: Id, names: Vec<String>) {
        let mut objects = self.objects.lock();
        let Some(old_names) = objects.kernels.insert(id, names) else {
            return;
        };
        for timeline in objects.timelines.values_mut() {
            let (seq, finished) = (
                timeline.submissions.take(id),
                timeline.completion.finished(),
            );
            timeline.former_kernels.retain(|_, last| *last > finished);
            for name in old_names.iter().filter(|_| seq > finished) {
                let last = timeline.former_kernels.entry(name.clone()).or_default();
                *last = seq.max(*last);
            }
        }
    }

    pub(crate) fn add_timeline(
        &self,
        id: Id,
        device: DeviceId,
        label: Option<String>,
        completion: Arc<Completion>,
    ) -> Arc<SubmissionRecord> {
        let submissions = Arc::default();
        let timeline = TimelineEntry {
            device,
            label,
            completion,
            former_kernels: FxHashMap::default(),
            submissions: Arc::clone(&submissions),
        };
        self.objects.lock().timelines.insert(id, timeline);
        submissions
    }

    pub(crate) fn device_of(&self, timeline: Id) -> Option<DeviceId> {
        Some(self.objects.lock().timelines.get(&timeline)?.device)
    }

    pub(crate) fn completion_of(&self, timeline: Id) -> Option<Arc<Completion>> {
        let timelines = &self.objects.lock().timelines;
        Some(Arc::clone(&timelines.get(&timeline)?.completion))
    }

    pub(crate) fn set_label(&self, id: Id, label: String) {
        if let Some(timeline) = self.objects.lock().timelines.get_mut(&id) {
            timeline.label = Some(label);
        }
    }

    /// The timelines that have labels.
    pub(crate) fn labels(&self) -> Vec<(Id, String)> {
        let timelines = &self.objects.lock().timelines;
        let labels = timelines
            .iter()
            .map(|(&id, it)| Some((id, it.label.clone()?)));
        labels.flatten().collect()
    }

    /// Whether a timeline has work that is not known to have finished.
    pub(crate) fn is_busy(&self, id: Id) -> bool {
        let timelines = &self.objects.lock().timelines;
        let timeline = timelines.get(&id);
        timeline.is_some_and(|it| it.submissions.last.load(Relaxed) > it.completion.synchronized())
    }

    /// Returns the name that a profile shows for a timeline: its shortened label, or "stream or
    /// queue N" if it has none.
    pub(crate) fn describe_timeline(&self, id: Id) -> String {
        let timelines = &self.objects.lock().timelines;
        match timelines.get(&id).and_then(|it| it.label.as_deref()) {
            None | Some("") => format!("stream or queue {}", id.0),
            Some(label) => short_label(label).into(),
        }
    }

    pub(crate) fn forget_timeline(&self, id: Id) {
        self.objects.lock().timelines.remove(&id);
    }

    /// Adds an operation to the ring buffer. If threads of two contexts do that at the same moment, a
    /// report's list of recent operations may lack some, or start in the wrong place. An atomic
    /// increment would prevent that, but it would be a tenth of the
    /// library's cost for a launch.
    #[inline(always)]
    pub(crate) fn note(&self, activity: Activity) {
        let count = self.count.load(Relaxed);
        self.count.store(count.wrapping_add(1), Relaxed);
        activity.store(&self.recent[count % RECENT]);
    }

    /// Adds the recent operations and the unfinished work to the report of a failure that occurred
    /// during `activity`. `blamed` is the timeline that the driver has named as the cause.
    pub(crate) fn fill_in_report(
        &self,
        report: &mut CrashReport,
        activity: Activity,
        blamed: Option<Id>,
    ) {
        let count = self.count.load(Relaxed);
        let recent = count.saturating_sub(RECENT)..count;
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
        let blamed = blamed.and_then(|id| objects.in_flight(objects.timelines.get(&id)?));
        report.at_fault = stream_at_fault(report, activity, blamed);
    }
}

/// Finds the stream whose work caused the loss of the device, or kept a wait or a download from
/// finishing. That is the one that the driver has `blamed`, or else the only one with a kernel in
/// flight.
fn stream_at_fault(
    report: &CrashReport,
    activity: Activity,
    blamed: Option<StreamActivity>,
) -> Option<StreamActivity> {
    let detail = match (&report.cause, activity.operation) {
        (Cause::DeviceLost { detail }, _) => detail.as_str(),
        (Cause::Hang { .. }, Operation::Wait | Operation::Download) => "",
        _ => return None,
    };
    let mut stream = blamed.or_else(|| {
        let mut suspects = report.in_flight.iter().filter(|it| !it.kernels.is_empty());
        suspects
            .next()
            .filter(|_| suspects.next().is_none())
            .cloned()
    })?;
    let is_named = |kernel: &String| detail.contains(&format!("`{kernel}`"));
    if stream.kernels.iter().any(is_named) {
        stream.kernels.retain(is_named);
    }
    Some(stream)
}

impl KnownObjects {
    fn in_flight(&self, timeline: &TimelineEntry) -> Option<StreamActivity> {
        let finished = timeline.completion.finished();
        let pending = timeline.submissions.subjects_after(finished).into_iter();
        let mut kernels: Vec<_> = pending.flat_map(|id| self.kernels(id)).cloned().collect();
        let former = timeline.former_kernels.iter().filter(|it| *it.1 > finished);
        kernels.extend(former.map(|(name, _)| name.clone()));
        kernels.sort();
        kernels.dedup();
        (timeline.submissions.last.load(Relaxed) > finished).then(|| StreamActivity {
            label: timeline.label.clone(),
            kernels,
        })
    }

    fn describe(&self, activity: Activity) -> String {
        let kernel = activity
            .subject
            .filter(|_| matches!(activity.operation, Operation::Launch | Operation::Batch));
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
    fn kernels_that_share_a_slot_are_all_remembered() {
        let submissions = SubmissionRecord::default();
        let ids = [3, 3 + SLOTS as u32, 3, 3 + 2 * SLOTS as u32, 4].map(Id);
        for (id, seq) in ids.into_iter().zip(1..) {
            submissions.note(seq, Some(id));
        }
        for finished in 0..=ids.len() {
            let pending = submissions.subjects_after(finished as u64);
            let expected = &ids[finished..];
            assert!(expected.iter().all(|id| pending.contains(id)));
            assert!(pending.iter().all(|id| expected.contains(id)));
        }
    }
}
