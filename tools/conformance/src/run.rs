//! Runs one file's tests, on its optimised and its unoptimised build.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use half::f16;
use ze_safe::{Arg, DriverChoice, Grid, Module, Runtime, Spirv, Stream};

use crate::compile::Compiler;
use crate::errata::{self, Erratum};
use crate::number::Scalar;
use crate::script::{Argument, Script, Section};

const LEVELS: [&str; 2] = ["-O2", "-O0"];
/// What a buffer with no input holds, so that a value which was never written is not taken for zero.
const UNWRITTEN: u8 = 0xA5;
/// The room after each buffer of a test that is known to overrun.
const SPARE_BYTES: usize = 256;

/// The files that are skipped because no correct Level Zero device can pass them, each with the
/// reason.
const SKIPPED: &[(&str, &str)] = &[
    (
        "get-work-dim.cl",
        "a Level Zero launch has no number of dimensions",
    ),
    (
        "program-tester-check-local-size-test-should-skip.cl",
        "it asks to be skipped",
    ),
];

pub enum Outcome {
    Passed { launches: usize, corrected: bool },
    Failed(String),
    Skipped(String),
    NotCompiled(String),
}

/// A file passes if all its tests pass on each build that the compilers can make of it.
pub fn file(path: &Path, compiler: &Compiler) -> Result<Outcome> {
    let script = Script::read(path)?;
    let standard = match script.config.get("clc_version_min") {
        Some("20") => "-cl-std=CL2.0",
        _ => "-cl-std=CL1.2",
    };
    let options = script.config.get("build_options").unwrap_or_default();
    let (mut modules, mut diagnostic) = (Vec::new(), String::new());
    for level in LEVELS {
        let flags: Vec<_> = [level, standard]
            .into_iter()
            .chain(options.split_whitespace())
            .collect();
        match compiler.compile(&script.source, &flags)? {
            Ok(module) => modules.push((level, module)),
            Err(log) => diagnostic = log,
        }
    }
    if modules.is_empty() {
        return Ok(Outcome::NotCompiled(diagnostic));
    }
    if let Some(reason) = reason_to_skip(path, &script) {
        return Ok(Outcome::Skipped(reason.to_owned()));
    }

    let runtime = Runtime::builder().driver(DriverChoice::Cpu).load()?;
    let context = runtime.default_device()?.context()?;
    let stream = context.stream()?;
    let errata = errata::of(path);
    for (level, bytes) in &modules {
        #[allow(unsafe_code)]
        // SAFETY: the CPU device stops a kernel before any access that is out of bounds.
        let spirv = unsafe { Spirv::parse(bytes).context(*level)?.trusted() };
        let module = context.module(&spirv).context(*level)?;
        for test in &script.tests {
            let name = test.get("name").unwrap_or_default();
            launch(&stream, &module, test, &errata)
                .with_context(|| format!("{level}, test `{name}`"))?;
        }
    }
    Ok(Outcome::Passed {
        launches: modules.len() * script.tests.len(),
        corrected: !errata.is_empty(),
    })
}

fn reason_to_skip(path: &Path, script: &Script) -> Option<&'static str> {
    if script.config.get("need_image_support").is_some() {
        return Some("it needs images");
    }
    if script.config.get("device_regex").is_some() {
        return Some("it is for another vendor's device");
    }
    let entry = SKIPPED.iter().find(|(name, _)| path.ends_with(name));
    entry.map(|&(_, reason)| reason)
}

