//! Identifies the kinds of file that are often passed in place of SPIR-V.

use crate::error::{Error, ErrorKind};

/// How much of a text is looked at: enough to get past any licence header.
const SAMPLE_BYTES: usize = 1 << 16;

/// Says what `bytes` are, given that they don't start as SPIR-V does.
pub(super) fn identify(bytes: &[u8]) -> Error {
    let sample = &bytes[..bytes.len().min(SAMPLE_BYTES)];
    let (kind, found, help) = by_magic(sample)
        .or_else(|| Some(by_text(&ascii_part(sample)?)))
        .unwrap_or((ErrorKind::NotSpirv, "data of another kind", CHECK_PATH));
    let what = format!("expected a SPIR-V module, but this is {found}");
    Error::new(kind, what, help)
}

/// The kind of error, what was found, and what to do.
type Identification = (ErrorKind, &'static str, &'static str);

const CHECK_PATH: &str = "check that this is the compiler's `.spv` output, which starts with the \
                          bytes 03 02 23 07";
const LOAD_NATIVE: &str = "if it was compiled for a GPU, load it as a native binary; `ocloc` \
                           writes the SPIR-V beside it, as a `.spv` file";

fn by_magic(bytes: &[u8]) -> Option<Identification> {
    let starts_with = |magics: &[&[u8]]| magics.iter().any(|magic| bytes.starts_with(magic));
    Some(if starts_with(&[b"BC\xc0\xde", b"\xde\xc0\x17\x0b"]) {
        let help = "translate it: `llvm-spirv kernel.bc -o kernel.spv`";
        (ErrorKind::Llvm, "LLVM bitcode", help)
    } else if starts_with(&[b"\x7fELF"]) {
        let found = "a native binary (ELF)";
        (ErrorKind::NativeBinary, found, LOAD_NATIVE)
    } else if starts_with(&[b"!<arch>\n"]) {
        let found = "an archive of native binaries (a fat binary)";
        (ErrorKind::NativeBinary, found, LOAD_NATIVE)
    } else if starts_with(&[b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PK\x03\x04"]) {
        (ErrorKind::NotSpirv, "a compressed file", "unpack it first")
    } else {
        return None;
    })
}

/// The ASCII characters of a text, or `None` for binary data. Every keyword that is looked for is
/// ASCII, so dropping the zero and high bytes finds it in UTF-8, UTF-16 and UTF-32 alike.
fn ascii_part(bytes: &[u8]) -> Option<String> {
    let ascii = bytes.iter().filter(|it| matches!(it, 1..=0x7f));
    let text: String = ascii.copied().map(char::from).collect();
    let is_binary = |it: char| it.is_control() && !it.is_whitespace();
    (!text.is_empty() && !text.contains(is_binary)).then_some(text)
}

fn by_text(text: &str) -> Identification {
    let has_line = |starts: &[&str]| {
        let mut lines = text.lines().map(str::trim_start);
        lines.any(|line| starts.iter().any(|start| line.starts_with(start)))
    };
    let has_word = |wanted: &[&str]| {
        let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|word| wanted.contains(&word))
    };

    if has_line(&["; SPIR-V", "OpCapability ", "OpMemoryModel "]) {
        let help = "assemble it: `spirv-as --target-env spv1.2 kernel.spvasm -o kernel.spv`";
        (ErrorKind::Assembly, "SPIR-V assembly text", help)
    } else if has_line(&["; ModuleID", "target triple", "define spir_"]) {
        let help = "translate it: `llvm-as kernel.ll && llvm-spirv kernel.bc -o kernel.spv`";
        (ErrorKind::Llvm, "LLVM IR text", help)
    } else if has_line(&["version https://git-lfs"]) {
        let help = "fetch the file that it stands for: `git lfs pull`";
        (ErrorKind::NotSpirv, "a Git LFS pointer", help)
    } else if has_line(&["#version ", "@compute", "[numthreads"]) || has_word(&["__global__"]) {
        let help = "port the kernel to OpenCL C or SYCL, and compile that to SPIR-V";
        (ErrorKind::Source, "CUDA or shader source code", help)
    } else if text.contains("sycl::") || text.contains("sycl.hpp") {
        let help = "compile it: `icpx -fsycl -fsycl-device-only -fsycl-device-obj=spirv \
                    kernel.cpp -o kernel.spv`";
        (ErrorKind::Source, "SYCL source code", help)
    } else if has_word(&["kernel", "__kernel", "__global"]) && text.contains('(') {
        let help = "compile it: `clang -cl-std=CL2.0 -target spir64 -O2 -emit-llvm -c kernel.cl \
                    && llvm-spirv kernel.bc -o kernel.spv`, or use `ocloc compile`";
        (ErrorKind::Source, "OpenCL C source code", help)
    } else if text.trim_end().ends_with(".spv") && text.lines().count() == 1 {
        let help = "read the file, and pass its contents";
        (ErrorKind::NotSpirv, "the name of a file", help)
    } else {
        (ErrorKind::NotSpirv, "text", CHECK_PATH)
    }
}
