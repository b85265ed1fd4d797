//! The geometric functions of `OpenCL.std`, such as `length`, `normalize` and `cross`.

use spirv::OpenclStd100Op as Cl;

use super::Compiler;
use crate::engine::code::Register;
use crate::engine::error::{Result, bail};
use crate::engine::parse::Operands;
use crate::engine::scalar::{Float, convert};

const WIDE: Float = Float::Double;

impl<'a> Compiler<'a> {
    /// Computes in double precision and without squaring the components, so that no intermediate
    /// value overflows unless the result does.
    pub(super) fn geometry(
        &mut self,
        op: Cl,
        float: Float,
        operands: Operands<'a>,
    ) -> Result<Vec<Register>> {
        let convert = |from, to| convert::float_to_float(from, to, spirv::FPRoundingMode::RTE);
        let mut point = |index| {
            let components = self.concatenate(operands.skip(index), 1)?;
            self.out.map(&convert(float, WIDE), &[components])
        };
        let a = point(0)?;
        let result = match op {
            Cl::length | Cl::fast_length => vec![self.length(&a)?],
            Cl::normalize | Cl::fast_normalize => self.normalize(a)?,
            Cl::cross => {
                let b = point(1)?;
                self.cross(&a, &b)?
            }
            _ => {
                let b = point(1)?;
                let difference = self.out.map(&WIDE.widened(|a, b, _| a - b), &[a, b])?;
                vec![self.length(&difference)?]
            }
        };
        self.out.map(&convert(WIDE, float), &[result])
    }

    fn length(&mut self, point: &[Register]) -> Result<Register> {
        let terms = [&[self.out.constant(0)], point].concat();
        self.out
            .reduce(&WIDE.widened(|a, b, _| libm::hypot(a, b)), &terms)
    }

    fn normalize(&mut self, point: Vec<Register>) -> Result<Vec<Register>> {
        let larger = WIDE.widened(|a, b, _| {
            if b.abs() > a || b.is_nan() {
                b.abs()
            } else {
                a
            }
        });
        let terms = [&[self.out.constant(0)], &point[..]].concat();
        let largest = self.out.reduce(&larger, &terms)?;
        // A zero vector stays as it is, and infinite components count as ±1.
        let divide = WIDE.widened(|x, by, _| match by {
            0.0 => x,
            f64::INFINITY if x.is_infinite() => x.signum(),
            _ => x / by,
        });
        let scaled = self.out.map(&divide, &[point, vec![largest]])?;
        let length = self.length(&scaled)?;
        self.out.map(&divide, &[scaled, vec![length]])
    }

    fn cross(&mut self, a: &[Register], b: &[Register]) -> Result<Vec<Register>> {
        if a.len() != b.len() || !matches!(a.len(), 3 | 4) {
            bail!("cross takes two vectors of 3 or 4 components");
        }
        let subtract_from = WIDE.widened(|x, y, product| x * y - product);
        let mut result = vec![self.out.constant(0); a.len()];
        for (axis, component) in result[..3].iter_mut().enumerate() {
            let (next, last) = ((axis + 1) % 3, (axis + 2) % 3);
            let product = self.out.compute(&WIDE.multiply(), &[a[last], b[next]]);
            *component = self
                .out
                .compute(&subtract_from, &[a[next], b[last], product]);
        }
        Ok(result)
    }
}
