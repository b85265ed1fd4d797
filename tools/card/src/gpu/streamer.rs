//! Follows a batch from command to command, and executes those that synchronise.

use std::sync::atomic::Ordering;

use super::command::{Command, Opcode};
use super::heaps::ArgumentHeaps;
use super::queue::{Queue, Request};
use super::registers::Registers;
use super::{Abort, Result};
use crate::clock;
use crate::counts::Counter;
use crate::memory::{AddressSpace, PAGE_SIZE};
use crate::model::KernelDriver;
use crate::settings::settings;

/// What a command can write once the work before it is done.
pub const POST_SYNC_NONE: u32 = 0;
pub const POST_SYNC_DATA: u32 = 1;
pub const POST_SYNC_TIMESTAMP: u32 = 3;

/// The bit in the second word of a `PIPE_CONTROL` that flushes the L3 cache.
const DATA_CACHE_FLUSH: u32 = 5;

/// What a queue keeps from one batch to the next.
pub struct EngineState {
    pub registers: Registers,
    /// The address that a kernel's arguments are relative to.
    pub general_base: u64,
    /// The address that a kernel's code is relative to.
    pub instruction_base: u64,
    pub heaps: ArgumentHeaps,
    pub random: fastrand::Rng,
    /// How many of the application's kernels the current submission has launched.
    pub launches: u32,
}

impl EngineState {
    pub fn new(queue_id: u32) -> Self {
        Self {
            registers: Registers::default(),
            general_base: 0,
            instruction_base: 0,
            heaps: ArgumentHeaps::default(),
            launches: 0,
            random: fastrand::Rng::with_seed(settings().seed ^ u64::from(queue_id) << 32),
        }
    }
}

/// The execution of one batch.
pub struct Streamer<'a> {
    pub queue: &'a Queue,
    pub(super) request: &'a Request,
    pub space: &'a AddressSpace,
    pub engine: &'a mut EngineState,
}

impl Streamer<'_> {
    pub(super) fn run(mut self) -> Result {
        let mut next = Some(self.request.batch.address);
        let mut callers = Vec::new();
        self.count_submission();
        while let Some(address) = next {
            self.check_cancelled()?;
            let command = self.fetch(address)?;
            trace!("queue {} at {address:#x}: {command:x?}", self.queue.id);
            let following = address + command.size();
            next = match command.opcode {
                Opcode::BatchBufferEnd => callers.pop(),
                Opcode::BatchBufferStart => {
                    command.refuse_if(command.flag(0, 15), "predication");
                    command.refuse_if(command.flag(0, 18), "an indirect address");
                    let is_call = command.flag(0, 22);
                    callers.extend(is_call.then_some(following));
                    let target = command.pair(1) & !3;
                    // With direct submission, a ring waits on a semaphore for its next part, and then
                    // jumps to the very next command, to discard what the engine has prefetched.
                    if (target ^ following) << 16 == 0 {
                        self.count_submission();
                    }
                    Some(target)
                }
                _ => self.execute(&command).map(|()| Some(following))?,
            };
        }
        // i915 adds a flush to the end of every request.
        Counter::CacheFlushes.add_if(matches!(settings().model.kernel_driver, KernelDriver::I915));
        for &(address, value) in &self.request.batch.fences {
            self.space.store_u64(address, value)?;
        }
        Ok(())
    }

    fn count_submission(&mut self) {
        Counter::Submissions.add_if(true);
        self.engine.launches = 0;
    }

    fn fetch(&self, address: u64) -> Result<Command> {
        match (
            Command::fetch(self.space, address),
            &self.request.batch.unlisted_commands,
        ) {
            (Err(_), Some(unlisted)) => Command::fetch(unlisted, address),
            (fetched, _) => fetched,
        }
    }

    pub(super) fn check_cancelled(&self) -> Result {
        if self.request.cancel.load(Ordering::Relaxed) {
            return Err(Abort::Cancelled);
        }
        Ok(())
    }

    fn execute(&mut self, command: &Command) -> Result {
        Counter::CacheFlushes.add_if(match command.opcode {
            Opcode::Flush => true,
            Opcode::PipeControl => command.flag(1, DATA_CACHE_FLUSH),
            _ => false,
        });
        let (registers, words) = (&mut self.engine.registers, &command.words);
        match command.opcode {
            Opcode::NoEffect | Opcode::BatchBufferStart | Opcode::BatchBufferEnd => {}
            Opcode::Math => registers.compute(&words[1..]),
            Opcode::LoadRegisterImmediate => {
                for &[name, value] in words[1..].as_chunks().0 {
                    registers.write(name, value);
                }
            }
            Opcode::LoadRegisterRegister => registers.write(words[2], registers.read(words[1])),
            Opcode::LoadRegisterMemory => {
                registers.write(words[1], self.space.load(command.pair(2))?)
            }
            Opcode::StoreRegisterMemory => {
                command.refuse_if(command.flag(0, 21), "predication");
                self.space
                    .store(command.pair(2), registers.read(words[1]))?;
            }
            Opcode::StoreDataImmediate if command.flag(0, 21) => {
                self.space.store_u64(command.pair(1), command.pair(3))?;
            }
            Opcode::StoreDataImmediate => self.space.store(command.pair(1), words[3])?,
            Opcode::SemaphoreWait => self.semaphore_wait(command)?,
            Opcode::Flush => self.post_sync(command, command.field(0, 14..=15), 1)?,
            Opcode::PipeControl => self.post_sync(command, command.field(1, 14..=15), 2)?,
            Opcode::StateBaseAddress => self.set_base_addresses(command),
            Opcode::ComputeWalker => self.compute_walker(command)?,
            Opcode::BlockCopy => self.block_copy(command)?,
            Opcode::FastColor => self.fast_color(command)?,
            Opcode::MemCopy => self.mem_copy(command)?,
            Opcode::MemSet => self.mem_set(command)?,
        }
        Ok(())
    }

    fn semaphore_wait(&self, command: &Command) -> Result {
        command.refuse_if(command.field(0, 16..=17) != 0, "a register");
        let comparisons = [u32::gt, u32::ge, u32::lt, u32::le, u32::eq, u32::ne];
        let Some(compare) = comparisons.get(command.field(0, 12..=14) as usize) else {
            stop!("unknown comparison in the GPU command {command:x?}");
        };
        let (value, address) = (command.words[1], command.pair(2));
        self.wait_until(|| Ok(compare(&self.space.load(address)?, &value)))
    }

    /// Does a post-sync operation, whose address is at word `at`, followed by its data.
    pub(super) fn post_sync(&self, command: &Command, operation: u32, at: usize) -> Result {
        let value = match operation {
            POST_SYNC_NONE => return Ok(()),
            POST_SYNC_DATA => command.pair(at + 2),
            POST_SYNC_TIMESTAMP => clock::ticks(),
            _ => stop!("unknown post-sync operation in the GPU command {command:x?}"),
        };
        Ok(self.space.store_u64(command.pair(at), value)?)
    }

    fn set_base_addresses(&mut self, command: &Command) {
        let engine = &mut *self.engine;
        for (word, base) in [
            (1, &mut engine.general_base),
            (10, &mut engine.instruction_base),
        ] {
            let is_changed = command.flag(word, 0);
            if is_changed {
                *base = command.pair(word) & !(PAGE_SIZE - 1);
            }
        }
    }
}
