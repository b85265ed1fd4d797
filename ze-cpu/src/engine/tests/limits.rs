//! Modules that can't be run, or would cost too much, fail the build and say why.

use spirv::Op;

use super::harness::{assert_mentions, build};

const VOID: u32 = 1;
const INT: u32 = 2;
const KERNEL: u32 = 3;
/// The first id that a test may use.
const FREE: u32 = 10;

/// A module with a kernel that takes no arguments.
struct Module(Vec<u32>);

impl Module {
    fn new() -> Self {
        let mut module = Self(vec![spirv::MAGIC_NUMBER, 0x0001_0200, 0, u32::MAX, 0]);
        module.add(Op::MemoryModel, &[2, 2]);
        module.add(Op::EntryPoint, &[6, KERNEL, u32::from(b'k')]);
        module.add(Op::TypeVoid, &[VOID]);
        module.add(Op::TypeInt, &[INT, 32, 0]);
        module
    }

    fn add(&mut self, op: Op, operands: &[u32]) {
        self.0.push((operands.len() as u32 + 1) << 16 | op as u32);
        self.0.extend(operands);
    }

    fn function(&mut self, id: u32, body: impl FnOnce(&mut Self)) {
        self.add(Op::Function, &[VOID, id, 0, 0]);
        self.add(Op::Label, &[4]);
        body(self);
        self.add(Op::Return, &[]);
        self.add(Op::FunctionEnd, &[]);
    }

    /// Declares an array of `length` integers as `FREE`, and a pointer to it as `FREE + 1`.
    fn array(length: u32, class: spirv::StorageClass) -> Self {
        let mut module = Self::new();
        module.add(Op::Constant, &[INT, 5, length]);
        module.add(Op::TypeArray, &[FREE, INT, 5]);
        module.add(Op::TypePointer, &[FREE + 1, class as u32, FREE]);
        module
    }

