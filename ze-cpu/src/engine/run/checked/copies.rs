//! Checks a work-group's asynchronous copies.
//!
//! Every work item has to start each copy and wait for it, all with the same arguments. Until that
//! wait, nothing may touch the copy's destination or change its source. The first work item that
//! starts a copy carries it out at once.

use super::Checker;
use super::accesses::Target;
use super::history::Kind;
use super::shadow::Use;
use crate::engine::Fault;
use crate::engine::code::Instruction;
use crate::engine::fault::{Cause, Trap};
use crate::engine::run::access::Memory;
use crate::engine::run::batch::Batch;
use crate::engine::run::lanes::Mask;
use crate::engine::run::view::{Access, AccessKind};

const EVENT_SIZE: u64 = 8;

/// A copy, as the first work item started it.
#[derive(Clone, Copy)]
struct AsyncCopy {
    /// The destination, the source, the element size, the count, the two strides and the event.
    arguments: [u64; 7],
    event: u64,
    site: u32,
    item: usize,
}

impl AsyncCopy {
    /// Whether a range overlaps an element of the destination (side 0) or of the source (side 1).
    fn overlaps(&self, side: usize, address: u64, length: u64) -> bool {
        let [_, _, size, count, ..] = self.arguments;
        let (start, stride) = (self.arguments[side], self.arguments[4 + side]);
        let Some(last_byte) = (address + length - 1)
            .checked_sub(start)
            .filter(|_| count > 0)
        else {
            return false;
        };
        let index = last_byte.checked_div(stride).unwrap_or(0).min(count - 1);
        start + index * stride + size > address
    }
}

pub struct Copies {
    /// The copies since the last wait, in order, and how many of them each work item has started.
    started: Vec<AsyncCopy>,
    counts: Vec<usize>,
    /// The copies that have not been waited for.
    unfinished: Vec<AsyncCopy>,
    last_event: u64,
    /// The first work item that reached the current wait, and the events that it waits for.
    wait: Option<(usize, Vec<u64>)>,
}

impl Copies {
    pub fn new(items: usize) -> Self {
        Self {
            started: Vec::new(),
            counts: vec![0; items],
            unfinished: Vec::new(),
            last_event: 0,
            wait: None,
        }
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        !self.unfinished.is_empty()
    }
}

fn misuse(problem: &str) -> Fault {
    Fault::new(Cause::AsyncCopy).note("problem", &problem)
}

