//! Tracks which bits of registers are uninitialised, and where they came from.

use std::rc::Rc;

use crate::engine::code::{Input, Instruction, Register};
use crate::engine::run::LANES;
use crate::engine::run::batch::Batch;
use crate::engine::run::lanes::{Lanes, Mask};
use crate::engine::run::plan::Plan;
use crate::engine::scalar::{Kind, Operation};

/// Where an uninitialised value came from.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A variable that is kept in registers, or `OpUndef` if the tag is `UNTAGGED`.
    Variable { tag: u32 },
    Read {
        tag: u32,
        site: u32,
        item: u16,
        size: u32,
        address: u64,
    },
    /// A shuffle or a broadcast from a work item that didn't take part in it.
    Shuffle { site: u32, item: u16, index: i32 },
}

#[derive(Clone)]
struct Details {
    bits: Lanes,
    origins: [Origin; LANES],
}

impl Details {
    #[cold]
    fn new() -> Rc<Self> {
        let (bits, origins) = ([0; LANES], [Origin::Variable { tag: 0 }; LANES]);
        Rc::new(Self { bits, origins })
    }
}

/// The shadow of a batch's registers. Few values are uninitialised, so most instructions only touch
/// `masks`.
pub struct RegisterShadow {
    /// For each register, the lanes that have an uninitialised bit.
    masks: Vec<Mask>,
    /// For each register, what is known about those lanes. A move shares it with its source.
    details: Vec<Option<Rc<Details>>>,
}

impl RegisterShadow {
    pub fn new(plan: &Plan<'_>) -> Self {
        let code = &plan.kernel.code;
        let mut shadow = Self {
            masks: vec![Mask::EMPTY; code.registers],
            details: (0..code.registers).map(|_| None).collect(),
        };
        for &(register, input) in &code.inputs {
            if let Input::Uninitialised {
                bits: bits @ 1..,
                tag,
            } = input
            {
                let origin = Origin::Variable { tag: tag as u32 };
                (0..LANES).for_each(|lane| shadow.set(register, lane, bits, origin));
            }
        }
        shadow
    }

    #[inline(always)]
    pub fn uninitialised_lanes(&self, register: Register) -> Mask {
        self.masks[register as usize]
    }

    /// A lane's uninitialised bits and their origin, if it has any.
    #[inline]
    pub fn get(&self, register: Register, lane: usize) -> Option<(u64, Origin)> {
        if !self.uninitialised_lanes(register).contains(lane) {
            return None;
        }
        let details = self.details[register as usize].as_ref()?;
        Some((details.bits[lane], details.origins[lane]))
    }

    #[inline(always)]
    pub fn first_uninitialised(&self, register: Register, lanes: Mask) -> Option<(usize, Origin)> {
        let lane = self.uninitialised_lanes(register).and(lanes).next()?;
        Some((lane, self.get(register, lane)?.1))
    }

    #[inline(always)]
    pub fn set_initialised(&mut self, registers: &[Register], lanes: Mask) {
        for &register in registers {
            self.masks[register as usize].0 &= !lanes.0;
        }
    }

    /// Marks bits of a lane as uninitialised.
    #[inline(always)]
    pub fn set(&mut self, register: Register, lane: usize, bits: u64, origin: Origin) {
        let details = self.details[register as usize].get_or_insert_with(Details::new);
        let details = Rc::make_mut(details);
        (details.bits[lane], details.origins[lane]) = (bits, origin);
        self.masks[register as usize].0 |= 1 << lane;
    }

    #[inline(always)]
    pub fn compute(
        &mut self,
        operation: &Operation,
        instruction: &Instruction,
        batch: &Batch,
        active: Mask,
    ) {
        let mask = |index: usize| self.uninitialised_lanes(instruction.inputs[index]);
        let affected = mask(0).or(mask(1)).or(mask(2)).and(active);
        let output = instruction.outputs[0] as usize;
        self.masks[output].0 &= !active.0;
        if affected.is_empty() {
            return;
        }
        if operation.is_identity() && self.masks[output].is_empty() {
            self.masks[output] = affected;
            self.details[output] = self.details[instruction.inputs[0] as usize].clone();
        } else if operation.kind() == Kind::Float {
            self.spoil(instruction, affected);
        } else {
            self.propagate(operation, instruction, batch, affected);
        }
    }

