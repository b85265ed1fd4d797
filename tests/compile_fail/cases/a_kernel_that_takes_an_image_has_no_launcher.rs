ze_macros::include_kernels!("../../../kernels/reader/signatures.spv");

fn main() {
    let _ = SignaturesKernels::opaque;
}
