//! The two-dimensional block loads and stores of `SPV_INTEL_2d_block_io`, which feed the matrix
//! unit of an Arc B580, and the older reads of `cl_intel_subgroup_extended_block_read`.

use spirv::Op;

use super::value::Pointer;
use super::{Compiler, Expression};
use crate::engine::code::{Field, Register};
use crate::engine::error::{Result, bail};
use crate::engine::parse::Operands;
use crate::engine::scalar::{Int, Operation, integer};

/// The largest width, height or number of blocks. No GPU comes near it.
const MAX_EXTENT: u64 = 1024;
/// A coordinate that is outside every surface.
const OUTSIDE: u64 = 1 << 40;

/// The sub-group size that the older reads lay their results out for.
const EXTENDED_READ_LANES: u32 = 16;

/// Where a work item keeps its part of the blocks.
#[derive(Clone, Copy)]
enum Own {
    Memory(Pointer),
    /// A register for each element. Only a load can do this.
    Result,
}

/// How the elements of a block are divided among the work items of a sub-group.
struct Tile {
    width: usize,
    height: usize,
    transposed: bool,
    /// How many rows are packed into each unit that a work item gets.
    packing: usize,
    sub_group_size: usize,
}

impl Tile {
    /// The rows of units, and their padded width, after packing or transposing.
    fn units(&self) -> (usize, usize) {
        match self.transposed {
            true => (self.width, self.height.next_power_of_two()),
            false => (
                self.height.div_ceil(self.packing),
                self.width.next_power_of_two(),
            ),
        }
    }

    fn elements_per_lane(&self) -> usize {
        let (rows, width) = self.units();
        (rows * width).div_ceil(self.sub_group_size) * self.packing
    }

    /// The column and row in the block of a lane's element `index`, or `None` if that is padding.
    fn position(&self, lane: usize, index: usize) -> Option<[usize; 2]> {
        let (_, width) = self.units();
        // A lane gets neighbouring units of a row that is wider than the sub-group.
        let run = width.div_ceil(self.sub_group_size);
        let slot = index / self.packing;
        let unit = (slot / run * self.sub_group_size + lane) * run + slot % run;
        let [x, y] = match self.transposed {
            true => [unit / width, unit % width],
            false => [
                unit % width,
                unit / width * self.packing + index % self.packing,
            ],
        };
        (x < self.width && y < self.height).then_some([x, y])
    }
}

impl<'a> Compiler<'a> {
    pub(super) fn block_2d(&mut self, op: Op, operands: Operands<'a>) -> Result<()> {
        let mut extents = [0; 4];
        for (index, extent) in extents.iter_mut().enumerate() {
            *extent = self.constant_value(operands, index)?;
        }
        let (private, surface) = match op {
            Op::Subgroup2DBlockStoreINTEL => (4, 5),
            _ => (9, 4),
        };
        let private = self.operand(operands, private)?.pointer()?;
        self.move_blocks(op, extents, operands.skip(surface), Own::Memory(private))
            .map(drop)
    }

    /// The OpenCL C function `intel_sub_group_2d_block_{name}`. Returns `None` if there is none.
    pub(super) fn block_2d_function(
        &mut self,
        name: &str,
        arguments: Operands<'a>,
    ) -> Result<Option<Vec<Register>>> {
        let Some((op, extents)) = parse_function(name) else {
            return Ok(None);
        };
        let private = self.operand(arguments, 5)?.pointer()?;
        self.move_blocks(op, extents, arguments, Own::Memory(private))
            .map(Some)
    }

    /// The OpenCL C function `intel_subgroup_block_read_{name}`. Returns `None` if there is none.
    pub(super) fn extended_block_read(
        &mut self,
        name: &str,
        e: &Expression<'a>,
    ) -> Result<Option<Vec<Register>>> {
        let Some((op, extents)) = parse_extended_read(name) else {
            return Ok(None);
        };
        if self.sub_group_size != EXTENDED_READ_LANES {
            self.better_sub_group_size = Some(EXTENDED_READ_LANES);
            bail!(
                "the block is laid out for sub-groups of {EXTENDED_READ_LANES}, not {}",
                self.sub_group_size
            );
        }
        let elements = self.move_blocks(op, extents, e.operands, Own::Result)?;
        let (size, component) = (extents[0] as usize, e.ty.scalar()?.size());
        if component < size || elements.len() * size != e.ty.registers * component {
            bail!("the result should have {} bytes", elements.len() * size);
        }
        let append = integer::multiply_add(Int::I64);
        let unit = self.out.constant(1u64.unbounded_shl(8 * size as u32));
        let pack = |parts: &[Register]| {
            let downwards = parts.iter().rev().copied();
            downwards.reduce(|high, low| self.out.compute(&append, &[high, unit, low]))
        };
        Ok(elements.chunks(component / size).map(pack).collect())
    }

