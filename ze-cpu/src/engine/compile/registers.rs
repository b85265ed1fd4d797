//! Register allocation. Values that are never live at the same time share a register, which keeps a
//! batch small enough to stay in the cache.
//!
//! A value is live from its first use or definition to its last, in the order of the blocks. If it
//! is live in more than one block, its range grows to cover any loop that either end of the range
//! is in.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;

use crate::engine::code::{Block, Input, Register, Terminator};
use crate::engine::error::{Result, bail};
use crate::engine::limits::MAX_REGISTERS;

/// A block, and an instruction in it.
type Position = (usize, usize);

pub struct Allocation {
    pub count: usize,
    pub inputs: Vec<(Register, Input)>,
    pub has_loops: bool,
}

/// Renumbers the registers in `blocks`. `sources` gives the input that each register holds, if any.
pub fn allocate(blocks: &mut [Block], sources: &[Option<Input>]) -> Result<Allocation> {
    let mut live_ranges: Vec<Option<(Position, Position)>> = vec![None; sources.len()];
    let mut read_first = vec![false; sources.len()];
    visit(blocks, &mut |register, position, read| {
        let (_, last) = live_ranges[*register as usize].get_or_insert_with(|| {
            read_first[*register as usize] = read;
            (position, position)
        });
        *last = position;
    });
    let loops = outermost_loops(blocks);
    let around = |block: usize| {
        let candidate = loops.get(loops.partition_point(|range| *range.end() < block));
        candidate.filter(|range| range.contains(&block))
    };

    let mut numbers = vec![0; sources.len()];
    let mut inputs = Vec::new();
    let mut intervals = BinaryHeap::new();
    for (register, live_range) in live_ranges.into_iter().enumerate() {
        let Some((mut first, mut last)) = live_range else {
            continue;
        };
        if let Some(input) = sources[register] {
            numbers[register] = inputs.len() as Register;
            inputs.push((numbers[register], input));
            continue;
        }
        if first.0 != last.0 || read_first[register] {
            first = around(first.0).map_or(first, |range| (*range.start(), 0));
            last = around(last.0).map_or(last, |range| (*range.end(), usize::MAX));
        }
        intervals.push(Reverse((first, last, register)));
    }

    let mut count = inputs.len();
    let mut busy = BinaryHeap::new();
    let mut free = Vec::new();
    while let Some(Reverse((first, last, register))) = intervals.pop() {
        while let Some(&Reverse((end, number))) = busy.peek()
            && end < first
        {
            busy.pop();
            free.push(number);
        }
        numbers[register] = free.pop().unwrap_or_else(|| {
            count += 1;
            count as Register - 1
        });
        busy.push(Reverse((last, numbers[register])));
    }
    if count > MAX_REGISTERS {
        bail!("the kernel needs {count} scalars at once, over the limit of {MAX_REGISTERS}");
    }
    visit(blocks, &mut |register, _, _| {
        *register = numbers[*register as usize];
    });
    Ok(Allocation {
        count,
        inputs,
        has_loops: !loops.is_empty(),
    })
}

/// Calls `f` for each read and write of a register, in order. Its last argument is true for a read.
fn visit(blocks: &mut [Block], f: &mut dyn FnMut(&mut Register, Position, bool)) {
    for (number, block) in blocks.iter_mut().enumerate() {
        for (index, instruction) in block.instructions.iter_mut().enumerate() {
            for input in &mut instruction.inputs {
                f(input, (number, index), true);
            }
            for output in &mut instruction.outputs {
                f(output, (number, index), false);
            }
        }
        if let Terminator::Switch { selector, .. } = &mut block.terminator {
            f(selector, (number, block.instructions.len()), true);
        }
    }
}

/// The ranges of blocks that backward jumps span, merged and in order.
fn outermost_loops(blocks: &mut [Block]) -> Vec<RangeInclusive<usize>> {
    let mut loops: Vec<RangeInclusive<usize>> = Vec::new();
    for (end, block) in blocks.iter_mut().enumerate() {
        let earliest = block
            .terminator
            .targets_mut()
            .map(|target| *target as usize)
            .min();
        if let Some(mut start) = earliest.filter(|&target| target <= end) {
            while let Some(inner) = loops.pop_if(|inner| *inner.end() >= start) {
                start = start.min(*inner.start());
            }
            loops.push(start..=end);
        }
    }
    loops
}