fn launch(stream: &Stream, module: &Module, test: &Section, errata: &[Erratum]) -> Result<()> {
    let parse = |lines: &[String]| {
        lines
            .iter()
            .map(|line| Argument::parse(line))
            .collect::<Result<Vec<_>>>()
    };
    let (inputs, outputs) = (parse(&test.inputs)?, parse(&test.outputs)?);

    // One buffer may be both an input and an output.
    let mut contents = BTreeMap::new();
    contents.extend(
        outputs
            .iter()
            .map(|output| (output.index, vec![UNWRITTEN; output.size()])),
    );
    let mut arguments = BTreeMap::new();
    for input in &inputs {
        if input.length.is_none() {
            arguments.insert(input.index, by_value(input)?);
        } else if input.values.is_empty() {
            arguments.insert(input.index, Arg::local::<u8>(input.size()));
        } else {
            let bytes = contents.entry(input.index).or_default();
            bytes.resize(bytes.len().max(input.size()), 0);
            for (position, value) in input.values.iter().enumerate() {
                bytes[input.bytes_of(position)]
                    .copy_from_slice(&value.to_le_bytes()[..input.scalar.size()]);
            }
        }
    }
    let mut group_size = test.triple("local_size", 1)?;
    for erratum in errata {
        match erratum {
            Erratum::Overrun => contents
                .values_mut()
                .for_each(|bytes| bytes.extend([UNWRITTEN; SPARE_BYTES])),
            Erratum::Race => group_size = Some([1; 3]),
            Erratum::Value { .. } | Erratum::Undefined(_) => {}
        }
    }
    let upload = |(index, bytes): (usize, Vec<u8>)| Ok((index, stream.upload(&bytes)?));
    let buffers = contents
        .into_iter()
        .map(upload)
        .collect::<Result<BTreeMap<_, _>>>()?;
    arguments.extend(
        buffers
            .iter()
            .map(|(&index, buffer)| (index, buffer.into())),
    );

    let mut grid = Grid::from(test.triple("global_size", 1)?.unwrap_or([1; 3]));
    if let Some(offset) = test.triple("global_offset", 0)? {
        grid = grid.with_offset(offset);
    }
    if let Some(size) = group_size {
        grid = grid.with_group_size(size);
    }
    let kernel = module.kernel(test.get("kernel_name").context("no kernel_name")?)?;
    stream.launch(&kernel, grid, arguments.into_values().collect::<Vec<_>>())?;
    stream.synchronize()?;
    (outputs.iter())
        .try_for_each(|output| check(output, &stream.download(&buffers[&output.index])?, errata))
}

fn check(output: &Argument, bytes: &[u8], errata: &[Erratum]) -> Result<()> {
    let scalar = output.scalar;
    let is = |bits, text| scalar.literal(text).is_ok_and(|literal| literal == bits);
    for (position, &expected) in output.values.iter().enumerate() {
        let found = bytes[output.bytes_of(position)].iter();
        let found = found.rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let corrected = errata.iter().any(|erratum| match erratum {
            Erratum::Value { wrong, right } => is(expected, wrong) && is(found, right),
            Erratum::Undefined(value) => is(expected, value),
            _ => false,
        });
        ensure!(
            corrected || scalar.accepts(found, expected, output.tolerance),
            "wrong value {position} of argument {}: {} instead of {}",
            output.index,
            scalar.show(found),
            scalar.show(expected)
        );
    }
    Ok(())
}

fn by_value(input: &Argument) -> Result<Arg<'static>> {
    macro_rules! of {
        ($convert:expr) => {
            of!($convert, 2, 3, 4, 8, 16)
        };
        ($convert:expr, $($count:literal),*) => {
            match input.values.len() {
                1 => $convert(input.values[0]).into(),
                $($count => std::array::from_fn::<_, $count, _>(|at| $convert(input.values[at])).into(),)*
                count => bail!("there is no vector of {count}"),
            }
        };
    }
    Ok(match input.scalar {
        Scalar::Int { size: 1, .. } => of!(|bits| bits as u8),
        Scalar::Int { size: 2, .. } => of!(|bits| bits as u16),
        Scalar::Int { size: 4, .. } => of!(|bits| bits as u32),
        Scalar::Int { .. } => of!(std::convert::identity::<u64>),
        Scalar::Float { size: 2 } => of!(|bits| f16::from_bits(bits as u16)),
        Scalar::Float { size: 4 } => of!(|bits| f32::from_bits(bits as u32)),
        Scalar::Float { .. } => of!(f64::from_bits),
    })
}
