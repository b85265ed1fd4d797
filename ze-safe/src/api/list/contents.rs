//! The steps of a list, with the handles that they keep alive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::buffer::View;
use crate::api::{Kernel, Module, PointerTable};
use crate::core::{ListKernels, RecordedStep};

/// A sequence of steps. The two vectors have the same length.
#[derive(Debug, Default)]
pub(super) struct Steps {
    pub(super) recorded: Vec<Arc<RecordedStep>>,
    pub(super) resources: Vec<Arc<StepResources>>,
}

/// What one step keeps alive.
#[derive(Debug, Default)]
pub(super) struct StepResources {
    pub(super) kernel: Option<Kernel>,
    pub(super) _buffers: Vec<View>,
    pub(super) _tables: Vec<PointerTable>,
}

impl Steps {
    pub(super) fn push(&mut self, step: RecordedStep, resources: StepResources) {
        self.recorded.push(step.into());
        self.resources.push(resources.into());
    }
}

/// Describes the kernels of these steps, and returns each of their modules once.
pub(super) fn kernels_of(steps: &[Arc<StepResources>]) -> (ListKernels, Vec<Module>) {
    let (mut names, mut modules) = (BTreeSet::new(), BTreeMap::new());
    for kernel in steps.iter().filter_map(|it| it.kernel.as_ref()) {
        names.insert(kernel.name());
        modules.insert(kernel.module().identity(), kernel.module());
    }
    let kernels = ListKernels {
        names: names.into_iter().map(str::to_owned).collect(),
        prints: modules.values().any(|it| it.prints()),
    };
    (kernels, modules.into_values().cloned().collect())
}
