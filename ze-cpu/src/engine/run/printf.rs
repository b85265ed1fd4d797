//! `printf` and assertions, which fetch strings from a kernel's memory.

use super::access::Memory;
use super::batch::Batch;
use super::format::{self, Piece};
use super::lanes::Mask;
use super::view::{Access, AccessKind};
use crate::engine::Fault;
use crate::engine::code::{Instruction, PrintfArgument, Register};
use crate::engine::fault::{Cause, Trap};
use crate::engine::limits::MAX_PRINTF_SIZE;
use crate::engine::scalar::{Int, Scalar};

impl Batch {
    /// Runs one lane's `printf`. Its result in the kernel is 0 on success. It is -1 if the format
    /// is malformed or doesn't match the arguments, or if the text is too long.
    pub(super) fn printf(
        &mut self,
        arguments: &[PrintfArgument],
        instruction: &Instruction,
        lane: usize,
        memory: &mut Memory<'_>,
    ) -> Result<(), Fault> {
        let text = self.render(arguments, &instruction.inputs, lane, memory)?;
        let printed = text.is_some_and(|text| memory.plan.launch.printer.print(&text));
        self.registers[instruction.outputs[0]][lane] = if printed { 0 } else { Int::I32.mask() };
        Ok(())
    }

    fn render(
        &self,
        arguments: &[PrintfArgument],
        inputs: &[Register],
        lane: usize,
        memory: &mut Memory<'_>,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let values: Vec<u64> = inputs
            .iter()
            .map(|&input| self.registers[input][lane])
            .collect();
        let format = self.string(values[0], values[1], lane, memory)?;
        let Some(pieces) = format.as_deref().and_then(format::parse) else {
            return Ok(None);
        };
        let (mut arguments, mut values) = (arguments.iter(), &values[2..]);
        let mut text = Vec::new();
        for piece in pieces {
            let conversion = match piece {
                Piece::Text(literal) => {
                    text.extend(literal);
                    continue;
                }
                Piece::Conversion(conversion) => conversion,
            };
            let (rendered, used) = match arguments.next() {
                Some(PrintfArgument::Pointer) if conversion.is_string() => {
                    let string = self.string(values[0], values[1], lane, memory)?;
                    (string.map(|string| conversion.string(&string)), 2)
                }
                Some(PrintfArgument::Pointer) => {
                    (conversion.numbers(Scalar::Int(Int::I64), &values[..1]), 2)
                }
                Some(&PrintfArgument::Numbers { scalar, count }) => {
                    (conversion.numbers(scalar, &values[..count]), count)
                }
                None => (None, 0),
            };
            let fits = |rendered: &Vec<u8>| text.len() + rendered.len() <= MAX_PRINTF_SIZE;
            let Some(rendered) = rendered.filter(fits) else {
                return Ok(None);
            };
            text.extend(rendered);
            values = &values[used..];
        }
        Ok((text.len() <= MAX_PRINTF_SIZE).then_some(text))
    }

    /// The report of the first active lane's failed assertion.
    #[cold]
    pub(super) fn failed_assertion(
        &self,
        inputs: &[Register],
        active: Mask,
        memory: &mut Memory<'_>,
    ) -> Trap {
        let lane = active.first();
        let input = |index: usize| self.registers[inputs[index]][lane];
        let [condition, file, function] = [0, 2, 5].map(|index| {
            match self.string(input(index), input(index + 1), lane, memory) {
                Ok(Some(text)) => String::from_utf8_lossy(&text).into_owned(),
                _ => "unknown".to_owned(),
            }
        });
        let place = format!("{file}:{}, in `{function}`", input(4));
        let fault = Fault::new(Cause::Assertion).note("assertion", &condition);
        let fault = fault.note("asserted at", &place);
        Trap { lane, fault }
    }

    /// Reads a null-terminated string. Returns `None` if it is too long to print.
    fn string(
        &self,
        start: u64,
        tag: u64,
        lane: usize,
        memory: &mut Memory<'_>,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let (tag, access) = (memory.tag(start, tag), Access::new(AccessKind::Read, 1, 1));
        let mut string = Vec::new();
        while string.len() <= MAX_PRINTF_SIZE {
            let address = start.wrapping_add(string.len() as u64);
            let (bytes, offset) = memory.locate_one(&self.private, address, tag, lane, access)?;
            match bytes.load(offset, 1) as u8 {
                0 => return Ok(Some(string)),
                byte => string.push(byte),
            }
        }
        Ok(None)
    }
}
