//! Ballots and shuffles in which only some work items have a defined value.

use spirv::{GroupOperation, Op, Scope};

use super::assembler::{Assembler, pack};
use super::harness::assert_mentions;

const SUB_GROUP: u32 = Scope::Subgroup as u32;

/// Runs `finish` on the ballot of 16 votes for true, of which that of `unset` is uninitialised.
fn with_ballot(unset: u32, finish: impl Fn(&mut Assembler, u32) -> u32) -> Result<Vec<u8>, String> {
    let mut module = Assembler::default();
    let (int, boolean) = (module.int(32), module.ty(Op::TypeBool, &[]));
    let yes = module.declare(Op::ConstantTrue, Some(boolean), &[]);
    let operands = [
        module.number(SUB_GROUP),
        module.unset_in(unset, boolean, yes),
    ];
    let words = module.vector(int, 4);
    let ballot = module.value(Op::GroupNonUniformBallot, words, &operands);
    let result = finish(&mut module, ballot);
    module.output(int, result);
    module.try_run(16, &[&[0; 64]])
}

#[test]
fn an_uninitialised_vote_spoils_only_its_own_bit_of_a_ballot() {
    let masked = |module: &mut Assembler, ballot| {
        let (int, mask) = (module.int(32), module.number(0xF0));
        let word = module.value(Op::CompositeExtract, int, &[ballot, 0]);
        module.value(Op::BitwiseAnd, int, &[word, mask])
    };
    for unset in [0, 3, 8] {
        assert_eq!(with_ballot(unset, masked), Ok(pack(32, [0xF0; 16])));
    }
    assert_mentions(&with_ballot(5, masked).unwrap_err(), &["uninitialised"]);

    let count_earlier = |module: &mut Assembler, ballot| {
        let (int, scope) = (module.int(32), module.number(SUB_GROUP));
        let operands = [scope, GroupOperation::ExclusiveScan as u32, ballot];
        module.value(Op::GroupNonUniformBallotBitCount, int, &operands)
    };
    assert_eq!(with_ballot(15, count_earlier), Ok(pack(32, 0..16)));
    assert_mentions(
        &with_ballot(14, count_earlier).unwrap_err(),
        &["[15, 0, 0]"],
    );
}

/// Has each work item store what it gets from a shuffle of their indices.
fn shuffle(op: Op, scope: Option<Scope>, index: u32, items: u64) -> Result<Vec<u8>, String> {
    let mut module = Assembler::default();
    let int = module.int(32);
    let (value, index) = (module.input(int), module.number(index));
    let operands = match scope {
        Some(scope) => [module.number(scope as u32), value, index],
        None => [value, value, index],
    };
    let result = module.value(op, int, &operands);
    module.output(int, result);
    let values = pack(32, 0..items);
    module.try_run(items as usize, &[&values, &values])
}

#[test]
fn a_shuffle_from_a_work_item_that_takes_no_part_is_reported_when_used() {
    let (sub_group, group) = (Some(Scope::Subgroup), Some(Scope::Workgroup));
    for (op, scope, items, [right, wrong], first) in [
        (Op::GroupNonUniformShuffle, sub_group, 16, [15, 16], 15),
        // The second sub-group has only four work items.
        (Op::GroupNonUniformShuffle, sub_group, 20, [3, 4], 3),
        (Op::GroupNonUniformShuffleXor, sub_group, 32, [15, 16], 15),
        (Op::GroupNonUniformShuffleUp, sub_group, 16, [0, 1], 0),
        (Op::SubgroupShuffleDownINTEL, None, 16, [16, 17], 0),
        (Op::SubgroupShuffleUpINTEL, None, 16, [16, 17], 0),
        (Op::GroupBroadcast, group, 100, [99, 100], 99),
    ] {
        let found = shuffle(op, scope, right, items).unwrap();
        assert_eq!(found[..4], pack(32, [first]), "{op:?}");
        let report = shuffle(op, scope, wrong, items).unwrap_err();
        assert_mentions(&report, &["undefined result of a shuffle", "made by:"]);
    }
}

#[test]
fn a_reduction_may_shuffle_from_beyond_the_sub_group() {
    let mut module = Assembler::default();
    let (int, scope) = (module.int(32), module.number(SUB_GROUP));
    let mut sum = module.input(int);
    for distance in [8, 4, 2, 1] {
        let operands = [scope, sum, module.number(distance)];
        let later = module.value(Op::GroupNonUniformShuffleDown, int, &operands);
        sum = module.value(Op::IAdd, int, &[sum, later]);
    }
    let total = module.value(Op::GroupNonUniformBroadcastFirst, int, &[scope, sum]);
    module.output(int, total);
    let found = module.run(16, &[&pack(32, 0..16), &[0; 64]]);
    assert_eq!(found, pack(32, [120; 16]));
}

#[test]
fn an_uninitialised_index_spoils_a_shuffle() {
    let mut module = Assembler::default();
    let (int, scope, one) = (module.int(32), module.number(SUB_GROUP), module.number(1));
    let index = module.unset_in(7, int, one);
    let result = module.value(Op::GroupNonUniformShuffle, int, &[scope, one, index]);
    module.output(int, result);
    let report = module.try_run(16, &[&[0; 64]]).unwrap_err();
    assert_mentions(&report, &["uninitialised", "work item: [7, 0, 0]"]);
}
