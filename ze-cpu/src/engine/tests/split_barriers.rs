//! The accesses that the two halves of a split barrier order.

use spirv::{BuiltIn, MemorySemantics, Op, Scope, StorageClass};

use super::assembler::{Assembler, pack};
use super::harness::assert_mentions;

/// More than one batch, so that some work items arrive after others have gone on.
const ITEMS: u64 = 128;

/// Runs the steps on a buffer. Each work item writes its index to its own element, and reads the
/// element whose index differs from that by an exclusive or with `partner`.
fn run(steps: &str, partner: u32, fence: MemorySemantics) -> Result<Vec<u8>, String> {
    let mut module = Assembler::default();
    let (int, long) = (module.int(32), module.int(64));
    let (buffer, partner) = (module.buffer(int), module.number(partner));
    let index = module.built_in(BuiltIn::LocalInvocationIndex, long);
    let own = module.value(Op::UConvert, int, &[index]);
    let other = module.value(Op::BitwiseXor, int, &[own, partner]);
    let pointer = module.pointer(StorageClass::CrossWorkgroup, int);
    let [to, from] =
        [own, other].map(|it| module.value(Op::PtrAccessChain, pointer, &[buffer, it]));
    let scope = module.number(Scope::Workgroup as u32);
    let barrier = [scope, scope, module.number(fence.bits())];
    let mut read = own;
    for step in steps.split(' ') {
        match step {
            "write" => module.statement(Op::Store, &[to, own]),
            "read" => read = module.value(Op::Load, int, &[from]),
            "arrive" => module.statement(Op::ControlBarrierArriveINTEL, &barrier),
            "wait" => module.statement(Op::ControlBarrierWaitINTEL, &barrier),
            other => unreachable!("{other}"),
        }
    }
    module.output(int, read);
    let zeros = [0; 4 * ITEMS as usize];
    module.try_run(ITEMS as usize, &[&zeros, &zeros])
}

#[test]
fn a_split_barrier_orders_only_what_is_before_its_arrival_and_after_its_wait() {
    let global = MemorySemantics::CROSS_WORKGROUP_MEMORY;
    for partner in [1, 64] {
        let expected = pack(32, (0..ITEMS).map(|item| item ^ u64::from(partner)));
        for steps in [
            "write arrive wait read",
            "arrive write wait arrive wait read",
            "write arrive wait read arrive read wait",
            "read arrive wait write arrive wait read",
        ] {
            assert_eq!(
                run(steps, partner, global).as_ref(),
                Ok(&expected),
                "{steps}"
            );
        }
        for steps in [
            "arrive write wait read",
            "arrive read wait write",
            "write arrive read wait",
            "arrive wait arrive write wait read",
        ] {
            assert_mentions(&run(steps, partner, global).unwrap_err(), &["data race"]);
        }
        let local = MemorySemantics::WORKGROUP_MEMORY;
        let report = run("write arrive wait read", partner, local).unwrap_err();
        assert_mentions(&report, &["data race"]);
    }
}
