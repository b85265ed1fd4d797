//! An engine's registers, and the arithmetic of `MI_MATH` on them.

use std::collections::HashMap;

use super::command::bits;
use crate::clock;

pub const TIMESTAMP_REGISTER: u32 = 0x2358;
const TIMESTAMP_HIGH: u32 = TIMESTAMP_REGISTER + 4;
/// A timestamp that advances only while its context runs. On this card a context always runs.
const CONTEXT_TIMESTAMP: u32 = 0x23a8;
const CONTEXT_TIMESTAMP_HIGH: u32 = CONTEXT_TIMESTAMP + 4;
/// The group counts of an indirect launch.
pub const GROUP_COUNTS: [u32; 3] = [0x2500, 0x2504, 0x2508];
/// The first of sixteen 64-bit registers.
const GENERAL: u32 = 0x2600;
/// The offset of the copy engine's registers from those of the other engines.
const COPY_ENGINE: u32 = 0x2_0000;

const LOAD: u32 = 0x080;
const ADD: u32 = 0x100;
const SUBTRACT: u32 = 0x101;
const AND: u32 = 0x102;
const OR: u32 = 0x103;
const STORE: u32 = 0x180;

const LAST_GENERAL: u32 = 0x0f;
const SOURCE_A: u32 = 0x20;
const SOURCE_B: u32 = 0x21;
const ACCUMULATOR: u32 = 0x31;
const ZERO_FLAG: u32 = 0x32;
const CARRY_FLAG: u32 = 0x33;

#[derive(Default)]
pub struct Registers(HashMap<u32, u32>);

/// The register that a command's word names.
fn register(word: u32) -> u32 {
    (bits(word, 2..=22) << 2) & !COPY_ENGINE
}

impl Registers {
    pub fn read(&self, name: u32) -> u32 {
        match register(name) {
            TIMESTAMP_REGISTER | CONTEXT_TIMESTAMP => clock::ticks() as u32,
            TIMESTAMP_HIGH | CONTEXT_TIMESTAMP_HIGH => (clock::ticks() >> 32) as u32,
            other => self.0.get(&other).copied().unwrap_or(0),
        }
    }

    pub fn write(&mut self, name: u32, value: u32) {
        self.0.insert(register(name), value);
    }

    fn general(&self, index: u32) -> u64 {
        let low = GENERAL + 8 * index;
        u64::from(self.read(low + 4)) << 32 | u64::from(self.read(low))
    }

    fn set_general(&mut self, index: u32, value: u64) {
        let low = GENERAL + 8 * index;
        self.write(low, value as u32);
        self.write(low + 4, (value >> 32) as u32);
    }

    /// Runs the instructions of one `MI_MATH`.
    pub fn compute(&mut self, instructions: &[u32]) {
        let (mut a, mut b, mut result, mut carry) = (0, 0, 0, false);
        let flag = |is_set| if is_set { u64::MAX } else { 0 };
        for &instruction in instructions {
            let [operation, target, source] =
                [20..=31, 10..=19, 0..=9].map(|it| bits(instruction, it));
            match (operation, target, source) {
                (LOAD, SOURCE_A, ..=LAST_GENERAL) => a = self.general(source),
                (LOAD, SOURCE_B, ..=LAST_GENERAL) => b = self.general(source),
                (ADD, ..) => (result, carry) = a.overflowing_add(b),
                (SUBTRACT, ..) => (result, carry) = a.overflowing_sub(b),
                (AND, ..) => (result, carry) = (a & b, false),
                (OR, ..) => (result, carry) = (a | b, false),
                (STORE, ..=LAST_GENERAL, ACCUMULATOR) => self.set_general(target, result),
                (STORE, ..=LAST_GENERAL, ZERO_FLAG) => self.set_general(target, flag(result == 0)),
                (STORE, ..=LAST_GENERAL, CARRY_FLAG) => self.set_general(target, flag(carry)),
                _ => stop!("unknown MI_MATH instruction {instruction:#010x}"),
            }
        }
    }
}
