//! Counts what the application has created and not yet destroyed.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::objects::{Context, Kind, registry};
use crate::{memory, misuse};

static CHECK_AT_EXIT: AtomicBool = AtomicBool::new(false);

/// How many objects of each type are alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveObjects {
    /// Contexts.
    pub contexts: usize,
    /// Device, host and shared allocations.
    pub allocations: usize,
    /// Command queues.
    pub queues: usize,
    /// Command lists, regular and immediate.
    pub lists: usize,
    /// Fences.
    pub fences: usize,
    /// Event pools.
    pub event_pools: usize,
    /// Events.
    pub events: usize,
    /// Modules.
    pub modules: usize,
    /// Build logs and link logs.
    pub build_logs: usize,
    /// Kernels.
    pub kernels: usize,
}

impl LiveObjects {
    /// The number of objects of all types.
    pub fn total(&self) -> usize {
        self.counts().map(|(_, count)| count).sum()
    }

    /// Counts the objects whose context passes `filter`. A build log has none.
    pub(crate) fn matching(filter: impl Fn(Option<&Context>) -> bool) -> Self {
        let mut live = Self::default();
        for object in registry::all() {
            *live.count_of(object.life().kind) += usize::from(filter(object.context()));
        }
        for allocation in memory::all().iter().filter(|it| !it.is_variable()) {
            live.allocations += usize::from(filter(Some(&allocation.context)));
        }
        live
    }

    fn count_of(&mut self, kind: Kind) -> &mut usize {
        match kind {
            Kind::Context => &mut self.contexts,
            Kind::Allocation => &mut self.allocations,
            Kind::Queue => &mut self.queues,
            Kind::List => &mut self.lists,
            Kind::Fence => &mut self.fences,
            Kind::EventPool => &mut self.event_pools,
            Kind::Event => &mut self.events,
            Kind::Module => &mut self.modules,
            Kind::BuildLog => &mut self.build_logs,
            Kind::Kernel => &mut self.kernels,
        }
    }

    fn counts(mut self) -> impl Iterator<Item = (Kind, usize)> {
        let counts = Kind::ALL.map(|kind| (kind, *self.count_of(kind)));
        counts.into_iter().filter(|&(_, count)| count > 0)
    }
}

/// Reads like `1 context, 2 allocations`.
impl fmt::Display for LiveObjects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.total() == 0 {
            return f.write_str("no objects");
        }
        for (index, (kind, count)) in self.counts().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            let plural = if count == 1 { "" } else { "s" };
            write!(f, "{separator}{count} {kind}{plural}")?;
        }
        Ok(())
    }
}

/// Counts the objects that this process has created and not yet destroyed.
pub fn live_objects() -> LiveObjects {
    LiveObjects::matching(|_| true)
}

pub(crate) fn set_check_at_exit(check: bool) {
    CHECK_AT_EXIT.store(check, Relaxed);
}

pub(crate) fn at_exit() {
    if !CHECK_AT_EXIT.load(Relaxed) {
        return;
    }
    // After a failed wait, leaking is the careful thing to do.
    let leaked = LiveObjects::matching(|context| context.is_none_or(|it| !it.scheduler.is_lost()));
    if leaked.total() > 0 {
        misuse::announce(format_args!("leaked at exit: {leaked}"));
    }
}
