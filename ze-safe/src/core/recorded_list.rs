//! The contents of a recorded command list.
//!
//! A list never changes. An update derives a new list with a new id, which shares the steps that
//! stay the same. Replays that are running or held therefore keep their values, and a recovery needs
//! to know nothing about updates.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;

use super::list_accesses::combined_accesses;
use crate::protocol::{Access, Mode, Step, request};
use crate::types::{DeviceId, Engine, Id, Span};

/// The data that a replay is checked with, and that a recovery needs to record the list again.
#[derive(Debug)]
pub(crate) struct RecordedList {
    pub(crate) device: DeviceId,
    pub(crate) engine: Engine,
    pub(crate) steps: Vec<Arc<RecordedStep>>,
    pub(super) kernels: ListKernels,
    pub(crate) accesses: Vec<Access>,
    /// The accesses, with each strided copy split into its rows. This is computed on first use, and
    /// is `None` if the list has no strided copy.
    pub(super) exact_accesses: OnceLock<Option<Arc<[Access]>>>,
}

/// What the core has to know about the kernels that a list launches.
#[derive(Debug)]
pub(crate) struct ListKernels {
    /// Their names, for crash reports.
    pub(crate) names: Vec<String>,
    /// Whether any may call `printf`.
    pub(crate) prints: bool,
}

/// One step of a list.
#[derive(Debug)]
pub(crate) struct RecordedStep {
    pub(crate) step: Step<'static>,
    /// The targets of each pointer table that this launch uses. All launches with the same table
    /// share one slice.
    pub(crate) tables: Vec<Arc<[Span]>>,
}

impl RecordedList {
    pub(crate) fn new(
        device: DeviceId,
        engine: Engine,
        steps: Vec<Arc<RecordedStep>>,
        kernels: ListKernels,
    ) -> Self {
        Self {
            device,
            engine,
            accesses: combined_accesses(&accesses_in_order(&steps, all_accesses)),
            exact_accesses: OnceLock::new(),
            steps,
            kernels,
        }
    }

    /// Returns a list like this one, with `new` in place of the steps in `replaced`.
    pub(crate) fn with_steps(
        &self,
        replaced: Range<usize>,
        new: &[Arc<RecordedStep>],
        kernels: ListKernels,
    ) -> Self {
        let steps = [
            &self.steps[..replaced.start],
            new,
            &self.steps[replaced.end..],
        ]
        .concat();
        // If the new steps use the same memory as the old ones, the list's accesses stay the same.
        let old = accesses_in_order(&self.steps[replaced], all_accesses);
        if old != accesses_in_order(new, all_accesses) {
            return Self::new(self.device, self.engine, steps, kernels);
        }
        Self {
            steps,
            kernels,
            accesses: self.accesses.clone(),
            exact_accesses: OnceLock::new(),
            ..*self
        }
    }

    /// The request that creates this list in a backend.
    pub(super) fn request(&self, id: Id, context: Id, record_now: bool) -> request::CreateList<'_> {
        request::CreateList {
            id,
            context,
            device: self.device,
            engine: self.engine,
            record_now,
            steps: self.steps.iter().map(|it| it.step.clone()).collect(),
            accesses: self.accesses.as_slice().into(),
        }
    }
}

fn all_accesses(step: &Step<'_>, accesses: &mut Vec<Access>) {
    step.for_each_access(|access| accesses.push(access));
}

/// Lists the accesses of the steps, with the targets of each table at its first use. `add` lists
/// those that one step names itself.
pub(super) fn accesses_in_order(
    steps: &[Arc<RecordedStep>],
    add: impl Fn(&Step<'_>, &mut Vec<Access>),
) -> Vec<Access> {
    let (mut accesses, mut seen) = (Vec::new(), FxHashSet::default());
    for RecordedStep { step, tables } in steps.iter().map(Arc::as_ref) {
        for targets in tables.iter().filter(|it| seen.insert(it.as_ptr())) {
            let mode = Mode::Update;
            accesses.extend(targets.iter().map(|&span| Access { span, mode }));
        }
        add(step, &mut accesses);
    }
    accesses
}
