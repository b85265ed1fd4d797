//! The matrix units, compared with a plain matrix product.

use spirv::{Op, StorageClass};

use super::assembler::{Assembler, pack};
use super::harness::{assert_mentions, build};

/// The type of a matrix's elements, named as in Intel's OpenCL C functions.
#[derive(Clone, Copy)]
struct Format(&'static str);

impl Format {
    fn bits(self) -> u32 {
        self.0
            .trim_start_matches(char::is_alphabetic)
            .parse()
            .unwrap()
    }

    fn is_int(self) -> bool {
        self.0.starts_with(['i', 'u'])
    }

    /// The bits of a whole number that the format holds exactly.
    fn encode(self, number: i32) -> u64 {
        let single = u64::from((number as f32).to_bits());
        match self.0 {
            _ if self.is_int() => number as u64,
            "f16" if number != 0 => {
                single >> 16 & 0x8000 | (((single & 0x7FFF_FFFF) >> 13) - (112 << 10))
            }
            "bf16" => single >> 16,
            // The matrix unit ignores the lowest bits.
            "tf32" => single | 0x1FFF,
            _ => single,
        }
    }

    fn pack(self, numbers: impl IntoIterator<Item = i32>) -> Vec<u8> {
        pack(
            self.bits(),
            numbers.into_iter().map(|number| self.encode(number)),
        )
    }

    /// The scalar type that holds one element. An integer holds a bfloat16.
    fn ty(self, module: &mut Assembler) -> u32 {
        match self.0 {
            "f16" | "f32" | "tf32" => module.ty(Op::TypeFloat, &[self.bits()]),
            _ => module.int(self.bits()),
        }
    }

    /// A matrix of integers over their whole range, or of floats whose sums stay exact.
    fn random(self, [rows, columns]: [usize; 2], seed: u64) -> Vec<Vec<i32>> {
        let range = match self.0 {
            "i8" | "i32" => -128..128,
            "u8" => 0..256,
            "i4" => -8..8,
            "u4" => 0..16,
            _ => -3..4,
        };
        let mut random = fastrand::Rng::with_seed(seed);
        let row = |_| (0..columns).map(|_| random.i32(range.clone())).collect();
        (0..rows).map(row).collect()
    }
}

/// Random A, B and C for a shape `[m, n, k]`, followed by `A × B + C`.
fn plain_product(formats: [Format; 3], [m, n, k]: [usize; 3]) -> [Vec<Vec<i32>>; 4] {
    let (a, b) = (formats[0].random([m, k], 1), formats[1].random([k, n], 2));
    let c = formats[2].random([m, n], 3);
    let cell = |i: usize, j: usize| c[i][j] + (0..k).map(|at| a[i][at] * b[at][j]).sum::<i32>();
    let result = (0..m)
        .map(|i| (0..n).map(|j| cell(i, j)).collect())
        .collect();
    [a, b, c, result]
}

fn by_columns(matrix: &[Vec<i32>]) -> Vec<i32> {
    let column = |j: usize| matrix.iter().map(move |row| row[j]);
    (0..matrix[0].len()).flat_map(column).collect()
}

/// The types of A, B and C, the depth, and the operands of Intel's instruction.
const INTEL_TYPES: [([&str; 3], usize, u32); 13] = [
    (["i8", "i8", "i32"], 32, 0x33),
    (["i8", "u8", "i32"], 32, 0x31),
    (["u8", "i8", "i32"], 32, 0x32),
    (["u8", "u8", "i32"], 32, 0x30),
    (["i4", "i4", "i32"], 64, 0xC3),
    (["i4", "u4", "i32"], 64, 0xC1),
    (["u4", "i4", "i32"], 64, 0xC2),
    (["u4", "u4", "i32"], 64, 0xC0),
    (["f16", "f16", "f32"], 16, 0xC00),
    (["f16", "f16", "f16"], 16, 0xC00),
    (["bf16", "bf16", "f32"], 16, 0x3000),
    (["bf16", "bf16", "bf16"], 16, 0x300C),
    (["tf32", "tf32", "f32"], 8, 0x300),
];

/// Checks Intel's instruction, or with no `flags` its OpenCL C function, in two sub-groups.
fn check_intel_product(formats: [Format; 3], [m, n, k]: [usize; 3], flags: Option<u32>) {
    let [a, b, c, result] = plain_product(formats, [m, n, k]);
    let in_lane = |lane: usize| -> Vec<i32> {
        match k / n {
            // The lower lanes have the even rows, and the upper lanes the odd ones.
            0 => (0..m.div_ceil(2))
                .map(|pair| a[(2 * pair + lane / k) % m][lane % k])
                .collect(),
            each => a
                .iter()
                .flat_map(|row| row[lane * each..][..each].to_vec())
                .collect(),
        }
    };
    let mut module = Assembler::default();
    let (in_a, in_b) = match formats[0].0 {
        "tf32" => (formats[0].ty(&mut module), formats[1].ty(&mut module)),
        _ => (module.int(256 / n as u32), module.int(32)),
    };
    let (rows_of_a, in_c) = (
        if k < n { m.div_ceil(2) } else { m },
        formats[2].ty(&mut module),
    );
    let types =
        [(in_a, rows_of_a), (in_b, 8), (in_c, m)].map(|(ty, count)| module.vector(ty, count));
    let [x, y, z] = types.map(|ty| module.input(ty));
    let sum = if let Some(flags) = flags {
        module.sub_group_size = Some(n as u32);
        let operands = [module.number(k as u32), x, y, z, flags];
        module.value(
            Op::SubgroupMatrixMultiplyAccumulateINTEL,
            types[2],
            &operands,
        )
    } else {
        // With no required size, the kernel gets the one that its operands are laid out for.
        let name = format!(
            "intel_sub_group_{}_{}_matrix_mad_k{k}",
            formats[0].0, formats[1].0
        );
        module.call(
            &format!("_Z{}{name}Dv8_i", name.len()),
            types[2],
            &[x, y, z],
        )
    };
    module.output(types[2], sum);

    let expected = formats[2].pack(by_columns(&result)).repeat(2);
    let buffers: [&[u8]; 4] = [
        &formats[0].pack((0..n).flat_map(in_lane)).repeat(2),
        &formats[1].pack(by_columns(&b)).repeat(2),
        &formats[2].pack(by_columns(&c)).repeat(2),
        &vec![0; expected.len()],
    ];
    assert_eq!(module.run(2 * n, &buffers), expected);
}

#[test]
fn intels_multiply_accumulate_is_a_matrix_product_in_the_shapes_of_both_cards() {
    for (names, k, flags) in INTEL_TYPES {
        // An A770 has 8 columns and no TF32, and a B580 has 16 columns.
        for n in [8, 16]
            .into_iter()
            .filter(|&n| n == 16 || names[0] != "tf32")
        {
            for m in [1, 2, 4, 8] {
                println!("{names:?}, {m} × {n} × {k}");
                check_intel_product(names.map(Format), [m, n, k], Some(flags));
                check_intel_product(names.map(Format), [m, n, k], None);
            }
        }
    }
}

/// Runs a split product of `m` rows, and returns what it found and what it should have. Each pair of
/// sub-groups has its own A, and each sub-group its own B and C.
fn split_product(
    formats: [Format; 3],
    m: usize,
    k: usize,
    sub_groups: usize,
) -> Result<[Vec<u8>; 2], String> {
    let mut module = Assembler::default();
    let (int, in_c) = (module.int(32), formats[2].ty(&mut module));
    let types = [(int, m / 2), (int, 8), (in_c, m)].map(|(ty, count)| module.vector(ty, count));
    let operands = types.map(|ty| module.input(ty));
    let name = format!(
        "intel_sub_group_{}_{}_split_matrix_mad_k{k}",
        formats[0].0, formats[1].0
    );
    let sum = module.call(&format!("_Z{}{name}Dv8_i", name.len()), types[2], &operands);
    module.output(types[2], sum);

    let pairs = sub_groups.div_ceil(2);
    let [a, b, c, result] = plain_product(formats, [pairs * m, 16, k]);
    let mut numbers: [Vec<i32>; 4] = Default::default();
    for item in 0..8 * sub_groups {
        let (first_row, column) = (item / 16 * m, item % 16);
        let own_rows = &a[first_row + column / 8 * m / 2..][..m / 2];
        numbers[0].extend(
            own_rows
                .iter()
                .flat_map(|row| &row[item % 8 * k / 8..][..k / 8]),
        );
        numbers[1].extend(b.iter().map(|row| row[column]));
        for (index, matrix) in [(2, &c), (3, &result)] {
            numbers[index].extend(matrix[first_row..][..m].iter().map(|row| row[column]));
        }
    }
    let [a, b, c, expected] = [0, 1, 2, 3].map(|it| formats[it.min(2)].pack(numbers[it].clone()));
    let found = module.try_run(8 * sub_groups, &[&a, &b, &c, &vec![0; expected.len()]])?;
    Ok([found, expected])
}

#[test]
fn a_split_product_takes_half_of_the_rows_from_each_sub_group_of_a_pair() {
    let has_split_form = |names: [&str; 3]| names[0] != "tf32" && names[2].ends_with("32");
    for (names, k, _) in INTEL_TYPES.into_iter().filter(|it| has_split_form(it.0)) {
        for m in [2, 4, 8] {
            // Ten sub-groups fill more than one batch.
            let [found, expected] = split_product(names.map(Format), m, k, 10).unwrap();
            assert_eq!(found, expected, "{names:?}, {m} rows");
        }
    }
}

#[test]
fn a_split_product_in_a_sub_group_with_no_partner_is_reported() {
    let report = split_product(["i8", "i8", "i32"].map(Format), 2, 32, 3).unwrap_err();
    assert_mentions(&report, &["only one sub-group of a pair", "item: [16,"]);
}

#[test]
fn operands_for_another_sub_group_size_are_refused() {
    let mut module = Assembler::default();
    module.sub_group_size = Some(16);
    let int = module.int(32);
    let ty = module.vector(int, 8);
    let operands = [module.input(ty); 3];
    module.call(
        "_Z36intel_sub_group_i8_i8_matrix_mad_k32Dv8_iS_S_",
        ty,
        &operands,
    );
    let log = build(&module.finish()).unwrap_err();
    assert_mentions(&log, &["laid out for sub-groups of 8, not 16"]);
}

pub fn matrix_type(
    module: &mut Assembler,
    element: u32,
    [rows, columns]: [usize; 2],
    usage: u32,
) -> u32 {
    let [scope, rows, columns, usage] =
        [3, rows as u32, columns as u32, usage].map(|it| module.number(it));
    module.ty(
        Op::TypeCooperativeMatrixKHR,
        &[element, scope, rows, columns, usage],
    )
}

/// A matrix in memory, with two unused elements after each line, and its stride.
fn lay_out(matrix: &[Vec<i32>], format: Format, layout: u32) -> (Vec<u8>, u32) {
    let lines: Vec<Vec<i32>> = match layout {
        0 => matrix.to_vec(),
        1 => by_columns(matrix)
            .chunks(matrix.len())
            .map(<[_]>::to_vec)
            .collect(),
        _ => matrix
            .chunks(32 / format.bits() as usize)
            .map(by_columns)
            .collect(),
    };
    let padded = lines.iter().flat_map(|line| [&line[..], &[0, 0]].concat());
    (format.pack(padded), lines[0].len() as u32 + 2)
}

#[test]
fn a_cooperative_product_is_a_matrix_product_in_every_layout() {
    let cases = [
        // An A770's shapes, a B580's, and some that don't divide among the work items.
        (["i8", "u8", "i32"], [8, 8, 32], 8, 0xD),
        (["f16", "f16", "f32"], [8, 8, 16], 8, 0),
        (["bf16", "bf16", "f32"], [32, 32, 16], 8, 0x40),
        (["u8", "i8", "i32"], [8, 16, 32], 16, 0xE),
        (["f16", "f16", "f16"], [16, 16, 16], 16, 0),
        (["bf16", "bf16", "bf16"], [1, 64, 16], 16, 0x1C0),
        (["tf32", "tf32", "f32"], [8, 16, 8], 16, 0x20),
        (["f16", "f16", "f32"], [8, 16, 16], 32, 0),
        (["f32", "f32", "f32"], [3, 5, 7], 16, 0),
        (["i8", "i8", "i32"], [1, 8, 32], 8, 0xF),
        (["f16", "f16", "f32"], [3, 8, 16], 8, 0),
        (["f32", "f32", "f32"], [1, 1, 1], 32, 0),
    ];
    for (names, [m, n, k], size, flags) in cases {
        for layouts in [[0, 0, 0, 0], [1, 1, 1, 1], [0, 2, 1, 0]] {
            println!("{names:?}, {m} × {n} × {k}, layouts {layouts:?}");
            let formats = [0, 1, 2, 2].map(|index| Format(names[index]));
            let matrices = plain_product(names.map(Format), [m, n, k]);
            let memory = [0, 1, 2, 3].map(|it| lay_out(&matrices[it], formats[it], layouts[it]));

            let mut module = Assembler::default();
            module.sub_group_size = Some(size);
            let elements = formats.map(|format| format.ty(&mut module));
            let [a, b, c, out] = [0, 1, 2, 3].map(|it| {
                [
                    module.buffer(elements[it]),
                    module.number(layouts[it]),
                    module.number(memory[it].1),
                ]
            });
            let types = [(0, [m, k]), (1, [k, n]), (2, [m, n])]
                .map(|(it, shape)| matrix_type(&mut module, elements[it], shape, it as u32));
            let [a, b, c] = [(0, a), (1, b), (2, c)]
                .map(|(it, from)| module.value(Op::CooperativeMatrixLoadKHR, types[it], &from));
            let sum = module.value(Op::CooperativeMatrixMulAddKHR, types[2], &[a, b, c, flags]);
            module.statement(
                Op::CooperativeMatrixStoreKHR,
                &[out[0], sum, out[1], out[2]],
            );

            let [a, b, c, expected] = memory.map(|(bytes, _)| bytes);
            let found = module.run(size as usize, &[&a, &b, &c, &vec![0; expected.len()]]);
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn a_cooperative_product_saturates_only_when_asked() {
    for (flags, expected) in [(0xF, i32::MIN + 30), (0x1F, i32::MAX)] {
        let mut module = Assembler::default();
        let int = module.int(32);
        let [a, b, c] = [(2, 0), (2, 1), (i32::MAX as u32 - 1, 2)].map(|(value, usage)| {
            let (ty, value) = (
                matrix_type(&mut module, int, [8, 8], usage),
                module.number(value),
            );
            module.declare(Op::ConstantComposite, Some(ty), &[value])
        });
        let ty = matrix_type(&mut module, int, [8, 8], 2);
        let sum = module.value(Op::CooperativeMatrixMulAddKHR, ty, &[a, b, c, flags]);
        let operands = [module.buffer(int), sum, module.number(0), module.number(8)];
        module.statement(Op::CooperativeMatrixStoreKHR, &operands);
        assert_eq!(
            module.run(16, &[&[0; 256]]),
            Format("i32").pack([expected; 64])
        );
    }
}

/// As SYCL's `joint_matrix_apply` does, this changes each element through a pointer.
#[test]
fn each_element_of_a_cooperative_matrix_belongs_to_one_work_item() {
    const GET_ELEMENT_COORD: u32 = 6440;
    let mut module = Assembler::default();
    let int = module.int(32);
    let (ty, pair) = (
        matrix_type(&mut module, int, [4, 8], 2),
        module.vector(int, 2),
    );
    let [to_matrix, to_int] = [ty, int].map(|it| module.pointer(StorageClass::Function, it));
    let variable = module.value(Op::Variable, to_matrix, &[StorageClass::Function as u32]);
    let length = module.value(Op::CooperativeMatrixLengthKHR, int, &[ty]);
    let filled = module.value(Op::CompositeConstruct, ty, &[length]);
    module.statement(Op::Store, &[variable, filled]);
    for index in 0..2 {
        let (index, width) = (module.number(index), module.number(10));
        let position = module.value_by_opcode(GET_ELEMENT_COORD, pair, &[filled, index]);
        let [row, column] =
            [0, 1].map(|it| module.value(Op::CompositeExtract, int, &[position, it]));
        let tens = module.value(Op::IMul, int, &[row, width]);
        let value = module.value(Op::IAdd, int, &[tens, column]);
        let element = module.value(Op::AccessChain, to_int, &[variable, index]);
        module.statement(Op::Store, &[element, value]);
    }
    let matrix = module.value(Op::Load, ty, &[variable]);
    let matrix = module.value(Op::MatrixTimesScalar, ty, &[matrix, length]);
    let matrix = module.value(Op::IAdd, ty, &[matrix, filled]);
    let operands = [
        module.buffer(int),
        matrix,
        module.number(0),
        module.number(8),
    ];
    module.statement(Op::CooperativeMatrixStoreKHR, &operands);
    let expected = (0..32).map(|index| 2 * (index / 8 * 10 + index % 8) + 2);
    assert_eq!(module.run(16, &[&[0; 128]]), Format("i32").pack(expected));
}

/// The steps of Triton's matrix product on a B580, for a result that is smaller than the tile.
#[test]
fn two_dimensional_blocks_feed_the_matrix_unit_and_stop_at_the_edges() {
    let (formats, [m, n, k]) = (["f16", "f16", "f32"].map(Format), [7, 12, 14]);
    let [a, b, c, result] = plain_product(formats, [m, n, k]);
    let product: Vec<_> = (result.concat().iter().zip(c.concat()))
        .map(|(sum, c)| sum - c)
        .collect();
    for transposed in [false, true] {
        let mut module = Assembler::default();
        let [short, int, float] = [module.int(16), module.int(32), formats[2].ty(&mut module)];
        let types = [short, int, float].map(|ty| module.vector(ty, 8));
        let [in_a, in_b, in_c] = types.map(|ty| {
            let pointer = module.pointer(StorageClass::Function, ty);
            module.value(Op::Variable, pointer, &[StorageClass::Function as u32])
        });
        let mut operands = |block: [u32; 3], row_bytes: usize, rows: usize| {
            let block = [block[0], block[1], block[2], 1].map(|it| module.number(it));
            let [row_bytes, rows] = [row_bytes, rows].map(|it| module.number(it as u32));
            let pair = module.vector(int, 2);
            let origin = module.declare(Op::ConstantNull, Some(pair), &[]);
            (
                block,
                [module.buffer(short), row_bytes, rows, row_bytes, origin],
            )
        };
        let from_a = operands([2, 16, 8], 2 * k, m);
        let (load_b, from_b, b) = match transposed {
            true => (
                Op::Subgroup2DBlockLoadTransposeINTEL,
                operands([4, 8, 16], 2 * k, n),
                by_columns(&b),
            ),
            false => (
                Op::Subgroup2DBlockLoadTransformINTEL,
                operands([2, 16, 16], 2 * n, k),
                b.concat(),
            ),
        };
        let to_c = operands([4, 16, 8], 4 * n, m);
        module.statement(
            Op::Subgroup2DBlockLoadINTEL,
            &[&from_a.0[..], &from_a.1, &[in_a]].concat(),
        );
        module.statement(load_b, &[&from_b.0[..], &from_b.1, &[in_b]].concat());
        let [x, y] =
            [(0, in_a), (1, in_b)].map(|(it, from)| module.value(Op::Load, types[it], &[from]));
        let zeros = module.declare(Op::ConstantNull, Some(types[2]), &[]);
        let operands = [module.number(16), x, y, zeros, 0xC00];
        let sum = module.value(
            Op::SubgroupMatrixMultiplyAccumulateINTEL,
            types[2],
            &operands,
        );
        module.statement(Op::Store, &[in_c, sum]);
        module.statement(
            Op::Subgroup2DBlockStoreINTEL,
            &[&to_c.0[..], &[in_c], &to_c.1].concat(),
        );

        let (a, b) = (formats[0].pack(a.concat()), formats[1].pack(b));
        let found = module.run(16, &[&a, &b, &vec![0; 4 * m * n]]);
        assert_eq!(found, formats[2].pack(product.clone()));
    }
}

/// A module for the test that damages modules.
pub fn every_matrix_instruction() -> Vec<u8> {
    let mut module = Assembler::default();
    let [int, zero, two, four, eight] = [
        module.int(32),
        module.number(0),
        module.number(2),
        module.number(4),
        module.number(8),
    ];
    let (buffer, ty) = (module.buffer(int), matrix_type(&mut module, int, [2, 2], 2));
    let matrix = module.value(Op::CooperativeMatrixLoadKHR, ty, &[buffer, two, eight]);
    let matrix = module.value(
        Op::CooperativeMatrixMulAddKHR,
        ty,
        &[matrix, matrix, matrix, 0x1F],
    );
    module.statement(
        Op::CooperativeMatrixStoreKHR,
        &[buffer, matrix, zero, eight],
    );
    let pair = module.vector(int, 2);
    let origin = module.declare(Op::ConstantNull, Some(pair), &[]);
    let operands = [eight, zero, origin, zero, 0x23];
    let sum = module.value(Op::SubgroupMatrixMultiplyAccumulateINTEL, int, &operands);
    module.value(Op::SDotAccSat, int, &[sum, sum, sum]);
    module.value(Op::BitFieldInsert, int, &[sum, sum, two, four]);
    let operands = [
        four, two, two, two, buffer, eight, eight, eight, origin, buffer,
    ];
    module.statement(Op::Subgroup2DBlockLoadINTEL, &operands);
    let bytes = module.finish();
    build(&bytes).unwrap();
    bytes
}
