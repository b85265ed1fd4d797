//! Checks the SPIR-V of every kernel that the tests and examples have built.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Result, ensure};

use crate::drivers::{SPIRV_TOOLS, Setup};
use crate::process::Run;

/// The numbers of SPIR-V's capabilities.
const FLOAT64: u32 = 10;
const COOPERATIVE_MATRIX: u32 = 6022;
const ATOMIC_FLOAT16_ADD: u32 = 6095;
const BFLOAT16_COMPONENTS: u32 = 6437;

/// The bit of a matrix product's operands that needs the last of those.
const BFLOAT16_FACTORS: u32 = 0x40;

/// Compiles each of its arguments after the first two, and names those that fail.
const COMPILE: &str = r#"
device=$1 folder=$2
shift 2
for module; do
    ocloc compile -spirv_input -file "$module" -device "$device" -out_dir "$folder" \
        -output "${module##*/}" -output_no_suffix >"$folder/log" 2>&1 && continue
    echo "$module doesn't compile for $device:"
    cat "$folder/log"
    failed=1
done
exit ${failed:-0}
"#;

/// Debian 12's `spirv-val` is older than cooperative matrices, so this uses unstable's.
pub fn validate(folder: &Path) -> Result<()> {
    let (modules, copies) = (modules(folder)?, tempfile::tempdir()?);
    for module in &modules {
        let name = module.path.file_name().unwrap_or_default();
        let bytes = module.standard_words.iter().flat_map(|it| it.to_le_bytes());
        fs::write(copies.path().join(name), Vec::from_iter(bytes))?;
    }
    let mut validator = SPIRV_TOOLS.command("spirv-val")?;
    validator
        .args(["--target-env", "spv1.4"])
        .arg(copies.path())
        .run()?;
    println!("{} kernels are valid", modules.len());
    Ok(())
}

pub fn compile(folder: &Path) -> Result<()> {
    let modules = modules(folder)?;
    let binaries = [tempfile::tempdir()?, tempfile::tempdir()?];
    let compile = |setup: Setup, device, lacks: &[u32], binaries: &Path| {
        let suits = |module: &&Module| !module.capabilities.iter().any(|it| lacks.contains(it));
        let paths = Vec::from_iter(modules.iter().filter(suits).map(|it| &it.path));
        let mut shell = setup.command("sh")?;
        shell.args(["-c", COMPILE, "sh", device]).arg(binaries);
        shell.args(&paths).run()?;
        println!("{} kernels compile for the {setup}", paths.len());
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        // The CPU device has features that a card lacks, and which the runtime doesn't offer there.
        let lacks = &[ATOMIC_FLOAT16_ADD, FLOAT64, COOPERATIVE_MATRIX];
        let a770 = scope.spawn(|| compile(Setup::A770, "acm-g10", lacks, binaries[0].path()));
        compile(
            Setup::B580,
            "bmg-g21",
            &[ATOMIC_FLOAT16_ADD],
            binaries[1].path(),
        )?;
        a770.join().expect("compiling doesn't panic")
    })?;

    let with_matrices = Vec::from_iter(modules.iter().filter(|it| it.multiplies_matrices));
    ensure!(!with_matrices.is_empty(), "no kernel multiplies matrices");
    for module in with_matrices {
        let name = module.path.file_name().unwrap_or_default().display();
        let count = count_dpas(&binaries[1].path().join(format!("{name}.bin")))?;
        println!("{name} has {count} `dpas` on the b580");
        ensure!(count > 0, "{name} doesn't use the matrix units");
    }
    Ok(())
}

/// Counts the instructions for the matrix units in a native binary for a B580.
fn count_dpas(binary: &Path) -> Result<usize> {
    let folder = tempfile::tempdir()?;
    let mut ocloc = Setup::B580.command("ocloc")?;
    ocloc
        .args(["disasm", "-device", "bmg-g21", "-file"])
        .arg(binary);
    ocloc.arg("-dump").arg(folder.path()).read()?;
    let mut count = 0;
    for entry in fs::read_dir(&folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "asm") {
            count += fs::read_to_string(path)?.matches(" dpas.").count();
        }
    }
    Ok(count)
}

struct Module {
    path: PathBuf,
    capabilities: Vec<u32>,
    multiplies_matrices: bool,
    /// The module without the capability and the bit by which `SPV_INTEL_joint_matrix` marks factors
    /// as bfloat16. Khronos's grammar lacks that extension, so `spirv-val` can't parse those two.
    standard_words: Vec<u32>,
}

fn modules(folder: &Path) -> Result<Vec<Module>> {
    const HEADER_WORDS: usize = 5;
    const OP_CAPABILITY: u16 = 17;
    const OP_MATRIX_MULTIPLY: u16 = 4459;
    let mut modules = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let bytes = fs::read(&path)?;
        let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let mut module = Module {
            path,
            capabilities: Vec::new(),
            multiplies_matrices: false,
            standard_words: words.iter().copied().take(HEADER_WORDS).collect(),
        };
        // An instruction's first word holds its length above its opcode.
        let mut position = HEADER_WORDS;
        while let Some(&first) = words.get(position) {
            let len = (first as usize >> 16).max(1);
            let mut instruction = Vec::from_iter(words[position..].iter().copied().take(len));
            match (first as u16, &mut instruction[1..]) {
                (OP_CAPABILITY, [BFLOAT16_COMPONENTS]) => instruction.clear(),
                (OP_CAPABILITY, [capability]) => module.capabilities.push(*capability),
                (OP_MATRIX_MULTIPLY, operands) => {
                    module.multiplies_matrices = true;
                    if let [_type, _result, _a, _b, _c, flags] = operands {
                        *flags &= !BFLOAT16_FACTORS;
                    }
                }
                _ => {}
            }
            module.standard_words.extend(instruction);
            position += len;
        }
        modules.push(module);
    }
    ensure!(!modules.is_empty(), "{} has no kernels", folder.display());
    Ok(modules)
}
