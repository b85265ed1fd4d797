//! Loads, stores and atomics, with the optional checks.

use super::Checker;
use super::history::Kind;
use super::order::{Reach, Shared};
use super::races::{Accesses, Single};
use super::shadow::Use;
use crate::engine::Fault;
use crate::engine::code::{Action, AtomicKind, Field, Instruction};
use crate::engine::fault::Trap;
use crate::engine::memory::Bytes;
use crate::engine::run::LANES;
use crate::engine::run::access::Memory;
use crate::engine::run::batch::Batch;
use crate::engine::run::lanes::Mask;
use crate::engine::run::view::{Access, AccessKind, Location, View};

/// An object that an instruction accesses, once the accesses are known to be within its bounds.
pub struct Target<'a> {
    pub tag: u64,
    pub view: View<'a>,
    pub bytes: &'a Bytes,
    pub site: u32,
}

impl Target<'_> {
    /// The work items that an atomic on this object can synchronise with.
    fn reach(&self) -> Reach {
        match self.view.location {
            Location::Global(_) => Reach::Launch,
            _ => Reach::Group,
        }
    }

    /// The address that a kernel has for an offset into `bytes`.
    pub fn address(&self, offset: usize, private_size: usize) -> u64 {
        match self.view.location {
            Location::Global(region) => region.address() + offset as u64,
            Location::Local(start) => self.view.address + (offset - start) as u64,
            Location::Private(start) => self.view.address + (offset % private_size - start) as u64,
            Location::Freed | Location::Nowhere => self.view.address,
        }
    }
}

/// One scalar of an access, for the lanes that point into the same object.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub target: &'a Target<'a>,
    pub lanes: Mask,
    offsets: &'a [usize; LANES],
    pub field: Field,
}

impl Part<'_> {
    #[inline(always)]
    pub fn offset(&self, lane: usize) -> usize {
        self.offsets[lane].wrapping_add(self.field.offset)
    }
}

