//! Carries the [shadow](super::shadow) of a value along when it is loaded, stored or copied.

use super::Checker;
use super::accesses::{Part, Target};
use super::registers::Origin;
use super::shadow::Use;
use crate::engine::code::Register;
use crate::engine::fault::Trap;
use crate::engine::run::LANES;
use crate::engine::run::access::Memory;
use crate::engine::run::batch::Batch;
use crate::engine::run::lanes::Mask;
use crate::engine::run::view::Location;

impl Checker<'_> {
    /// The lanes in which a stored register is only padding. Compilers store a vector of three
    /// components as one of four, whose last is `OpUndef`.
    pub(super) fn padding_lanes(&self, batch: &Batch, input: Register, is_fourth: bool) -> Mask {
        let Some(shadow) = self.shadow.as_ref().filter(|_| is_fourth) else {
            return Mask::EMPTY;
        };
        let shadow = shadow.of(batch);
        let is_undef = |&lane: &usize| {
            matches!(
                shadow.get(input, lane),
                Some((_, Origin::Variable { tag: 0 }))
            )
        };
        shadow.uninitialised_lanes(input).filter(is_undef).collect()
    }

    /// Gives a register the shadow of the memory that it is loaded from.
    #[inline(always)]
    pub(super) fn load_shadow(&mut self, batch: &Batch, part: Part<'_>, output: Register) {
        let Some(shadow) = &mut self.shadow else {
            return;
        };
        let (size, mut bits, mut any) = (part.field.size, [0; LANES], 0);
        match part.target.view.location {
            Location::Global(region) => {
                let Some(written) = region.written().filter(|it| !it.is_full()) else {
                    return;
                };
                for lane in part.lanes {
                    bits[lane] = written.unwritten(part.offset(lane), size);
                    any |= bits[lane];
                }
            }
            location => {
                let bytes = shadow.bytes(batch, matches!(location, Location::Private(_)));
                for lane in part.lanes {
                    bits[lane] = bytes.load(part.offset(lane), size);
                    any |= bits[lane];
                }
            }
        }
        if any == 0 {
            return;
        }
        for lane in part.lanes.filter(|&lane| bits[lane] != 0) {
            let origin = Origin::Read {
                tag: part.target.tag as u32,
                site: part.target.site,
                item: (batch.first_item + lane) as u16,
                size: size as u32,
                address: (part.target)
                    .address(part.offset(lane), self.plan.kernel.code.private_size),
            };
            shadow.of_mut(batch).set(output, lane, bits[lane], origin);
        }
    }

    /// Gives memory the shadow of the register that is stored to it. The `padding` lanes count as
    /// initialised.
    #[inline(always)]
    pub(super) fn store_shadow(
        &mut self,
        batch: &Batch,
        part: Part<'_>,
        input: Register,
        padding: Mask,
        memory: &Memory<'_>,
    ) -> Result<(), Trap> {
        let (location, size) = (part.target.view.location, part.field.size);
        let values = part.lanes.without(padding);
        if let Location::Global(region) = location {
            self.require_initialised(batch, input, values, Use::Stored, memory)?;
            if let Some(written) = region.written().filter(|it| !it.is_full()) {
                // Neighbouring lanes mostly write neighbouring bytes, which are marked together.
                let mut run = 0..0;
                for start in part.lanes.map(|lane| part.offset(lane)) {
                    if start != run.end {
                        written.mark(std::mem::replace(&mut run, start..start));
                    }
                    run.end = start + size;
                }
                written.mark(run);
            }
        } else if let Some(shadow) = &mut self.shadow {
            let is_private = matches!(location, Location::Private(_));
            let bytes = shadow.bytes(batch, is_private);
            part.lanes
                .for_each(|lane| bytes.store(part.offset(lane), size, 0));
            for lane in shadow.of(batch).uninitialised_lanes(input).and(values) {
                let bits = shadow
                    .of(batch)
                    .get(input, lane)
                    .map_or(0, |(bits, _)| bits);
                shadow
                    .bytes(batch, is_private)
                    .store(part.offset(lane), size, bits);
            }
        }
        Ok(())
    }

    /// Copies the shadow of `size` bytes. If that would move an uninitialised byte from private or
    /// local memory to global memory, returns the byte's position in the copy.
    pub(super) fn copy_shadow(
        &mut self,
        batch: &Batch,
        (target, write_at): (&Target<'_>, usize),
        (source, read_at): (&Target<'_>, usize),
        size: usize,
    ) -> Option<usize> {
        let (shadow, range) = (self.shadow.as_mut()?, read_at..read_at + size);
        let is_private = |location| matches!(location, Location::Private(_));
        match (source.view.location, target.view.location) {
            (Location::Global(from), Location::Global(to)) => {
                to.written()?.mark_copied(write_at, from.written(), range);
            }
            (Location::Global(from), to) => {
                let bytes = &mut shadow.bytes(batch, is_private(to)).0[write_at..][..size];
                bytes.fill(0);
                for (_, run) in from.written()?.runs(range).filter(|run| !run.0) {
                    bytes[run.start - read_at..][..run.len()].fill(u8::MAX);
                }
            }
            (from, Location::Global(to)) => {
                to.written()
                    .inspect(|written| written.mark(write_at..write_at + size));
                let bytes = &shadow.bytes(batch, is_private(from)).0[range];
                return bytes.iter().position(|&bits| bits != 0);
            }
            (from, to) if is_private(from) == is_private(to) => {
                shadow
                    .bytes(batch, is_private(to))
                    .0
                    .copy_within(range, write_at);
            }
            (from, to) => {
                let bytes = shadow.bytes(batch, is_private(from)).0[range].to_vec();
                shadow.bytes(batch, is_private(to)).0[write_at..][..size].copy_from_slice(&bytes);
            }
        }
        None
    }
}