    /// Makes a result wholly uninitialised in `lanes`, each of which has an uninitialised operand.
    #[cold]
    fn spoil(&mut self, instruction: &Instruction, mut lanes: Mask) {
        let output = instruction.outputs[0] as usize;
        let mut details = self.details[output].take().unwrap_or_else(Details::new);
        let Details { bits, origins } = Rc::make_mut(&mut details);
        self.masks[output].0 |= lanes.0;
        for &input in &instruction.inputs {
            let unset = self.uninitialised_lanes(input).and(lanes);
            if let Some(source) = &self.details[input as usize] {
                for lane in unset {
                    (bits[lane], origins[lane]) = (instruction.width.mask(), source.origins[lane]);
                }
            }
            lanes = lanes.without(unset);
        }
        self.details[output] = Some(details);
    }

    /// Finds the bits of a result that depend on uninitialised bits, by computing it with the least
    /// and the greatest value that each operand may have. That is exact for bitwise operations and
    /// for `<`, so masks, bit fields and `select` raise no false alarm. For the other kinds of
    /// operation it would miss too much, so each has a rule of its own.
    #[cold]
    fn propagate(
        &mut self,
        operation: &Operation,
        instruction: &Instruction,
        batch: &Batch,
        lanes: Mask,
    ) {
        let inputs = [0, 1, 2].map(|index| instruction.inputs[index]);
        let bits: [Lanes; 3] = inputs.map(|input| {
            let mut bits = [0; LANES];
            for lane in self.uninitialised_lanes(input).and(lanes) {
                bits[lane] = self.get(input, lane).map_or(0, |(bits, _)| bits);
            }
            bits
        });
        // Operands that are the same register always get the same bits.
        let flags = inputs.map(|input| match self.uninitialised_lanes(input).and(lanes) {
            Mask::EMPTY => 0,
            _ => 1 << inputs.iter().take_while(|&&other| other != input).count(),
        });
        let kind = operation.kind();
        let sign = match kind {
            Kind::Ordering { sign } => sign,
            _ => 0,
        };
        let evaluate = |set: u32| {
            let [a, b, c] = [0, 1, 2].map(|index| -> Lanes {
                let (values, bits) = (&batch.registers[inputs[index]], &bits[index]);
                let fill = if set & flags[index] == 0 { sign } else { !sign };
                std::array::from_fn(|lane| values[lane] & !bits[lane] | bits[lane] & fill)
            });
            let mut results = [0; LANES];
            operation.apply(&mut results, [&a, &b, &c]);
            results
        };
        let (least, mut varying) = (evaluate(0), [0; LANES]);
        for set in (1..8).filter(|set| set & !(flags[0] | flags[1] | flags[2]) == 0) {
            for (lane, result) in evaluate(set).into_iter().enumerate() {
                varying[lane] |= result ^ least[lane];
            }
        }
        for lane in lanes {
            let [a, b] = [0, 1].map(|index| batch.registers[inputs[index]][lane]);
            let [unset_a, unset_b, unset_c] = [0, 1, 2].map(|index| bits[index][lane]);
            let (unset, are_distinct) = (unset_a | unset_b | unset_c, inputs[0] != inputs[1]);
            varying[lane] = match kind {
                Kind::Identity | Kind::Bitwise | Kind::Ordering { .. } => varying[lane],
                // An initialised bit that differs decides the result.
                Kind::Equality => u64::from(are_distinct && (a ^ b) & !unset == 0),
                Kind::Product if a | unset_a == 0 || b | unset_b == 0 => 0,
                Kind::MatrixTerm if a | unset_a == 0 || b | unset_b == 0 => unset_c,
                Kind::Float | Kind::MatrixTerm => instruction.width.mask(),
                // The lowest bit stands for an integer that is uninitialised as a whole.
                _ if unset & 1 == 1 => instruction.width.mask(),
                Kind::Sum if are_distinct => varying[lane] | unset,
                Kind::Sum | Kind::Product | Kind::Other => varying[lane],
            };
            let source = inputs.iter().find_map(|&input| self.get(input, lane));
            if let (1.., Some((_, origin))) = (varying[lane], source) {
                self.set(instruction.outputs[0], lane, varying[lane], origin);
            }
        }
    }
}
