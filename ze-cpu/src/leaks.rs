//! Counts what the application has created and not yet destroyed.

use std::fmt;
use std::sync::Arc;

use crate::lifetime::Kind;
use crate::objects::registry::{self, Object};
use crate::settings::settings_if_loaded;
use crate::work::Context;
use crate::{faults, misuse};

/// How many objects of each type are alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveObjects {
    /// Contexts.
    pub contexts: usize,
    /// Device, host and shared allocations, reservations of addresses, and blocks of physical memory.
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

    /// Counts the objects whose context passes `filter`. For a build log, which belongs to no
    /// context, the filter is given `None`.
    fn matching(filter: impl Fn(Option<&Context>) -> bool) -> Self {
        let mut objects = registry::all();
        objects.retain(|object| filter(object.context()));
        Self::among(&objects)
    }

    /// Counts these objects, and the allocations of the contexts among them.
    pub(crate) fn among(objects: &[Arc<dyn Object>]) -> Self {
        let of_kind = |kind| objects.iter().filter(move |it| it.lifetime().kind == kind);
        let contexts = of_kind(Kind::Context).filter_map(|it| it.context());
        // The driver owns the default context, and the application only what it creates there.
        let created = contexts.clone().filter(|it| !it.is_default).count();
        let allocations = contexts.clone().flat_map(|it| it.memory.allocations());
        let virtual_memory = contexts.map(|it| it.memory.virtual_memory.lock().count());
        Self {
            contexts: created,
            allocations: allocations.filter(|it| !it.is_variable()).count()
                + virtual_memory.sum::<usize>(),
            queues: of_kind(Kind::Queue).count(),
            lists: of_kind(Kind::List).count(),
            fences: of_kind(Kind::Fence).count(),
            event_pools: of_kind(Kind::EventPool).count(),
            events: of_kind(Kind::Event).count(),
            modules: of_kind(Kind::Module).count(),
            build_logs: of_kind(Kind::BuildLog).count(),
            kernels: of_kind(Kind::Kernel).count(),
        }
    }

    /// The counts that are not zero.
    fn counts(&self) -> impl Iterator<Item = (Kind, usize)> {
        let counts = [
            (Kind::Context, self.contexts),
            (Kind::Allocation, self.allocations),
            (Kind::Queue, self.queues),
            (Kind::List, self.lists),
            (Kind::Fence, self.fences),
            (Kind::EventPool, self.event_pools),
            (Kind::Event, self.events),
            (Kind::Module, self.modules),
            (Kind::BuildLog, self.build_logs),
            (Kind::Kernel, self.kernels),
        ];
        counts.into_iter().filter(|&(_, count)| count > 0)
    }
}

/// Prints the counts in the form `1 context, 2 allocations`.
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

/// Reports leaks. It runs after `atexit` handlers and C++ destructors, since those may still be
/// destroying objects.
#[used]
#[allow(unsafe_code)]
// SAFETY: the section holds pointers to functions of this type.
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = check_at_exit;

extern "C" fn check_at_exit() {
    // An injected exit gives the application no chance to clean up.
    if faults::is_exiting() || !settings_if_loaded().is_some_and(|it| it.checks_leaks_at_exit) {
        return;
    }
    // An application can't know whether a lost context still uses its objects, so it may leak them.
    let leaked = LiveObjects::matching(|context| context.is_none_or(|it| !it.scheduler.is_lost()));
    if leaked.total() > 0 {
        misuse::report(format_args!("leaked at exit: {leaked}"));
    }
}
