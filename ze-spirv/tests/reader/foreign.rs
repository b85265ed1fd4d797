//! The wrong kind of file is named, with what to do about it.

use spirv::{AddressingModel, ExecutionModel, Op};
use ze_spirv::{ErrorKind, Module};

use crate::builder::Builder;
use crate::{assert_refused, file};

#[test]
fn opencl_c_is_recognised_in_any_encoding() {
    let source = String::from_utf8(file("plain.cl")).unwrap();
    let windows = format!("\u{feff}// café\n{source}").replace('\n', "\r\n");
    let mut encodings = vec![[b"// caf\xe9\n", source.as_bytes(), b"\0"].concat()];
    for text in [source, windows] {
        encodings.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        encodings.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        encodings.push(text.into_bytes());
    }
    for bytes in encodings {
        assert_refused(&bytes, ErrorKind::Source, "this is OpenCL C source code");
    }
}

#[test]
fn other_files_are_named() {
    use ErrorKind::*;
    let cases: [(&[u8], _, _); 15] = [
        (b"", Empty, "empty"),
        (
            b"; a kernel (ours)\n OpCapability Kernel",
            Assembly,
            "spirv-as",
        ),
        (b"BC\xc0\xde\x35\x14\0\0", Llvm, "LLVM bitcode"),
        (b"\xde\xc0\x17\x0b\0\0\0\0", Llvm, "LLVM bitcode"),
        (b"; ModuleID = 'k'\n; kernel (", Llvm, "LLVM IR text"),
        (b"\x7fELF\x02\x01\x01\0", NativeBinary, "ELF"),
        (b"!<arch>\n64.12.55.8/", NativeBinary, "fat binary"),
        (b"#version 450\nvoid main() {}", Source, "shader source"),
        (b"__global__ void kernel() {}", Source, "CUDA"),
        (&file("sycl/kernels.cpp"), Source, "SYCL source"),
        (b"\x1f\x8b\x08\0", NotSpirv, "compressed"),
        (b"version https://git-lfs", NotSpirv, "git lfs pull"),
        (b"kernels/saxpy.spv", NotSpirv, "the name of a file"),
        (b"404: Not Found", NotSpirv, "this is text"),
        (&[0; 64], NotSpirv, "03 02 23 07"),
    ];
    for (bytes, kind, phrase) in cases {
        assert_refused(bytes, kind, phrase);
    }
}

#[test]
fn a_shader_is_refused() {
    let logical = Builder::with_addressing(AddressingModel::Logical);
    assert_refused(&logical.bytes(), ErrorKind::Shader, "Vulkan");

    let mut b = Builder::new();
    let main = b.function(&[], |_, _| {});
    let model = ExecutionModel::GLCompute as u32;
    b.text(Op::EntryPoint, &[model, main], "main");
    assert_refused(&b.bytes(), ErrorKind::Shader, "Vulkan");
}

#[test]
fn a_future_version_is_refused() {
    let mut b = Builder::new();
    b.words[1] = 0x0002_0000;
    assert_refused(&b.bytes(), ErrorKind::UnsupportedVersion, "SPIR-V 2.0");
}

#[test]
fn an_error_says_what_it_found_and_then_what_to_do() {
    assert_eq!(
        Module::parse(b"BC\xc0\xde").unwrap_err().to_string(),
        "expected a SPIR-V module, but this is LLVM bitcode\n  \
         help:   translate it: `llvm-spirv kernel.bc -o kernel.spv`"
    );
}
