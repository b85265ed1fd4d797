//! The recent past of a backend, kept in the application so that it outlives a crash.
//!
//! Every operation writes here and only a failure reads, so routine writing takes no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Activity, Id, Verb};
use crate::{CrashReport, StreamActivity};

/// How many operations a report lists.
const RECENT: usize = 16;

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
    timelines: FxHashMap<Id, Timeline>,
}

#[derive(Debug)]
struct Timeline {
    label: Option<String>,
    completed: Arc<AtomicU64>,
    tracks: Arc<Tracks>,
}

/// The number of a timeline's last work, and of its last run of each kernel and list.
#[derive(Debug, Default)]
struct Tracks {
    last: AtomicU64,
    subjects: Mutex<Vec<(Id, Arc<AtomicU64>)>>,
}

/// Where the holder of a context's lock notes a timeline's work, before it is posted.
#[derive(Debug, Default)]
pub(crate) struct Trail {
    tracks: Arc<Tracks>,
    /// The same numbers as the tracks have, with no lock in the way.
    subjects: FxHashMap<Id, Arc<AtomicU64>>,
}

impl Trail {
    /// Notes work, and the kernel or list that it runs.
    #[inline(always)]
    pub(crate) fn note(&mut self, seq: u64, subject: Option<Id>) {
        self.tracks.last.store(seq, Relaxed);
        let Some(subject) = subject else { return };
        match self.subjects.get(&subject) {
            Some(last) => last.store(seq, Relaxed),
            None => self.add(seq, subject),
        }
    }

    #[cold]
    fn add(&mut self, seq: u64, subject: Id) {
        let last = Arc::new(AtomicU64::new(seq));
        self.subjects.insert(subject, Arc::clone(&last));
        self.tracks.subjects.lock().push((subject, last));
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
    ) -> Trail {
        let trail = Trail::default();
        let timeline = Timeline {
            label,
            completed,
            tracks: Arc::clone(&trail.tracks),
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
        if activity.verb != Verb::Idle {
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
    fn in_flight(&self, timeline: &Timeline) -> Option<StreamActivity> {
        let completed = timeline.completed.load(Relaxed);
        let is_pending = |seq: &AtomicU64| seq.load(Relaxed) > completed;
        let subjects = timeline.tracks.subjects.lock();
        let pending = subjects.iter().filter(|(_, seq)| is_pending(seq));
        let mut kernels: Vec<_> = pending
            .flat_map(|&(id, _)| self.kernels(id))
            .cloned()
            .collect();
        kernels.sort();
        kernels.dedup();
        is_pending(&timeline.tracks.last).then(|| StreamActivity {
            label: timeline.label.clone(),
            kernels,
        })
    }

    fn describe(&self, activity: Activity) -> String {
        let kernel = activity.subject.filter(|_| activity.verb == Verb::Launch);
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
