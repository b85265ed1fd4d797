//! Writes the reports of the optional checks.

use std::fmt::Display;

use super::Checker;
use super::accesses::Target;
use super::history::Kind;
use super::order::Shared;
use super::races::{Accesses, Race};
use super::registers::Origin;
use super::shadow::Use;
use crate::engine::Fault;
use crate::engine::code::Line;
use crate::engine::fault::Cause;
use crate::engine::run::access::Memory;
use crate::engine::run::view::{Access, AccessKind};

impl Checker<'_> {
    fn line(&self, site: u32) -> Option<&Line> {
        self.plan.kernel.code.sites[site as usize].as_ref()
    }

    /// The ids of a work item of the current group.
    pub(super) fn describe(&self, item: usize) -> String {
        self.plan.describe(self.group, item)
    }

    /// Adds the source line and the work item to a fault that no running batch caused.
    #[cold]
    pub(super) fn blame(&self, mut fault: Fault, site: u32, item: usize) -> Fault {
        if let Some(line) = self.line(site) {
            fault = fault.note("at", line);
        }
        fault.note("work item", &self.describe(item))
    }

    /// Adds the second access or call that a fault involves, from the current group.
    #[cold]
    pub(super) fn with_other(
        &self,
        fault: Fault,
        label: &'static str,
        what: &dyn Display,
        site: u32,
        item: usize,
    ) -> Fault {
        self.with_place(fault.related(label, what), site, self.group, item)
    }

    fn with_place(&self, mut fault: Fault, site: u32, group: [u64; 3], item: usize) -> Fault {
        if let Some(line) = self.line(site) {
            fault = fault.related("made at", line);
        }
        let who = match item < self.plan.items {
            true => format!("work item {}", self.plan.describe(group, item)),
            false => format!("an asynchronous copy of group {group:?}"),
        };
        fault.related("made by", &who)
    }

    #[cold]
    pub(super) fn report_access(
        &self,
        cause: Cause,
        target: &Target<'_>,
        kind: Kind,
        offset: usize,
        size: usize,
    ) -> Fault {
        let kind = match kind {
            Kind::Read | Kind::AtomicRead => AccessKind::Read,
            Kind::Write => AccessKind::Write,
            Kind::AtomicWrite => AccessKind::Update,
        };
        let address = target.address(offset, self.plan.kernel.code.private_size);
        target
            .view
            .report(cause, address, Access::new(kind, size as u64, 1))
    }

    #[cold]
    pub(super) fn race(&self, target: &Target<'_>, accesses: Accesses<'_>, race: &Race) -> Fault {
        let (cause, fence) = match accesses.memory {
            Shared::Local => (Cause::LocalRace, "CLK_LOCAL_MEM_FENCE"),
            Shared::Global => (Cause::GlobalRace, "CLK_GLOBAL_MEM_FENCE"),
        };
        let fault = self.report_access(
            cause,
            target,
            accesses.kind,
            race.current.offset,
            accesses.size,
        );
        let (Some(races), (kind, record)) = (&self.races, race.earlier) else {
            return fault;
        };
        let what = match kind {
            Kind::Read => "read",
            Kind::Write => "write",
            Kind::AtomicRead => "atomic read",
            Kind::AtomicWrite => "atomic update",
        };
        let format = races.order.format;
        let group = self.plan.group(format.turn(record));
        let fault = fault.related("other access", &what);
        let fault = self.with_place(fault, format.site(record), group, format.item(record));
        if race.current.item == self.plan.items {
            fault.related("note", &"the first access is made by an asynchronous copy")
        } else if races.order.is_before_a_barrier(record) {
            fault.related(
                "note",
                &format_args!("the barrier between them lacks {fence}"),
            )
        } else if group != self.group {
            fault.related(
                "note",
                &"a barrier can't order the accesses of different groups",
            )
        } else {
            fault
        }
    }

    #[cold]
    pub(super) fn uninitialised(&self, origin: Origin, usage: Use, memory: &Memory<'_>) -> Fault {
        let usage = match usage {
            Use::Address => "an address depends on it",
            Use::Branch => "a branch depends on it",
            Use::Stored => "it is written to global memory",
            Use::Atomic => "an atomic operation depends on it",
            Use::Printed => "it is passed to printf",
        };
        let cause = match origin {
            Origin::Shuffle { .. } => Cause::UndefinedShuffle,
            _ => Cause::Uninitialised,
        };
        let fault = Fault::new(cause).note("use", &usage);
        match origin {
            Origin::Shuffle { site, item, index } => {
                let value = format!("shuffle from index {index}, where no work item takes part");
                self.with_other(fault, "value", &value, site, item.into())
            }
            Origin::Variable { tag: 0 } => fault.related(
                "value",
                &"OpUndef, which is what an optimiser leaves of a variable that was not set",
            ),
            Origin::Variable { tag } => {
                let label = memory.view(tag.into()).label;
                fault.related("value", &format_args!("{label}, which was not set"))
            }
            Origin::Read {
                tag,
                site,
                item,
                size,
                address,
            } => {
                let view = memory.view(tag.into());
                let access = Access::new(AccessKind::Read, size.into(), 1);
                let offset = address.wrapping_sub(view.address);
                let read = format!("{access} at offset {offset} of {}", view.describe());
                self.with_other(fault, "value", &read, site, item.into())
            }
        }
    }
}
