//! The functions of Intel's OpenCL C extensions that reach the device as calls.

use spirv::{Op, StorageClass};

use super::assembler::{Assembler, pack};

fn mangle(name: &str, parameters: &str) -> String {
    let name = format!("intel_sub_group_{name}");
    format!("_Z{}{name}{parameters}", name.len())
}

#[test]
fn narrow_integers_are_broadcast_reduced_and_scanned() {
    for (code, bits, low, high) in [
        ("c", 8, -128, 127),
        ("h", 8, 0, 255),
        ("s", 16, -32768, 32767),
        ("t", 16, 0, 65535),
    ] {
        let values: Vec<i64> = (0..16)
            .map(|it| low + (it * 7 + 9) % 16 * (high - low) / 15)
            .collect();
        let check = |name: &str, expected: &dyn Fn(usize) -> i64| {
            let mut module = Assembler::default();
            let ty = module.int(bits);
            let arguments = [module.input(ty), module.number(3)];
            let result = match name {
                "broadcast" => module.call(&mangle(name, &format!("{code}j")), ty, &arguments),
                _ => module.call(&mangle(name, code), ty, &arguments[..1]),
            };
            module.output(ty, result);
            let input = pack(bits, values.iter().map(|&it| it as u64));
            let expected = pack(bits, (0..16).map(|lane| expected(lane) as u64));
            assert_eq!(module.run(16, &[&input, &input]), expected, "{name} {code}");
        };
        check("broadcast", &|_| values[3]);
        for (name, identity, combine) in [
            ("add", 0, i64::wrapping_add as fn(_, _) -> _),
            ("min", high, i64::min),
            ("max", low, i64::max),
        ] {
            let fold = |end: usize| values[..end].iter().copied().fold(identity, combine);
            check(&format!("reduce_{name}"), &|_| fold(16));
            check(&format!("scan_inclusive_{name}"), &|lane| fold(lane + 1));
            check(&format!("scan_exclusive_{name}"), &fold);
        }
    }
}

/// Reads a block from a surface of 16 × 16 words, and writes what the work items got as 8 rows.
#[test]
fn blocks_are_read_and_written_in_the_shape_that_a_function_names() {
    let plain = |row: u64, column: u64| 16 * row + column;
    // The surface's halves are numbered too, for the read that packs two rows of them.
    let word = |index: u64| (2 * index) | (2 * index + 1) << 16;
    let cases: [(_, &dyn Fn(u64, u64) -> u64); 4] = [
        ("read_32b_8r16x1c", &|row, lane| word(plain(row, lane))),
        ("read_transpose_32b_16r8x1c", &|row, lane| {
            word(plain(lane, row))
        }),
        ("read_transform_16b_16r16x1c", &|row, lane| {
            (64 * row + lane) | (64 * row + 32 + lane) << 16
        }),
        ("read_32b_8r8x2c", &|row, lane| {
            word(plain(row % 4 * 2 + lane / 8, row / 4 * 8 + lane % 8))
        }),
    ];
    for (read, expected) in cases {
        let mut module = Assembler::default();
        let (void, int) = (module.ty(Op::TypeVoid, &[]), module.int(32));
        let (pair, block) = (module.vector(int, 2), module.vector(int, 8));
        let pointer = module.pointer(StorageClass::Function, block);
        let own = module.value(Op::Variable, pointer, &[StorageClass::Function as u32]);
        let (from, to) = (module.buffer(int), module.buffer(int));
        let (pitch, rows) = (module.number(64), module.number(16));
        let origin = module.declare(Op::ConstantNull, Some(pair), &[]);
        module.call(&mangle("block_prefetch_ui", "PU3AS1Kj"), void, &[from]);
        for (name, surface) in [(read, from), ("write_32b_8r16x1c", to)] {
            let symbol = mangle(&format!("2d_block_{name}"), "PU3AS1viiiDv2_iPj");
            module.call(&symbol, void, &[surface, pitch, rows, pitch, origin, own]);
        }
        let found = module.run(16, &[&pack(32, (0..256).map(word)), &[0; 512]]);
        let expected = (0..128).map(|index| expected(index / 16, index % 16));
        assert_eq!(found, pack(32, expected), "{read}");
    }
}

/// Each element that an older read gives a work item is compared with a plain load from the surface.
#[test]
fn older_block_reads_return_what_plain_loads_would() {
    const PITCH: usize = 96;
    // The surface is narrower than its pitch, and the blocks reach beyond its right and lower edges.
    let (width, height, origin) = (64, 20, [4, 6]);
    let mut random = fastrand::Rng::with_seed(1);
    let surface: Vec<_> = (0..PITCH * height).map(|_| random.u8(1..)).collect();
    // `position` gives the column and row of an element, from its work item and its index.
    let check =
        |name: &str, size: usize, (bits, count), position: &dyn Fn(usize, usize) -> [usize; 2]| {
            let mut module = Assembler::default();
            let (int, component) = (module.int(32), module.int(bits));
            let (pair, ty) = (module.vector(int, 2), module.vector(component, count));
            let [w, h, pitch, x, y] =
                [width, height, PITCH, origin[0], origin[1]].map(|it| module.number(it as u32));
            let arguments = [
                module.buffer(int),
                w,
                h,
                pitch,
                module.value(Op::CompositeConstruct, pair, &[x, y]),
            ];
            let block = module.call(&format!("intel_subgroup_block_read_{name}"), ty, &arguments);
            module.output(ty, block);

            let bytes = count * bits as usize / 8;
            let expected = Vec::from_iter((0..16 * bytes).map(|byte| {
                let [x, y] = position(byte / bytes, byte % bytes / size);
                let (x, y) = ((origin[0] + x) * size + byte % size, origin[1] + y);
                if x < width && y < height {
                    surface[y * PITCH + x]
                } else {
                    0
                }
            }));
            let found = module.run(16, &[&surface, &vec![0; expected.len()]]);
            assert_eq!(found, expected, "{name}");
        };
    for m in [1, 2, 4, 8] {
        check(&format!("u8_m{m}k32v2"), 1, (16, 2 * m), &|lane, index| {
            [index / 2 / m * 32 + 2 * lane + index % 2, index / 2 % m]
        });
        check(&format!("u16_m{m}k16v2"), 2, (16, 2 * m), &|lane, index| {
            [index / m * 16 + lane, index % m]
        });
    }
    for (name, size) in [("transform_u8_k32", 1), ("transform_u16_k16", 2)] {
        check(name, size, (32, 8), &|lane, index| [lane, index]);
    }
    for (bits, k) in [(32, 8), (32, 16), (64, 4), (64, 8)] {
        let name = format!("transpose_u{bits}_k{k}");
        check(&name, bits as usize / 8, (bits, k), &|lane, index| {
            [index, lane]
        });
    }
}
