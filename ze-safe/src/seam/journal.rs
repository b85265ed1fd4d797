//! The recent past of a backend, kept in the application so that it outlives a crash.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Activity, Id, Verb};
use crate::{CrashReport, StreamActivity};

/// How many operations a report lists.
const RECENT: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// A ring, in which operation number `n` lies at `n % RECENT`.
    recent: [Activity; RECENT],
    noted: usize,
    /// Indexed by id.
    objects: Vec<Entry>,
}

#[derive(Debug, Default)]
enum Entry {
    #[default]
    Unknown,
    /// A kernel's name, or those of a list's kernels.
    Kernels(Vec<String>),
    Timeline(Box<Timeline>),
}

#[derive(Debug)]
struct Timeline {
    label: Option<String>,
    completed: Arc<AtomicU64>,
    /// The number of its last work.
    submitted: u64,
    /// Kernels and lists with their last numbers. A subject that ran twice may be here twice.
    subjects: Vec<(Id, u64)>,
}

impl Journal {
    pub(crate) fn name_kernels(&mut self, id: Id, names: Vec<String>) {
        *self.entry(id) = Entry::Kernels(names);
    }

    pub(crate) fn add_timeline(
        &mut self,
        id: Id,
        label: Option<String>,
        completed: Arc<AtomicU64>,
    ) {
        let timeline = Timeline {
            label,
            completed,
            submitted: 0,
            subjects: Vec::new(),
        };
        *self.entry(id) = Entry::Timeline(Box::new(timeline));
    }

    pub(crate) fn set_label(&mut self, id: Id, label: String) {
        if let Entry::Timeline(timeline) = self.entry(id) {
            timeline.label = Some(label);
        }
    }

    pub(crate) fn forget(&mut self, id: Id) {
        *self.entry(id) = Entry::Unknown;
    }

    /// Notes an operation. `seq` is its number if it is work.
    #[inline(always)]
    pub(crate) fn note(&mut self, activity: Activity, seq: Option<u64>) {
        self.recent[self.noted % RECENT] = activity;
        self.noted += 1;
        if let (Some(id), Some(seq)) = (activity.timeline, seq)
            && let Some(Entry::Timeline(timeline)) = self.objects.get_mut(id.0 as usize)
        {
            timeline.note(activity.subject, seq);
        }
    }

    /// Adds what the application knows to a report of a failure during `activity`.
    pub(crate) fn complete(&self, report: &mut CrashReport, activity: Activity) {
        if activity.verb != Verb::Idle {
            report.during = Some(self.describe(activity));
        }
        let recent = self.noted.saturating_sub(RECENT)..self.noted;
        report.last_commands = recent
            .map(|n| self.describe(self.recent[n % RECENT]))
            .collect();
        let busy = self.objects.iter().filter_map(|entry| match entry {
            Entry::Timeline(timeline) => self.in_flight(timeline),
            _ => None,
        });
        report.in_flight = busy.collect();
    }

    fn in_flight(&self, timeline: &Timeline) -> Option<StreamActivity> {
        let completed = timeline.completed.load(Ordering::Acquire);
        let pending = timeline.subjects.iter().filter(|(_, seq)| *seq > completed);
        let mut kernels: Vec<_> = pending
            .flat_map(|&(id, _)| self.kernels(id))
            .cloned()
            .collect();
        kernels.sort();
        kernels.dedup();
        (timeline.submitted > completed).then(|| StreamActivity {
            label: timeline.label.clone(),
            kernels,
        })
    }

    fn describe(&self, activity: Activity) -> String {
        let kernel = activity.subject.filter(|_| activity.verb == Verb::Launch);
        let text = activity.describe(
            kernel
                .and_then(|id| self.kernels(id).first())
                .map(String::as_str),
        );
        match activity
            .timeline
            .and_then(|id| self.objects.get(id.0 as usize))
        {
            Some(Entry::Timeline(timeline)) if let Some(label) = &timeline.label => {
                format!("{text} on {label:?}")
            }
            _ => text,
        }
    }

    fn kernels(&self, id: Id) -> &[String] {
        match self.objects.get(id.0 as usize) {
            Some(Entry::Kernels(names)) => names,
            _ => &[],
        }
    }

    fn entry(&mut self, id: Id) -> &mut Entry {
        let index = id.0 as usize;
        if self.objects.len() <= index {
            self.objects.resize_with(index + 1, Entry::default);
        }
        &mut self.objects[index]
    }
}

impl Timeline {
    #[inline(always)]
    fn note(&mut self, subject: Option<Id>, seq: u64) {
        self.submitted = seq;
        let Some(subject) = subject else { return };
        match self.subjects.last_mut() {
            Some(last) if last.0 == subject => last.1 = seq,
            _ => {
                if self.subjects.len() == self.subjects.capacity() {
                    self.compact();
                }
                self.subjects.push((subject, seq));
            }
        }
    }

    /// Keeps the last use of each unfinished subject, and leaves as much room again.
    #[cold]
    fn compact(&mut self) {
        let completed = self.completed.load(Ordering::Acquire);
        self.subjects.retain(|&(_, seq)| seq > completed);
        self.subjects
            .sort_unstable_by_key(|&(id, seq)| (id.0, std::cmp::Reverse(seq)));
        self.subjects.dedup_by_key(|&mut (id, _)| id);
        self.subjects.reserve(self.subjects.len().max(32));
    }
}
