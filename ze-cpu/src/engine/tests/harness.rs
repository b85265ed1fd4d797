//! Runs kernels straight on the engine, with no driver around it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::engine::{
    Argument, Checks, IndirectAccess, Kernel, Launch, MemoryMap, Program, Region, Source,
};

/// The bytes of a module in `kernels/`.
pub fn spirv(name: &str) -> Vec<u8> {
    let path = format!("{}/../kernels/{name}.spv", env!("CARGO_MANIFEST_DIR"));
    std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// The tests run with every optional check on, unless they choose otherwise.
pub fn all_checks() -> Checks {
    "all".parse().unwrap()
}

/// Builds a module, some of whose kernels may be refused.
pub fn build_module(spirv: &[u8], checks: Checks) -> Result<Program, String> {
    let constants = &[];
    Program::build(&[Source { spirv, constants }], checks).map_err(|error| error.to_string())
}

/// Builds a module, and fails if any of its kernels is refused.
pub fn build(spirv: &[u8]) -> Result<Program, String> {
    let program = build_module(spirv, all_checks())?;
    let mut entry_points = program.entry_points().iter();
    let refusal = entry_points.find_map(|it| Some(it.kernel.as_ref().err()?.to_string()));
    refusal.map_or(Ok(program), Err)
}

/// A number that can be put in a buffer or passed by value.
pub trait Number: Copy {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Number for $number {
            fn to_word(self) -> u64 {
                self.to_le_bytes().iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
            }

            fn from_word(word: u64) -> Self {
                Self::from_le_bytes(*word.to_le_bytes().first_chunk().unwrap())
            }
        }
    )*};
}
numbers!(u8, u16, u32, u64, i32, i64, f32, f64);

pub fn value<T: Number>(number: T) -> Argument {
    Argument::Value(number.to_word().to_le_bytes()[..size_of::<T>()].into())
}

pub fn pointer(address: u64) -> Argument {
    let length = None;
    Argument::Pointer { address, length }
}

pub struct Buffer(pub Arc<Region>);

impl Buffer {
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    pub fn argument(&self) -> Argument {
        pointer(self.address())
    }

    pub fn read<T: Number>(&self) -> Vec<T> {
        let offsets = (0..self.0.size()).step_by(size_of::<T>());
        let words = offsets.map(|offset| self.0.bytes().load(offset, size_of::<T>()));
        words.map(T::from_word).collect()
    }
}

/// A program, with the memory and settings of its launches.
pub struct Rig {
    pub program: Program,
    pub memory: MemoryMap,
    pub indirect_access: IndirectAccess,
    pub cancel: AtomicBool,
    pub seed: Option<u64>,
    pub global_offset: [u32; 3],
}

impl Rig {
    pub fn new(program: Program) -> Self {
        Self {
            program,
            memory: MemoryMap::default(),
            indirect_access: IndirectAccess::default(),
            cancel: AtomicBool::new(false),
            seed: None,
            global_offset: [0; 3],
        }
    }

    pub fn load(name: &str) -> Self {
        Self::load_with(name, all_checks())
    }

    pub fn load_with(name: &str, checks: Checks) -> Self {
        Self::new(build_module(&spirv(name), checks).unwrap_or_else(|log| panic!("{name}: {log}")))
    }

    /// Runs a test on three builds of one source: by clang at `-O2`, by clang at `-O0` and by
    /// ocloc. Each runs with and without the optional checks.
    pub fn with_each_build(name: &str, test: impl Fn(Self)) {
        for build in [
            name,
            &format!("builds/{name}-O0"),
            &format!("builds/{name}-ocloc"),
        ] {
            println!("{build}");
            for checks in [Checks::default(), all_checks()] {
                test(Self::load_with(&format!("cpu/{build}"), checks));
            }
        }
    }

    pub fn upload<T: Number>(&self, numbers: &[T]) -> Buffer {
        let region = Region::for_variable(size_of_val(numbers));
        for (index, number) in numbers.iter().enumerate() {
            (region.bytes()).store(index * size_of::<T>(), size_of::<T>(), number.to_word());
        }
        self.memory.insert(region.clone());
        Buffer(region)
    }

    pub fn zeros<T: Number>(&self, count: usize) -> Buffer {
        self.upload(&vec![T::from_word(0); count])
    }

    pub fn kernel(&self, name: &str) -> &Kernel {
        let mut entry_points = self.program.entry_points().iter();
        let entry_point = entry_points.find(|it| it.name == name).expect(name);
        (entry_point.kernel.as_ref()).unwrap_or_else(|log| panic!("{log}"))
    }

    /// Gives the report of a fault.
    pub fn launch(
        &self,
        kernel: &Kernel,
        group_count: [u32; 3],
        group_size: [u32; 3],
        arguments: &[Argument],
    ) -> Result<(), String> {
        let launch = Launch {
            arguments,
            group_size,
            group_count,
            global_offset: self.global_offset,
            memory: &self.memory,
            indirect_access: self.indirect_access,
            cancel: &self.cancel,
            seed: self.seed,
            printer: &StandardOutput,
        };
        kernel.run(&launch).map_err(|fault| fault.to_string())
    }

    /// Launches `groups` groups of `size` work items.
    pub fn try_run(
        &self,
        name: &str,
        [groups, size]: [u32; 2],
        arguments: &[Argument],
    ) -> Result<(), String> {
        self.launch(self.kernel(name), [groups, 1, 1], [size, 1, 1], arguments)
    }

    #[track_caller]
    pub fn run(&self, name: &str, grid: [u32; 2], arguments: &[Argument]) {
        if let Err(report) = self.try_run(name, grid, arguments) {
            panic!("{report}");
        }
    }

    /// Runs a kernel whose first argument is a buffer of `count` results, and gives those.
    #[track_caller]
    pub fn results<T: Number>(
        &self,
        name: &str,
        grid: [u32; 2],
        count: usize,
        rest: &[Argument],
    ) -> Vec<T> {
        let results = self.zeros::<T>(count);
        self.run(name, grid, &[&[results.argument()], rest].concat());
        results.read()
    }
}

#[track_caller]
pub fn assert_mentions(report: &str, parts: &[&str]) {
    for part in parts {
        assert!(report.contains(part), "`{part}` is not in:\n{report}");
    }
}

#[derive(Debug)]
struct StandardOutput;

impl crate::engine::Printer for StandardOutput {
    fn print(&self, text: &[u8]) -> bool {
        std::io::Write::write_all(&mut std::io::stdout(), text).is_ok()
    }
}