impl Checker<'_> {
    fn checks_copies(&self) -> bool {
        self.plan.kernel.code.checks.async_copies
    }

    pub(super) fn start_copy(
        &mut self,
        batch: &mut Batch,
        instruction: &Instruction,
        active: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        self.require_copy_operands(batch, instruction, active, memory)?;
        for lane in active {
            let (item, site) = (batch.first_item + lane, instruction.site);
            let trap = |fault| Trap { lane, fault };
            let arguments =
                [0, 2, 4, 5, 6, 7, 8].map(|index| batch.registers[instruction.inputs[index]][lane]);
            let index = self.copies.counts[item];
            self.copies.counts[item] += 1;
            if index == self.copies.started.len() {
                // The copy runs beside all the work items, so its accesses belong to none of them.
                self.copy(batch, instruction, lane, self.plan.items, memory)
                    .map_err(trap)?;
                self.copies.last_event += 1;
                let event = match arguments[6] {
                    0 => self.copies.last_event,
                    shared => shared,
                };
                let copy = AsyncCopy {
                    arguments,
                    event,
                    site,
                    item,
                };
                self.copies.started.push(copy);
                if self.checks_copies() {
                    self.copies.unfinished.push(copy);
                }
            }
            let first = self.copies.started[index];
            let names = [
                "destinations",
                "sources",
                "types",
                "counts",
                "strides",
                "strides",
                "events",
            ];
            let differing = (0..names.len()).find(|&at| first.arguments[at] != arguments[at]);
            if let (Some(at), true) = (differing, self.checks_copies()) {
                let fault = misuse(&format!("the work items pass different {}", names[at]));
                return Err(trap(self.with_other(
                    fault,
                    "other call",
                    &"the same copy",
                    first.site,
                    first.item,
                )));
            }
            batch.registers[instruction.outputs[0]][lane] = first.event;
        }
        Ok(())
    }

    /// Reads and compares the events that the work items wait for.
    pub(super) fn wait_for_copies(
        &mut self,
        batch: &Batch,
        instruction: &Instruction,
        active: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        if !self.checks_copies() {
            return Ok(());
        }
        self.require_initialised(batch, instruction.inputs[0], active, Use::Address, memory)?;
        for lane in active {
            let trap = |fault| Trap { lane, fault };
            let [list, tag, count] =
                [0, 1, 2].map(|index| batch.registers[instruction.inputs[index]][lane]);
            let (tag, access) = (
                memory.tag(list, tag),
                Access::new(AccessKind::Read, EVENT_SIZE, 1),
            );
            let event = |index: u64| {
                let address = list.wrapping_add(index * EVENT_SIZE);
                let (bytes, offset) =
                    memory.locate_one(&batch.private, address, tag, lane, access)?;
                Ok(bytes.load(offset, EVENT_SIZE as usize))
            };
            let events = (0..count)
                .map(event)
                .collect::<Result<Vec<_>, _>>()
                .map_err(trap)?;
            match &self.copies.wait {
                None => self.copies.wait = Some((batch.first_item + lane, events)),
                Some((_, expected)) if *expected == events => {}
                &Some((first, _)) => {
                    let fault = misuse("the work items wait for different events");
                    return Err(trap(self.with_other(
                        fault,
                        "other call",
                        &"the same wait",
                        instruction.site,
                        first,
                    )));
                }
            }
        }
        Ok(())
    }

    /// Ends the copies that the group, which is now all at the wait, has waited for.
    pub(super) fn finish_copies(&mut self, wait: &Instruction) -> Result<(), Fault> {
        self.check_copies_agree()?;
        let Some((item, events)) = self.copies.wait.take() else {
            return Ok(());
        };
        let is_unfinished =
            |event: &u64| self.copies.unfinished.iter().any(|it| it.event == *event);
        if !events.iter().all(is_unfinished) {
            let fault = misuse("it waits for an event that belongs to no unfinished copy");
            return Err(self.blame(fault, wait.site, item));
        }
        self.copies
            .unfinished
            .retain(|copy| !events.contains(&copy.event));
        Ok(())
    }

    /// Fails unless every work item has started every copy.
    pub(super) fn check_copies_agree(&mut self) -> Result<(), Fault> {
        let Copies {
            started, counts, ..
        } = &self.copies;
        if started.is_empty() {
            return Ok(());
        }
        if let (Some(item), true) = (
            counts.iter().position(|&it| it < started.len()),
            self.checks_copies(),
        ) {
            let copy = started[counts[item]];
            let problem = format!("work item {} doesn't start this copy", self.describe(item));
            return Err(self.blame(misuse(&problem), copy.site, copy.item));
        }
        self.copies.started.clear();
        self.copies.counts.fill(0);
        Ok(())
    }

    pub(super) fn check_copies_finished(&self) -> Result<(), Fault> {
        self.copies.unfinished.first().map_or(Ok(()), |copy| {
            let fault = misuse("the kernel ends without waiting for this copy");
            Err(self.blame(fault, copy.site, copy.item))
        })
    }

    pub(super) fn check_against_copies(
        &self,
        target: &Target<'_>,
        kind: Kind,
        offset: usize,
        size: usize,
    ) -> Result<(), Fault> {
        let address = target.address(offset, self.plan.kernel.code.private_size);
        let writes = matches!(kind, Kind::Write | Kind::AtomicWrite);
        for copy in &self.copies.unfinished {
            let other = if copy.overlaps(0, address, size as u64) {
                "a copy to this memory, which has not been waited for"
            } else if writes && copy.overlaps(1, address, size as u64) {
                "a copy from this memory, which has not been waited for"
            } else {
                continue;
            };
            let fault = self.report_access(Cause::AsyncCopy, target, kind, offset, size);
            return Err(self.with_other(fault, "other access", &other, copy.site, copy.item));
        }
        Ok(())
    }
}
