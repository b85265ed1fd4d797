//! Just enough of OpenCL to run a workload on Oclgrind, which takes its settings from the
//! environment. Nothing is released, as the program ends soon.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use crate::timing::best_time;
use crate::workloads::Workload;

const LIBRARY: &str = "/usr/lib/oclgrind/liboclgrind-rt.so";
const DEVICE_TYPE_ALL: u64 = 0xFFFF_FFFF;
const MEM_COPY_HOST_PTR: u64 = 1 << 5;

type Handle = *mut c_void;
/// A pointer argument that OpenCL allows to be null.
type Optional = *const c_void;
const NONE: Optional = null();

pub struct Oclgrind {
    library: ManuallyDrop<Library>,
    context: Handle,
    queue: Handle,
    program: Handle,
}

/// Calls a function that has these argument types, and returns an error if the call fails.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let name = stringify!($name);
        let function = $library.get::<unsafe extern "C" fn($($type),*) -> $result>(name.as_bytes())?;
        let result = function($($argument),*);
        ensure!(result.is_success(), "{name} failed with {result:?}");
        result
    }};
}

trait Status {
    fn is_success(&self) -> bool;
}

impl Status for i32 {
    fn is_success(&self) -> bool {
        *self == 0
    }
}

impl Status for Handle {
    fn is_success(&self) -> bool {
        !self.is_null()
    }
}

impl Oclgrind {
    pub fn build(source: &str) -> Result<Self> {
        let source = CString::new(source)?;
        let (mut platform, mut device) = (null_mut(), null_mut());
        // SAFETY: the types are those of OpenCL 1.2's header, and the library is never unloaded. Each
        // pointer is to one live value, with a count of one, or is null where OpenCL allows that.
        unsafe {
            let library =
                Library::new(LIBRARY).with_context(|| format!("cannot load {LIBRARY}"))?;
            let library = ManuallyDrop::new(library);
            call!(library, clGetPlatformIDs(1 => u32, &mut platform => *mut Handle, NONE => Optional) -> i32);
            call!(library, clGetDeviceIDs(
                platform => Handle, DEVICE_TYPE_ALL => u64, 1 => u32, &mut device => *mut Handle,
                NONE => Optional
            ) -> i32);
            let context = call!(library, clCreateContext(
                NONE => Optional, 1 => u32, &device => *const Handle, NONE => Optional,
                NONE => Optional, NONE => Optional
            ) -> Handle);
            let queue = call!(library, clCreateCommandQueue(
                context => Handle, device => Handle, 0 => u64, NONE => Optional
            ) -> Handle);
            let program = call!(library, clCreateProgramWithSource(
                context => Handle, 1 => u32, &source.as_ptr() => *const *const c_char,
                NONE => Optional, NONE => Optional
            ) -> Handle);
            call!(library, clBuildProgram(
                program => Handle, 1 => u32, &device => *const Handle, c"".as_ptr() => *const c_char,
                NONE => Optional, NONE => Optional
            ) -> i32);
            Ok(Self {
                library,
                context,
                queue,
                program,
            })
        }
    }

    pub fn run(&self, workload: &Workload, runs: usize) -> Result<(Duration, Vec<f32>)> {
        let Self {
            ref library,
            context,
            queue,
            program,
        } = *self;
        let name = CString::new(workload.name)?;
        let mut out = vec![0.0; workload.expected.len()];
        // SAFETY: as in `build`. Each size is that of the memory passed with it, the grid's arrays have
        // two dimensions, and the read blocks until `out` is written.
        unsafe {
            let kernel = call!(library, clCreateKernel(
                program => Handle, name.as_ptr() => *const c_char, NONE => Optional
            ) -> Handle);
            let mut buffers = Vec::new();
            for (index, data) in (0..).zip([&out, &workload.inputs[0], &workload.inputs[1]]) {
                let buffer = call!(library, clCreateBuffer(
                    context => Handle, MEM_COPY_HOST_PTR => u64, size_of_val(&data[..]) => usize,
                    data.as_ptr() => *const f32, NONE => Optional
                ) -> Handle);
                call!(library, clSetKernelArg(
                    kernel => Handle, index => u32, size_of::<Handle>() => usize, &buffer => *const Handle
                ) -> i32);
                buffers.push(buffer);
            }
            call!(library, clSetKernelArg(
                kernel => Handle, 3 => u32, size_of::<u32>() => usize, &workload.number => *const u32
            ) -> i32);
            let time = best_time(runs, || {
                call!(library, clEnqueueNDRangeKernel(
                    queue => Handle, kernel => Handle, 2 => u32, NONE => Optional,
                    workload.work_items.as_ptr() => *const usize,
                    workload.group_size.as_ptr() => *const usize,
                    0 => u32, NONE => Optional, NONE => Optional
                ) -> i32);
                call!(library, clFinish(queue => Handle) -> i32);
                Ok(())
            })?;
            call!(library, clEnqueueReadBuffer(
                queue => Handle, buffers[0] => Handle, 1 => u32, 0 => usize,
                size_of_val(&out[..]) => usize, out.as_mut_ptr() => *mut f32,
                0 => u32, NONE => Optional, NONE => Optional
            ) -> i32);
            Ok((time, out))
        }
    }
}
