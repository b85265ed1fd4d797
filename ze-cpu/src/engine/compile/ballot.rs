//! Ballots, which have one bit for each work item of a sub-group.
//!
//! A ballot is a vector of four 32-bit words. No sub-group has more than 32 work items, so only the
//! first word is used.

use spirv::{GroupOperation, Op};

use super::{Compiler, Expression};
use crate::engine::code::Register;
use crate::engine::error::{Result, bail};
use crate::engine::scalar::{Int, Operation, integer};

impl<'a> Compiler<'a> {
    pub(super) fn ballot(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        let (function, mask, index): (fn(u64, u64) -> u64, _, _) = match e.op {
            Op::GroupNonUniformBallot => return self.vote(e).map(Some),
            Op::GroupNonUniformInverseBallot => (bit, 1, self.lane()),
            Op::GroupNonUniformBallotBitExtract => (bit, 1, self.operand(e.operands, 2)?.single()?),
            Op::GroupNonUniformBallotBitCount => {
                let counted = match e.operands.choice(1, GroupOperation::from_u32)? {
                    GroupOperation::Reduce => self.lane_mask(|_, _| true),
                    GroupOperation::InclusiveScan => self.lane_mask(|bit, lane| bit <= lane),
                    GroupOperation::ExclusiveScan => self.lane_mask(|bit, lane| bit < lane),
                    other => bail!("a ballot's bits can't be counted with {other:?}"),
                };
                (
                    |mask, counted| (mask & counted).count_ones().into(),
                    2,
                    counted[0],
                )
            }
            Op::GroupNonUniformBallotFindLSB => {
                let lowest = |mask: u64, all: u64| (mask & all).trailing_zeros().into();
                (lowest, 1, self.lane_mask(|_, _| true)[0])
            }
            Op::GroupNonUniformBallotFindMSB => {
                let highest = |mask: u64, all: u64| (mask & all | 1).ilog2().into();
                (highest, 1, self.lane_mask(|_, _| true)[0])
            }
            _ => return Ok(None),
        };
        let word = self.concatenate(e.operands.skip(mask), 1)?[0];
        // Each of these only grows or only shrinks as bits are set, so the check for uninitialised
        // bits can treat it as bitwise.
        let operation =
            Operation::with_shared_loop(move |word, index, _| function(word, index)).bitwise();
        Ok(Some(vec![self.out.compute(&operation, &[word, index])]))
    }

    fn vote(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let operands = [self.operand(e.operands, 1)?.single()?, self.lane()];
        let bit = Operation::with_shared_loop(|vote, lane, _| Int::I32.wrap(vote << (lane % 32)));
        let bit = self.out.compute(&bit.bitwise(), &operands);
        let zero = self.out.constant(0);
        Ok(vec![
            self.of_active(integer::or(), &[bit])[0],
            zero,
            zero,
            zero,
        ])
    }

    /// The ballot that has, for each work item, the bits for which `is_set(bit, lane)` holds.
    pub(super) fn lane_mask(&mut self, is_set: fn(usize, usize) -> bool) -> Vec<Register> {
        let size = self.sub_group_size as usize;
        let word = self.by_lane(|lane| {
            let bits = (0..size).filter(|&bit| is_set(bit, lane));
            bits.map(|bit| 1 << bit).sum()
        });
        let zero = self.out.constant(0);
        vec![word, zero, zero, zero]
    }
}

fn bit(word: u64, index: u64) -> u64 {
    u64::from(index < 32 && word >> index & 1 == 1)
}