    /// A kernel that reaches `depth` functions, each of which calls the next `times` times.
    fn calls(depth: u32, times: u32) -> Self {
        let mut module = Self::new();
        module.function(FREE + depth, |_| {});
        for (callee, id) in (FREE + 1..).zip([KERNEL].into_iter().chain(FREE + 1..FREE + depth)) {
            module.function(id, |body| {
                (0..times).for_each(|call| body.add(Op::FunctionCall, &[VOID, 5 + call, callee]));
            });
        }
        module
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[track_caller]
    fn assert_refused(&self, parts: &[&str]) {
        assert_mentions(&build(&self.bytes()).unwrap_err(), parts);
    }
}

#[test]
fn what_is_not_supported_is_named() {
    let mut image = Module::new();
    image.add(Op::TypeImage, &[FREE, VOID, 1, 0, 0, 0, 0, 0, 0]);
    image.function(KERNEL, |body| body.add(Op::Undef, &[FREE, 5]));
    image.assert_refused(&["OpTypeImage is not supported"]);

    let mut enqueue = Module::new();
    enqueue.function(KERNEL, |body| body.add(Op::GetDefaultQueue, &[INT, FREE]));
    enqueue.assert_refused(&["OpGetDefaultQueue is not supported", "kernel:      k"]);

    let mut wide = Module::new();
    wide.add(Op::TypeInt, &[FREE, 128, 0]);
    wide.add(Op::TypeStruct, &[FREE + 1, FREE]);
    wide.function(KERNEL, |body| body.add(Op::Undef, &[FREE + 1, 5]));
    wide.assert_refused(&["128 bits", "OpTypeInt"]);

    let mut rounding = Module::new();
    let toward_zero = spirv::ExecutionMode::RoundingModeRTZ as u32;
    rounding.add(Op::ExecutionMode, &[KERNEL, toward_zero, 32]);
    rounding.assert_refused(&["RoundingModeRTZ is not supported"]);

    let mut newer = Module::new();
    newer.0[1] = 0x0001_0700;
    newer.assert_refused(&["SPIR-V 1.7"]);
}

#[test]
fn recursion_is_refused() {
    let mut module = Module::new();
    module.function(KERNEL, |body| {
        body.add(Op::FunctionCall, &[VOID, FREE, KERNEL])
    });
    module.assert_refused(&["recursive"]);
}

#[test]
fn calls_may_nest_to_the_limit_and_no_deeper() {
    build(&Module::calls(63, 1).bytes()).unwrap();
    Module::calls(64, 1).assert_refused(&["calls nest deeper"]);
}

#[test]
fn calls_that_multiply_when_inlined_are_refused() {
    Module::calls(60, 2).assert_refused(&["steps to compile"]);
}

#[test]
fn names_that_multiply_when_inlined_are_refused() {
    let class = spirv::StorageClass::Function;
    let (callee, variables) = (FREE + 2, 100..356);
    let mut module = Module::array(64, class);
    module.function(callee, |body| {
        for id in variables.clone() {
            body.add(Op::Variable, &[FREE + 1, id, class as u32]);
        }
    });
    module.function(KERNEL, |body| {
        (1000..1300).for_each(|id| body.add(Op::FunctionCall, &[VOID, id, callee]));
    });
    build(&module.bytes()).unwrap();

    let name = [u32::from_le_bytes(*"🦀".as_bytes().first_chunk().unwrap()); 256];
    variables.for_each(|id| module.add(Op::Name, &[&[id], &name[..], &[0]].concat()));
    module.assert_refused(&["steps to compile"]);
}

#[test]
fn deep_types_are_refused() {
    let mut module = Module::new();
    module.add(Op::TypeStruct, &[FREE, INT]);
    (FREE..FREE + 100_000).for_each(|id| module.add(Op::TypeStruct, &[id + 1, id]));
    module.assert_refused(&["types nest deeper"]);
}

#[test]
fn a_constant_that_contains_itself_is_refused() {
    let mut module = Module::new();
    module.add(Op::SpecConstantOp, &[INT, FREE, Op::Not as u32, FREE]);
    module.function(KERNEL, |body| body.add(Op::Not, &[INT, 5, FREE]));
    module.assert_refused(&["constants nest deeper"]);
}

#[test]
fn deep_loops_are_refused() {
    let mut module = Module::new();
    module.add(Op::Constant, &[INT, 5, 0]);
    module.function(KERNEL, |body| {
        let (heads, tails) = (FREE..FREE + 1000, FREE + 1000..);
        for head in heads.clone() {
            body.add(Op::Branch, &[head]);
            body.add(Op::Label, &[head]);
        }
        for (head, tail) in heads.rev().zip(tails) {
            body.add(Op::BranchConditional, &[5, head, tail]);
            body.add(Op::Label, &[tail]);
        }
    });
    module.assert_refused(&["loops nest deeper"]);
}

#[test]
fn giant_types_values_and_variables_are_refused() {
    use spirv::StorageClass::{CrossWorkgroup, Function, Workgroup};
    let giant = |class| Module::array(u32::MAX, class);

    let mut ty = giant(Function);
    ty.add(Op::TypeArray, &[FREE + 2, FREE, 5]);
    ty.assert_refused(&["a type is larger"]);

    let mut value = giant(Function);
    value.function(KERNEL, |body| body.add(Op::Undef, &[FREE, 6]));
    value.assert_refused(&["a value has more"]);

    let mut private = giant(Function);
    private.function(KERNEL, |body| {
        body.add(Op::Variable, &[FREE + 1, 6, Function as u32])
    });
    private.assert_refused(&["private variables take 17179869184 bytes"]);

    for (class, words) in [
        (Workgroup, "local variables"),
        (CrossWorkgroup, "program-scope"),
    ] {
        let mut module = giant(class);
        module.add(Op::Variable, &[FREE + 1, 6, class as u32]);
        module.function(KERNEL, |body| body.add(Op::CopyObject, &[FREE + 1, 7, 6]));
        module.assert_refused(&[words, "more than the limit"]);
    }
}
