//! Matrix operations that have to be refused or reported.

use spirv::Op;

use super::assembler::{Assembler, pack};
use super::harness::assert_mentions;
use super::matrices::matrix_type;

/// Stores `A × A + A`, for a cooperative matrix of ones.
fn square(bits: u32, size: usize, flags: u32, items: usize) -> Result<Vec<u8>, String> {
    let mut module = Assembler::default();
    let int = module.int(bits);
    let ty = matrix_type(&mut module, int, [size; 2], 2);
    let words = &[1, 0][..bits.div_ceil(32) as usize];
    let one = module.declare(Op::Constant, Some(int), words);
    let a = module.value(Op::CompositeConstruct, ty, &[one]);
    let sum = module.value(Op::CooperativeMatrixMulAddKHR, ty, &[a, a, a, flags]);
    let (row_major, stride) = (module.number(0), module.number(size as u32));
    let operands = [module.buffer(int), sum, row_major, stride];
    module.statement(Op::CooperativeMatrixStoreKHR, &operands);
    module.try_run(items, &[&[0; 256]])
}

#[test]
fn a_matrix_operation_in_a_partial_sub_group_is_reported() {
    assert_eq!(square(32, 8, 0, 16), Ok(pack(32, [9; 64])));
    for (items, problem) in [(8, "has 8 of 16"), (65, "has 1 of 16")] {
        let report = square(32, 8, 0, items).unwrap_err();
        assert_mentions(&report, &["in a partial sub-group", problem]);
    }
    let report = intel_product([1, 1], None, 15).unwrap_err();
    assert_mentions(&report, &["in a partial sub-group", "has 15 of 16"]);
}

#[test]
fn a_cooperative_product_that_would_be_computed_wrongly_is_refused() {
    for (bits, size, flags, problem) in [
        (4, 8, 0, "4-bit elements"),
        (32, 4, 0x1C0, "elements of 16 bits, not 32"),
        (16, 4, 0x1A0, "elements of 32 bits, not 16"),
        (64, 4, 0x1F, "saturating"),
        (32, 0, 0, "must have 1 to"),
    ] {
        assert_mentions(&square(bits, size, flags, 16).unwrap_err(), &[problem]);
    }
}

/// Multiplies a row of 8-bit integers with 16 columns. Each byte of an operand has the value that
/// `bytes` gives, except that work item 3's part of the `unset` operand is uninitialised.
fn intel_product(bytes: [u32; 2], unset: Option<usize>, items: usize) -> Result<Vec<u8>, String> {
    let mut module = Assembler::default();
    let (short, int) = (module.int(16), module.int(32));
    let mut parts = [
        (
            short,
            module.declare(Op::Constant, Some(short), &[bytes[0] * 0x0101]),
        ),
        (int, module.number(bytes[1] * 0x0101_0101)),
        (int, module.number(7)),
    ];
    if let Some((ty, value)) = unset.map(|index| &mut parts[index]) {
        *value = module.unset_in(3, *ty, *value);
    }
    let column = module.vector(int, 8);
    let b = module.value(Op::CompositeConstruct, column, &[parts[1].1; 8]);
    let operands = [module.number(32), parts[0].1, b, parts[2].1, 0x33];
    let sum = module.value(Op::SubgroupMatrixMultiplyAccumulateINTEL, int, &operands);
    module.output(int, sum);
    module.try_run(items, &[&[0; 64]])
}

#[test]
fn an_uninitialised_element_spoils_the_results_that_depend_on_it() {
    assert_eq!(intel_product([1, 1], None, 16), Ok(pack(32, [39; 16])));
    // An element of A goes into a whole row, and one of B or C into a single column.
    for (operand, first) in [(0, "item: [0,"), (1, "item: [3,"), (2, "item: [3,")] {
        let report = intel_product([1, 1], Some(operand), 16).unwrap_err();
        assert_mentions(&report, &["uninitialised", first]);
    }
    // Padding one factor with zeros is enough.
    assert_eq!(intel_product([1, 0], Some(0), 16), Ok(pack(32, [7; 16])));
    assert_eq!(intel_product([0, 1], Some(1), 16), Ok(pack(32, [7; 16])));
    assert!(intel_product([0, 0], Some(2), 16).is_err());
}