    /// Moves blocks between a surface in global memory and each work item's `own` part. An
    /// element outside the surface loads as zero, and is not stored.
    ///
    /// `extents` are an element's size, a block's width and height, and the number of blocks.
    fn move_blocks(
        &mut self,
        op: Op,
        extents: [u64; 4],
        surface: Operands<'a>,
        own: Own,
    ) -> Result<Vec<Register>> {
        if let Some(extent) = extents.iter().find(|it| !(1..=MAX_EXTENT).contains(it)) {
            bail!("a block's sizes must be 1 to {MAX_EXTENT}, not {extent}");
        }
        let [size, width, height, count] = extents.map(|it| it as usize);
        if !matches!(size, 1 | 2 | 4 | 8) {
            bail!("a block's elements must have 1, 2, 4 or 8 bytes, not {size}");
        }
        let is_packed = op == Op::Subgroup2DBlockLoadTransformINTEL;
        let tile = Tile {
            width,
            height,
            transposed: op == Op::Subgroup2DBlockLoadTransposeINTEL,
            packing: if is_packed { (4 / size).max(1) } else { 1 },
            sub_group_size: self.sub_group_size as usize,
        };
        let is_store = op == Op::Subgroup2DBlockStoreINTEL;
        let base = self.operand(surface, 0)?.pointer()?;
        let [row_bytes, rows, pitch] =
            [1, 2, 3].map(|index| self.operand(surface, index)?.single());
        let (limits, pitch) = ([row_bytes?, rows?], pitch?);
        let origin = self.operand(surface, 4)?;
        let int = origin.ty.int()?;
        if origin.registers.len() != 2 {
            bail!("a block's coordinate must have two components");
        }
        let units = [size as u64, 1].map(|unit| self.out.constant(unit));
        // A negative coordinate wraps to a large one, which is outside the surface too.
        let scale = Operation::ternary(move |origin, offset: u64, unit| {
            offset
                .wrapping_add_signed(int.signed(origin))
                .wrapping_mul(unit)
        });
        let below = Operation::binary(|position, limit| u64::from(position < limit));

        self.require_full_sub_group();
        let each = tile.elements_per_lane();
        let mut result = Vec::new();
        for element in 0..count * each {
            let corner = [element / each * width, 0];
            let offsets = [0, 1].map(|axis| {
                self.by_lane(|lane| match tile.position(lane, element % each) {
                    Some(position) => (corner[axis] + position[axis]) as u64,
                    None => OUTSIDE,
                })
            });
            let position = self
                .out
                .map(&scale, &[&origin.registers[..], &offsets, &units])?;
            let inside = self.out.map(&below, &[&position[..], &limits])?;
            let inside = self.out.reduce(&integer::and(), &inside)?;
            let step = integer::multiply_add(Int::I64);
            let offset = self.out.compute(&step, &[position[1], pitch, position[0]]);
            let global = self.offset(base, offset, Int::I64, 1);
            self.add_steps(0)?;
            let Own::Memory(private) = own else {
                result.push(self.load_if(inside, global, size)?);
                continue;
            };
            let offset = self.out.constant(element as u64);
            let own = self.offset(private, offset, Int::I64, size as u64);

            let field = Field { offset: 0, size };
            if is_store {
                let after = self.out.when(inside);
                let value = self.load_fields(own, vec![field], size as u64)[0];
                self.store_fields(global, &[(field, value)], size as u64);
                self.out.rejoin(after);
            } else {
                let value = self.load_if(inside, global, size)?;
                self.store_fields(own, &[(field, value)], size as u64);
            }
        }
        Ok(result)
    }
}

/// The instruction and extents for a name such as `read_16b_8r16x2c`, which reads two blocks of 8
/// rows and 16 columns of 16-bit elements.
fn parse_function(name: &str) -> Option<(Op, [u64; 4])> {
    let (name, shape) = name.strip_suffix('c')?.rsplit_once("b_")?;
    let (name, bits) = name.rsplit_once('_')?;
    let (height, shape) = shape.split_once('r')?;
    let (width, count) = shape.split_once('x')?;
    let op = match name {
        "read" => Op::Subgroup2DBlockLoadINTEL,
        "read_transform" => Op::Subgroup2DBlockLoadTransformINTEL,
        "read_transpose" => Op::Subgroup2DBlockLoadTransposeINTEL,
        "write" => Op::Subgroup2DBlockStoreINTEL,
        _ => return None,
    };
    let [bits, width, height, count] = [bits, width, height, count].map(|it| it.parse().ok());
    Some((op, [bits? / 8, width?, height?, count?]))
}

/// The instruction and extents for the name of an older read. These have no specification, so the
/// shapes are those that Intel's compiler loads. In `u16_m8k16v2`, `m` counts the rows, `k` the
/// columns and `v` the blocks. A packed read's `k` counts its rows, and a transposed read's its
/// columns. Their other side is as long as the sub-group.
fn parse_extended_read(name: &str) -> Option<(Op, [u64; 4])> {
    let (kind, rest) = name.split_once('u')?;
    let (bits, shape) = rest.split_once('_')?;
    let (rows, shape) = shape.split_once('k')?;
    let (k, count) = shape.split_once('v').unwrap_or((shape, "1"));
    let [bits, k, count] = [bits, k, count].map(|it| it.parse::<u64>().ok());
    let lanes = EXTENDED_READ_LANES.into();
    let (op, width, height) = match (kind, rows) {
        ("", _) => (
            Op::Subgroup2DBlockLoadINTEL,
            k?,
            rows.strip_prefix('m')?.parse().ok()?,
        ),
        ("transform_", "") => (Op::Subgroup2DBlockLoadTransformINTEL, lanes, k?),
        ("transpose_", "") => (Op::Subgroup2DBlockLoadTransposeINTEL, k?, lanes),
        _ => return None,
    };
    Some((op, [bits? / 8, width, height, count?]))
}
