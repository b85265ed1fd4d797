//! `COMPUTE_WALKER`, the command that launches a kernel.

use super::command::Command;
use super::registers::GROUP_COUNTS;
use super::streamer::{POST_SYNC_TIMESTAMP, Streamer};
use super::{Abort, Result};
use crate::clock;
use crate::counts::{Counter, MANY_LAUNCHES};
use crate::kernels::{self, Dispatch};
use crate::model::Generation;
use crate::settings::settings;

/// The positions of the command's later fields, in words from the start of the interface
/// descriptor.
const THREADS: usize = 5;
const LOCAL_MEMORY: usize = 5;
const POST_SYNC: usize = 8;
const INLINE_DATA: usize = 13;

/// The sizes of a group's local memory in KiB, by their code.
const LOCAL_MEMORY_KIB: [usize; 12] = [0, 1, 2, 4, 8, 16, 32, 64, 24, 48, 96, 128];

/// Clears the low six bits of the words that hold the offsets of the code and the arguments. Those
/// bits are not part of the offset.
const OFFSET_MASK: u32 = !63;

impl Streamer<'_> {
    pub(super) fn compute_walker(&mut self, command: &Command) -> Result {
        command.refuse_if(command.flag(0, 8), "predication");
        command.refuse_if(command.flag(0, 9), "partitioning");
        command.refuse_if(command.words[10..13] != [0; 3], "a first group");
        let descriptor = match settings().model.generation {
            Generation::Alchemist => 18,
            Generation::Battlemage => 19,
        };
        self.before_work()?;
        let start = clock::ticks();
        self.launch(command, descriptor)?;

        let post_sync = descriptor + POST_SYNC;
        match command.field(post_sync, 0..=1) {
            POST_SYNC_TIMESTAMP => self.write_timestamps(command.pair(post_sync + 1), start),
            operation => self.post_sync(command, operation, post_sync + 1),
        }
    }

    fn launch(&mut self, command: &Command, descriptor: usize) -> Result {
        let is_indirect = command.flag(0, 10);
        let group_count = if is_indirect {
            GROUP_COUNTS.map(|register| self.engine.registers.read(register))
        } else {
            [7, 8, 9].map(|word| command.words[word])
        };
        if group_count.contains(&0) {
            return Ok(());
        }
        let code =
            self.engine.instruction_base + u64::from(command.words[descriptor] & OFFSET_MASK);
        let kernel = kernels::find(self.space, code)?;
        trace!("kernel `{}`, {group_count:?} groups", kernel.name());
        if !kernel.is_built_in {
            self.engine.launches += 1;
            Counter::LongSubmissions.add_if(self.engine.launches == MANY_LAUNCHES);
        }
        self.before_kernel(kernel.name())?;

        let local_memory = command.field(descriptor + LOCAL_MEMORY, 16..=20);
        let payload = self.payload(command, descriptor)?;
        let outcome = kernel.run(&Dispatch {
            space: self.space,
            payload: &payload,
            group_size: group_size(command),
            group_items: group_items(command, descriptor),
            group_count,
            local_memory: LOCAL_MEMORY_KIB[local_memory as usize] << 10,
            cancel: &self.request.cancel,
        });
        self.check_cancelled()?;
        outcome.map_err(Abort::Fault)
    }

    /// The kernel's arguments. The first of them may be in the command itself.
    fn payload(&mut self, command: &Command, descriptor: usize) -> Result<Vec<u8>> {
        let mut payload = Vec::new();
        let has_inline_data = command.flag(4, 25);
        if has_inline_data {
            payload.extend(bytemuck::cast_slice::<_, u8>(
                &command.words[descriptor + INLINE_DATA..],
            ));
        }
        let inline = payload.len();
        payload.resize(inline + command.field(2, 0..=16) as usize, 0);
        let address = self.engine.general_base + u64::from(command.words[3] & OFFSET_MASK);
        let heaps = &mut self.engine.heaps;
        heaps.read(self.space, address, &mut payload[inline..])?;
        Ok(payload)
    }

    /// Writes four timestamps: the context's and the global start time, and then the context's and
    /// the global end time. The host polls the context's end time, so that is written last.
    fn write_timestamps(&self, address: u64, start: u64) -> Result {
        let end = clock::ticks();
        for (index, time) in [(0, start), (1, start), (3, end), (2, end)] {
            match settings().model.generation {
                Generation::Alchemist => self.space.store(address + 4 * index, time as u32)?,
                Generation::Battlemage => self.space.store_u64(address + 8 * index, time)?,
            }
        }
        Ok(())
    }
}

/// The command has a group's dimensions only if the hardware is to generate the local ids.
fn group_size(command: &Command) -> Option<[u32; 3]> {
    let generates_local_ids = command.flag(4, 29);
    generates_local_ids.then(|| [0..=9, 10..=19, 20..=29].map(|bits| command.field(6, bits) + 1))
}

/// The number of work items in a group. A mask says which lanes of its last thread run.
fn group_items(command: &Command, descriptor: usize) -> u32 {
    let lanes = 8 << command.field(4, 30..=31);
    let threads = command.field(descriptor + THREADS, 0..=9);
    threads.saturating_sub(1) * lanes + command.words[5].count_ones().min(lanes)
}
