use ze_macros::include_kernels;

include_kernels!("missing.spv");
include_kernels!("../../../kernels");
include_kernels!("../../../kernels/saxpy.cl");
include_kernels!("../../../kernels/cpu/library.spv");
include_kernels!(saxpy.spv);
include_kernels!(concat!(env!("NO_SUCH_VARIABLE"), "/saxpy.spv"));
include_kernels!("../../../kernels/saxpy.spv", run = "sapxy");
include_kernels!("../../../kernels/saxpy.spv", load = "saxpy");
include_kernels!("../../../kernels/saxpy.spv", a = "saxpy", b = "saxpy");

fn main() {}
