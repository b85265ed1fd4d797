//! Runs whole work-groups on one thread.

use super::LANES;
use super::access::Memory;
use super::batch::Batch;
use super::checked::{Checker, LaunchHistory};
use super::execute::Unchecked;
use super::lanes::{Lanes, Mask};
use super::plan::Plan;
use crate::engine::Fault;
use crate::engine::code::{Action, Block, BlockId, Terminator};
use crate::engine::fault::{Cause, Trap};
use crate::engine::memory::POISON;

/// The state of one thread of a launch. It allocates its memory once, and reuses it for each group.
pub struct Worker<'a> {
    plan: &'a Plan<'a>,
    memory: Memory<'a>,
    /// One for each batch of a work-group. Without barriers each batch runs to its end in one go,
    /// so a single one is reused.
    batches: Vec<Batch>,
    /// The order in which a group's batches run.
    order: Vec<usize>,
    local_ids: Vec<[Lanes; 3]>,
    /// The values, indices and results of a work-group operation.
    exchange: [Vec<u64>; 3],
    /// Set if any optional check is on.
    checker: Option<Checker<'a>>,
}

impl<'a> Worker<'a> {
    pub fn new(plan: &'a Plan<'a>, history: Option<&'a LaunchHistory>) -> Self {
        let count = plan.items.div_ceil(LANES);
        let mut local_ids = vec![[[0; LANES]; 3]; count];
        for item in 0..plan.items {
            for (dimension, id) in plan.local_id(item).into_iter().enumerate() {
                local_ids[item / LANES][dimension][item % LANES] = id;
            }
        }
        Self {
            plan,
            memory: Memory::new(plan),
            batches: (0..Self::resident(plan))
                .map(|_| Batch::new(plan))
                .collect(),
            order: (0..count).collect(),
            local_ids,
            exchange: Default::default(),
            checker: (plan.kernel.code.checks.any())
                .then(|| Checker::new(plan, history, Self::resident(plan))),
        }
    }

    /// How many batches exist at once.
    fn resident(plan: &Plan<'_>) -> usize {
        if plan.kernel.code.has_barriers {
            plan.items.div_ceil(LANES)
        } else {
            1
        }
    }

    /// The most bytes that one thread's batches take.
    pub fn footprint(plan: &Plan<'_>) -> usize {
        let code = &plan.kernel.code;
        let copies = if code.checks.uninitialised { 2 } else { 1 };
        copies
            * Self::resident(plan)
            * (code.registers * size_of::<Lanes>() + code.private_size * LANES)
    }

    /// Runs the group whose turn this is.
    pub fn run(&mut self, turn: u64) -> Result<(), Fault> {
        self.plan.check_running()?;
        let group = self.plan.group(turn);
        self.checker.iter_mut().for_each(|it| it.start_group(turn));
        self.memory.local.fill(POISON);
        if let Some(seed) = self.plan.launch.seed {
            self.order.sort_unstable();
            let seed = group
                .into_iter()
                .fold(seed, |seed, id| seed.rotate_left(21) ^ id);
            fastrand::Rng::with_seed(seed).shuffle(&mut self.order);
        }

        let resident = self.batches.len();
        for &index in &self.order {
            let batch = &mut self.batches[index % resident];
            batch.start(self.plan, group, index, &self.local_ids[index]);
            advance(batch, &mut self.checker, &mut self.memory)
                .map_err(|trap| with_work_item(self.plan, group, batch, trap))?;
        }
        while let Some(barrier) = self.common_barrier(group)? {
            let block = &self.plan.kernel.code.blocks[barrier as usize];
            let Terminator::Barrier(next) = block.terminator else {
                unreachable!("batches only stop at barriers");
            };
            self.exchange(block)?;
            for &index in &self.order {
                let batch = &mut self.batches[index];
                batch.resume(next);
                advance(batch, &mut self.checker, &mut self.memory)
                    .map_err(|trap| with_work_item(self.plan, group, batch, trap))?;
            }
        }
        self.checker.as_mut().map_or(Ok(()), Checker::finish_group)
    }

    /// The barrier that every work item waits at, or `None` if all have returned.
    fn common_barrier(&self, group: [u64; 3]) -> Result<Option<BlockId>, Fault> {
        let Some((barrier, _)) = self.batches.iter().find_map(|batch| batch.at_barrier) else {
            return Ok(None);
        };
        let line = |block: BlockId| self.plan.kernel.code.blocks[block as usize].line.as_ref();
        for batch in &self.batches {
            let trap = match batch.at_barrier.unwrap_or((barrier, Mask::EMPTY)) {
                (other, lanes) if other != barrier => {
                    Trap::new(lanes.first(), Cause::DivergentBarrier).at("at", line(other))
                }
                (_, lanes) if lanes != batch.present => Trap {
                    lane: batch.present.without(lanes).first(),
                    fault: Fault::new(Cause::DivergentBarrier)
                        .note("problem", &"a work item returned while others wait"),
                },
                _ => continue,
            };
            let trap = trap.at("others wait at", line(barrier));
            return Err(with_work_item(self.plan, group, batch, trap));
        }
        Ok(Some(barrier))
    }

    /// Runs the work-group operations that come just before a barrier.
    fn exchange(&mut self, block: &Block) -> Result<(), Fault> {
        for instruction in &block.instructions {
            if let Some(checker) = &mut self.checker {
                checker.at_barrier(instruction, &self.batches)?;
            }
            let Action::Group(collective) = &instruction.action else {
                continue;
            };
            let [values, indices, results] = &mut self.exchange;
            let inputs = [&mut *values, &mut *indices].into_iter();
            for (all, &register) in inputs.zip(&instruction.inputs) {
                let lanes = self.batches.iter().flat_map(|it| &it.registers[register]);
                all.clear();
                all.extend(lanes.take(self.plan.items));
            }
            results.resize(self.plan.items, 0);
            collective.apply(results, values, indices, &|_| true);
            for (batch, results) in self.batches.iter_mut().zip(results.chunks(LANES)) {
                batch.registers[instruction.outputs[0]][..results.len()].copy_from_slice(results);
            }
        }
        Ok(())
    }
}

/// Runs a batch until each work item has returned or reached a barrier.
fn advance(
    batch: &mut Batch,
    checker: &mut Option<Checker<'_>>,
    memory: &mut Memory<'_>,
) -> Result<(), Trap> {
    match checker {
        Some(checker) => batch.run(checker, memory),
        None => batch.run(&mut Unchecked, memory),
    }
}

/// Adds the ids of the work item that faulted to the report.
#[cold]
fn with_work_item(plan: &Plan<'_>, group: [u64; 3], batch: &Batch, trap: Trap) -> Fault {
    let item = plan.describe(group, batch.first_item + trap.lane);
    trap.fault.note("work item", &item)
}
