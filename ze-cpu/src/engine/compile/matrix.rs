//! Multiplies matrices whose elements are spread over the work items of a sub-group.
//!
//! A product compiles to shuffles and scalar arithmetic, so every check applies to it. Integers are
//! summed in 64 bits. Floats are summed in double precision, and rounded once.

use std::collections::HashMap;

use super::Compiler;
use super::group::Participants;
use crate::engine::code::{Collective, Register};
use crate::engine::error::{Result, bail};
use crate::engine::scalar::{Float, Int, Kind, Operation, Scalar, convert, integer};

/// How to read the bits of a matrix's element.
#[derive(Clone, Copy)]
pub enum Element {
    Int {
        int: Int,
        signed: bool,
    },
    Float(Float),
    /// A float whose lowest 13 bits are ignored.
    Tf32,
}

impl Element {
    pub fn of(scalar: Scalar, signed: bool) -> Self {
        match scalar {
            Scalar::Int(int) => Self::Int { int, signed },
            Scalar::Float(float) => Self::Float(float),
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Int { int, .. } => int.bits(),
            Self::Float(float) => float.bits(),
            Self::Tf32 => 32,
        }
    }

    /// Converts the element at `index` in a packed scalar to a 64-bit integer or a double.
    fn widen(self, index: u32) -> Operation {
        let (float, mask) = match self {
            Self::Int { int, signed } => return integer::extract(int, index, signed),
            Self::Float(float) => (float, Int::new(float.bits()).mask()),
            Self::Tf32 => (Float::Single, convert::TF32_BITS),
        };
        let shift = index * float.bits();
        Operation::unary(move |packed| float.value(packed >> shift & mask).to_bits())
            .of_kind(Kind::Float)
    }
}

/// Where an element is: the index of its register, and the lane of the work item that holds it.
pub type Place = (usize, usize);

/// A matrix that is an operand of a product.
pub struct Matrix<'a> {
    pub element: Element,
    /// One register for each element that a work item holds, from [`Compiler::unpack`].
    pub registers: Vec<Register>,
    /// The place of the element at a row and a column.
    pub place: &'a dyn Fn(usize, usize) -> Place,
}

/// `a × b + c`, where `a` has `rows` × `depth` elements and `b` has `depth` × `columns`.
///
/// Both `c` and the result are dealt out row by row: element `i` is in register `i / size` of lane
/// `i % size`, where `size` is that of the sub-group.
pub struct Product<'a> {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    /// The element type of `c`, and its registers.
    pub c: (Element, &'a [Register]),
    pub result: Element,
    pub saturates: bool,
}

impl Compiler<'_> {
    /// Widens the `count` elements that are packed into each register, lowest bits first.
    pub(super) fn unpack(
        &mut self,
        packed: &[Register],
        element: Element,
        count: u32,
    ) -> Vec<Register> {
        let pairs =
            (packed.iter()).flat_map(|&register| (0..count).map(move |index| (register, index)));
        pairs
            .map(|(register, index)| self.out.compute(&element.widen(index), &[register]))
            .collect()
    }

    pub(super) fn multiply_matrices(&mut self, product: &Product<'_>) -> Result<Vec<Register>> {
        let Product {
            rows,
            columns,
            depth,
            ref a,
            ref b,
            c,
            ..
        } = *product;
        let is_int = |element| matches!(element, Element::Int { .. });
        if [a.element, b.element, c.0].map(is_int) != [is_int(product.result); 3] {
            bail!("a matrix product can't mix integers and floats");
        }
        if product.saturates && product.result.bits() == 64 {
            bail!("a saturating matrix product can't have 64-bit elements");
        }
        let (multiply_add, narrow) = operations(product);
        self.require_full_sub_group();

        let size = self.sub_group_size as usize;
        let mut fetched = [HashMap::new(), HashMap::new()];
        let mut results = Vec::new();
        for (index, mut sum) in self.unpack(c.1, c.0, 1).into_iter().enumerate() {
            // The lanes beyond the end of the matrix repeat its last element.
            let position = |lane: usize| (index * size + lane).min(rows * columns - 1);
            for k in 0..depth {
                let in_a = (0..size).map(|lane| (a.place)(position(lane) / columns, k));
                let in_b = (0..size).map(|lane| (b.place)(k, position(lane) % columns));
                let x = self.fetch(&a.registers, in_a.collect(), &mut fetched[0]);
                let y = self.fetch(&b.registers, in_b.collect(), &mut fetched[1]);
                sum = self.out.compute(&multiply_add, &[x, y, sum]);
                self.add_steps(size as u64 / 4)?;
            }
            results.push(self.out.compute(&narrow, &[sum]));
        }
        Ok(results)
    }

    /// Gives each lane the element at its entry of `places`.
    fn fetch(
        &mut self,
        registers: &[Register],
        places: Vec<Place>,
        fetched: &mut HashMap<Vec<Place>, Register>,
    ) -> Register {
        if let Some(&known) = fetched.get(&places) {
            return known;
        }
        let mut indices: Vec<_> = places.iter().map(|&(index, _)| index).collect();
        indices.sort_unstable();
        indices.dedup();
        let mut candidates: Vec<_> = indices.iter().map(|&index| registers[index]).collect();
        if !places.iter().map(|&(_, lane)| lane).eq(0..places.len()) {
            let source = self.by_lane(|lane| places[lane].1 as u64);
            candidates = self.collective(
                Participants::Active,
                &Collective::Shuffle,
                &candidates,
                source,
            );
        }
        let choice = self.by_lane(|lane| indices.partition_point(|&it| it < places[lane].0) as u64);
        let result = self.pick(&candidates, choice);
        fetched.insert(places, result);
        result
    }
}

/// The operation that adds one term to a wide sum, and the one that turns the sum into a result.
fn operations(product: &Product<'_>) -> (Operation, Operation) {
    let float = match product.result {
        Element::Int { int, signed } => {
            let narrow = convert::int_to_int((Int::I64, true), (int, signed), product.saturates);
            let term = Operation::ternary(|a, b, c| a.wrapping_mul(b).wrapping_add(c));
            return (term.of_kind(Kind::MatrixTerm), narrow);
        }
        Element::Float(float) => float,
        Element::Tf32 => Float::Single,
    };
    let multiply_add = |a, b, c| {
        let [a, b, c] = [a, b, c].map(f64::from_bits);
        (a * b + c).to_bits()
    };
    let narrow = convert::float_to_float(Float::Double, float, spirv::FPRoundingMode::RTE);
    (
        Operation::ternary(multiply_add).of_kind(Kind::Float),
        narrow,
    )
}
