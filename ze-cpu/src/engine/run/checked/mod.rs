//! Runs a kernel with the optional [`Checks`](crate::engine::Checks) on.
//!
//! | module | keeps | finds |
//! |---|---|---|
//! | [`races`], with [`history`], [`uniform`], [`pages`] and [`order`] | the latest accesses to each byte | data races |
//! | [`shadow`], with [`registers`], [`carry`] and [`collectives`] | which bits of registers and memory are uninitialised | their uses |
//! | [`copies`] | a group's asynchronous copies | their misuses |
//!
//! [`accesses`] and [`transfers`] run the instructions that touch memory, and consult all three.

mod accesses;
mod carry;
mod collectives;
mod copies;
mod history;
mod order;
mod pages;
mod races;
mod record;
mod registers;
mod report;
mod shadow;
mod transfers;
mod uniform;

use self::collectives::Members;
use self::copies::Copies;
use self::races::Races;
use self::shadow::{GroupShadow, Use};
use super::access::Memory;
use super::batch::{Batch, Executor};
use super::lanes::Mask;
use super::plan::Plan;
use crate::engine::Fault;
use crate::engine::code::{Action, Check, Instruction, Register};
use crate::engine::fault::{Cause, Trap};

pub use races::LaunchHistory;

/// The state of the checks on one thread of a launch.
pub struct Checker<'a> {
    plan: &'a Plan<'a>,
    /// The id of the group that is running.
    group: [u64; 3],
    races: Option<Races<'a>>,
    shadow: Option<GroupShadow>,
    copies: Copies,
}

impl<'a> Checker<'a> {
    /// `resident` is the number of batches that exist at once.
    pub fn new(plan: &'a Plan<'a>, history: Option<&'a LaunchHistory>, resident: usize) -> Self {
        let checks = plan.kernel.code.checks;
        Self {
            plan,
            group: [0; 3],
            races: history.map(|history| Races::new(plan, history)),
            shadow: (checks.uninitialised).then(|| GroupShadow::new(plan, resident)),
            copies: Copies::new(plan.items),
        }
    }

    pub fn start_group(&mut self, turn: u64) {
        self.group = self.plan.group(turn);
        self.races.iter_mut().for_each(|it| it.start_group(turn));
        self.shadow.iter_mut().for_each(GroupShadow::start_group);
    }

    /// Checks what the work items have left undone when they have all returned.
    pub fn finish_group(&mut self) -> Result<(), Fault> {
        self.check_copies_agree()?;
        self.check_copies_finished()
    }

    /// Does its part of an instruction that runs when the whole group is at a barrier.
    pub fn at_barrier(
        &mut self,
        instruction: &Instruction,
        batches: &[Batch],
    ) -> Result<(), Fault> {
        match (&instruction.action, &mut self.races, &mut self.shadow) {
            (Action::Group(collective), _, Some(shadow)) => {
                let members = Members {
                    batches,
                    size: self.plan.items,
                    active: Mask(u64::MAX),
                };
                shadow.exchange(collective, instruction, members);
            }
            (&Action::Check(Check::GroupBarrier(fences)), Some(races), _) => {
                races.order.group_barrier(fences);
            }
            (&Action::Check(Check::WaitForArrivals(fences)), Some(races), _) => {
                races.order.wait_for_arrivals(fences);
            }
            (Action::Check(Check::SameIteration), ..) => {
                self.check_iterations(instruction, batches)?
            }
            (Action::Check(Check::WaitForCopies), ..) => self.finish_copies(instruction)?,
            _ => {}
        }
        Ok(())
    }

    /// Compares each work item's loop counters with those of the first.
    fn check_iterations(&self, instruction: &Instruction, batches: &[Batch]) -> Result<(), Fault> {
        for &counter in &instruction.inputs {
            let expected = batches[0].registers[counter][0];
            for batch in batches {
                let counts = &batch.registers[counter];
                let others = batch
                    .present
                    .without(batch.present.where_equal(counts, expected));
                if !others.is_empty() {
                    let problem = format!(
                        "this work item is in iteration {} of a loop, and the group's first is in \
                         iteration {expected}, counting from 0",
                        counts[others.first()]
                    );
                    let fault = Fault::new(Cause::DivergentBarrier).note("problem", &problem);
                    return Err(self.blame(
                        fault,
                        instruction.site,
                        batch.first_item + others.first(),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Fails if a register has an uninitialised bit in any of `lanes`.
    #[inline]
    fn require_initialised(
        &self,
        batch: &Batch,
        register: Register,
        lanes: Mask,
        usage: Use,
        memory: &Memory<'_>,
    ) -> Result<(), Trap> {
        match (self.shadow.as_ref())
            .and_then(|it| it.of(batch).first_uninitialised(register, lanes))
        {
            Some((lane, origin)) => Err(Trap {
                lane,
                fault: self.uninitialised(origin, usage, memory),
            }),
            None => Ok(()),
        }
    }

    fn check(
        &mut self,
        check: Check,
        batch: &mut Batch,
        instruction: &Instruction,
        active: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        let items = active.map(|lane| batch.first_item + lane);
        match (check, &mut self.races, &mut self.shadow) {
            (Check::Declare(tag), _, Some(shadow)) => shadow.declare(self.plan, batch, tag, active),
            (Check::Fence, Some(races), _) => races.order.fence(items),
            (Check::Arrive, Some(races), _) => races.order.arrive(items),
            (Check::SubGroupBarrier(fences), Some(races), _) => {
                races.order.sub_group_barrier(items, fences)
            }
            (Check::StartCopy, ..) => self.start_copy(batch, instruction, active, memory)?,
            (Check::WaitForCopies, ..) => {
                self.wait_for_copies(batch, instruction, active, memory)?
            }
            // The others run when the whole group is at the barrier.
            _ => {}
        }
        Ok(())
    }
}

impl Executor for Checker<'_> {
    #[inline]
    fn execute(
        &mut self,
        batch: &mut Batch,
        instruction: &Instruction,
        active: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        if let Some(shadow) = &mut self.shadow {
            let size = self.plan.kernel.sub_group_size() as usize;
            match &instruction.action {
                Action::Compute(operation) => {
                    shadow
                        .of_mut(batch)
                        .compute(operation, instruction, batch, active)
                }
                action @ (Action::SubGroup(collective) | Action::SubGroupPair(collective)) => {
                    let is_pair = matches!(action, Action::SubGroupPair(_));
                    let members = Members {
                        batches: std::slice::from_ref(batch),
                        size: if is_pair { 2 * size } else { size },
                        active,
                    };
                    shadow.exchange(collective, instruction, members);
                }
                Action::Group(_) => {}
                _ => shadow
                    .of_mut(batch)
                    .set_initialised(&instruction.outputs, active),
            }
        }
        match &instruction.action {
            Action::Load(_) | Action::Store(_) | Action::Atomic { .. } => {
                return self.access(batch, instruction, active, memory);
            }
            Action::Copy => return self.copy_each(batch, instruction, active, memory),
            &Action::Check(check) => return self.check(check, batch, instruction, active, memory),
            Action::Printf(_) => {
                for &input in &instruction.inputs {
                    self.require_initialised(batch, input, active, Use::Printed, memory)?;
                }
            }
            _ => {}
        }
        batch.execute(instruction, active, memory)
    }

    #[inline]
    fn branch(
        &self,
        batch: &Batch,
        selector: Register,
        active: Mask,
        memory: &Memory<'_>,
    ) -> Result<(), Trap> {
        self.require_initialised(batch, selector, active, Use::Branch, memory)
    }
}