impl Checker<'_> {
    pub(super) fn access(
        &mut self,
        batch: &mut Batch,
        instruction: &Instruction,
        all: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        let Instruction {
            action,
            inputs,
            outputs,
            site,
            ..
        } = instruction;
        self.require_initialised(batch, inputs[0], all, Use::Address, memory)?;
        let access = match *action {
            Action::Load(ref layout) => Access::new(AccessKind::Read, layout.size, layout.align),
            Action::Store(ref layout) => Access::new(AccessKind::Write, layout.size, layout.align),
            Action::Atomic { size, .. } => {
                Access::new(AccessKind::Update, size as u64, size as u64)
            }
            _ => return Ok(()),
        };
        let is_atomic_read = match action {
            Action::Load(layout) => layout.is_atomic,
            action => matches!(action, Action::Atomic { .. }),
        };
        // The clone lets the batch's registers be written while its memory is in use.
        let private = &batch.private.clone();
        let (mut active, mut offsets) = (all, [0; LANES]);
        while !active.is_empty() {
            let (addresses, tags) = batch.registers.pointers(inputs);
            let (tag, lanes) = memory.select(addresses, tags, active);
            let bytes = memory.locate_in(tag, private, addresses, lanes, access, &mut offsets)?;
            let target = &Target {
                tag,
                view: memory.view(tag),
                bytes,
                site: *site,
            };
            let part = |field| Part {
                target,
                lanes,
                offsets: &offsets,
                field,
            };
            match action {
                Action::Load(layout) => {
                    for (&field, &output) in layout.fields.iter().zip(outputs) {
                        let part = part(field);
                        // Recording comes first, because it also prefetches scattered data.
                        if !layout.is_atomic {
                            self.observe_lanes(batch, part, Kind::Read, &[0; LANES])?;
                        }
                        let values = &mut batch.registers[output];
                        match field.size {
                            4 => lanes
                                .for_each(|lane| values[lane] = bytes.load(part.offset(lane), 4)),
                            size => lanes.for_each(|lane| {
                                values[lane] = bytes.load(part.offset(lane), size)
                            }),
                        }
                        if layout.is_atomic {
                            self.observe_atomic(batch, part, Kind::AtomicRead)?;
                        }
                        self.load_shadow(batch, part, output);
                    }
                }
                Action::Store(layout) => {
                    for (&field, &input) in layout.fields.iter().zip(&inputs[2..]) {
                        let (part, values) = (part(field), &batch.registers[input]);
                        let is_fourth = layout.fields.len() == 4 && field == layout.fields[3];
                        let padding = self.padding_lanes(batch, input, is_fourth);
                        self.store_shadow(batch, part, input, padding, memory)?;
                        if layout.is_atomic {
                            self.observe_atomic(batch, part, Kind::AtomicWrite)?;
                            lanes.for_each(|lane| {
                                bytes.store(part.offset(lane), field.size, values[lane])
                            });
                        } else {
                            self.observe_lanes(batch, part, Kind::Write, values)?;
                        }
                    }
                }
                Action::Atomic { size, update, kind } => {
                    let part = part(Field {
                        offset: 0,
                        size: *size,
                    });
                    // Whether a compare-and-exchange writes depends on the lanes before it.
                    let in_turn = *kind == AtomicKind::CompareExchange;
                    if !in_turn {
                        self.before_update(batch, part, instruction, *kind, memory)?;
                    }
                    for lane in lanes {
                        if in_turn {
                            let part = Part {
                                lanes: Mask(1 << lane),
                                ..part
                            };
                            self.before_update(batch, part, instruction, *kind, memory)?;
                        }
                        let [a, b] = [2, 3].map(|index| batch.registers[inputs[index]][lane]);
                        let old =
                            bytes.update(offsets[lane], *size, |old| update.evaluate(old, a, b));
                        batch.registers[outputs[0]][lane] = old;
                    }
                }
                _ => {}
            }
            if let (true, Some(races)) = (is_atomic_read, &mut self.races) {
                let items = lanes.map(|lane| batch.first_item + lane);
                races.order.acquire(items, target.reach());
            }
            active = active.without(lanes);
        }
        Ok(())
    }

    /// Checks an atomic read-modify-write. That has to be done first, because another thread may
    /// act on it at once.
    fn before_update(
        &mut self,
        batch: &Batch,
        part: Part<'_>,
        Instruction {
            inputs, outputs, ..
        }: &Instruction,
        kind: AtomicKind,
        memory: &Memory<'_>,
    ) -> Result<(), Trap> {
        // A compare-and-exchange that fails only reads.
        let fails = |&lane: &usize| {
            let found = || part.target.bytes.load(part.offset(lane), part.field.size);
            kind == AtomicKind::CompareExchange && found() != batch.registers[inputs[3]][lane]
        };
        let failing = part.lanes.filter(fails).collect();
        self.observe_atomic(
            batch,
            Part {
                lanes: failing,
                ..part
            },
            Kind::AtomicRead,
        )?;
        let lanes = part.lanes.without(failing);
        self.observe_atomic(batch, Part { lanes, ..part }, Kind::AtomicWrite)?;

        self.load_shadow(batch, part, outputs[0]);
        if kind == AtomicKind::Exchange {
            return self.store_shadow(batch, part, inputs[2], Mask::EMPTY, memory);
        }
        // Other work items see the result of an update, so it counts as a use of both operands.
        for operand in [inputs[2], inputs[3], outputs[0]] {
            self.require_initialised(batch, operand, part.lanes, Use::Atomic, memory)?;
        }
        Ok(())
    }

    fn observe_atomic(&mut self, batch: &Batch, part: Part<'_>, kind: Kind) -> Result<(), Trap> {
        if let (Kind::AtomicWrite, Some(races)) = (kind, &mut self.races) {
            let items = part.lanes.map(|lane| batch.first_item + lane);
            races.order.publish(items, part.target.reach());
        }
        self.observe_lanes(batch, part, kind, &[0; LANES])
    }

    #[inline(always)]
    fn observe_lanes(
        &mut self,
        batch: &Batch,
        part: Part<'_>,
        kind: Kind,
        values: &[u64; LANES],
    ) -> Result<(), Trap> {
        let first_item = batch.first_item;
        let each = part.lanes.map(|lane| Single {
            item: first_item + lane,
            offset: part.offset(lane),
            value: values[lane],
        });
        // The most common size gets a copy of the code that is optimised for it.
        let observed = match part.field.size {
            4 => self.observe(part.target, kind, 4, each),
            size => self.observe(part.target, kind, size, each),
        };
        observed.map_err(|(item, fault)| Trap {
            lane: item - first_item,
            fault,
        })
    }

    /// Checks accesses against unfinished copies and for races, and carries out plain writes. An
    /// error comes with the work item at fault.
    #[inline(always)]
    pub(super) fn observe(
        &mut self,
        target: &Target<'_>,
        kind: Kind,
        size: usize,
        each: impl Iterator<Item = Single> + Clone,
    ) -> Result<(), (usize, Fault)> {
        if self.copies.is_busy() {
            for single in each.clone() {
                let checked = self.check_against_copies(target, kind, single.offset, size);
                checked.map_err(|fault| (single.item, fault))?;
            }
        }
        let (memory, base, races) = match (target.view.location, &mut self.races) {
            (Location::Local(_), Some(races)) => (Shared::Local, 0, races),
            (Location::Global(region), Some(races)) if races.watches(target.tag) => {
                (Shared::Global, region.address(), races)
            }
            _ if kind == Kind::Write => {
                each.for_each(|single| target.bytes.store(single.offset, size, single.value));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let Target { bytes, site, .. } = *target;
        let accesses = Accesses {
            memory,
            bytes,
            base,
            kind,
            size,
            site,
        };
        (races.record(accesses, each))
            .map_err(|race| (race.current.item, self.race(target, accesses, &race)))
    }
}
