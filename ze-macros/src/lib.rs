//! Typed launchers for the kernels of a SPIR-V file, made at compile time. See [`include_kernels!`].

#![forbid(unsafe_code)]

mod expand;
mod file;
mod input;
mod names;
mod params;

use proc_macro::TokenStream;

/// Embeds a SPIR-V file, and defines a struct with one typed launcher for each of its kernels. A
/// wrong name, count or type is then a compile error.
///
/// ```
/// // kernel void saxpy(float a, global const float* x, global float* y, uint n)
/// ze_macros::include_kernels!("../../kernels/saxpy.spv");
///
/// fn run(stream: &ze_safe::Stream) -> ze_safe::Result<Vec<f32>> {
///     let kernels = SaxpyKernels::load(stream.context())?;
///     let x = stream.upload(&[1.0; 1024])?;
///     let y = stream.upload(&[2.0; 1024])?;
///     kernels.saxpy(stream, 1024, 3.0, &x, &y, 1024)?;
///     stream.download(&y)
/// }
/// ```
///
/// The path is relative to the file that it is written in, as for `include_bytes!`, and may be made
/// with `concat!` and `env!`. The crate is rebuilt when the file changes. It has to depend on
/// `ze-safe` under that name, with its default feature `half` if a kernel takes a `half`.
///
/// # The struct
/// It is private and named after the file, unless you declare it. A declaration can also name
/// launchers, which helps with mangled names.
///
/// ```
/// # #![doc = "The expansion passes the strictest lints."]
/// # #![forbid(unsafe_code, missing_docs, missing_debug_implementations)]
/// # ze_macros::include_kernels!(pub "../../kernels/typed/params.spv");
/// ze_macros::include_kernels! {
///     /// Vector arithmetic.
///     pub struct Blas = "../../kernels/saxpy.spv",
///     scale_and_add = "saxpy",
/// }
/// # fn main() {}
/// ```
///
/// | function | does |
/// |---|---|
/// | `load(&context)` | builds the module |
/// | `spirv()` | returns the embedded `Spirv` |
/// | `from_module(module)` | takes a module that you built from that |
/// | `module(&self)` | returns the `Module`, for its build log or its kernels' properties |
/// | `KERNEL(&self, on, grid, arguments…)` | launches on `&stream` or `Timed(&stream)`, records into `&mut recorder`, or takes any other `ze_safe::typed::Target` |
///
/// Use `from_module` to set build options, to build asynchronously, or to run the driver in this
/// process. The last of these needs you to mark the module as trusted:
///
/// ```
/// # ze_macros::include_kernels!("../../kernels/saxpy.spv");
/// # fn load(context: &ze_safe::Context) -> ze_safe::Result<SaxpyKernels> {
/// // SAFETY: `saxpy` touches only the first `n` elements, and we always pass the buffers' length.
/// let spirv = unsafe { SaxpyKernels::spirv()?.trusted() };
/// let module = context.module_builder(&spirv).flags("-ze-opt-disable").build()?;
/// let kernels = SaxpyKernels::from_module(module)?;
/// # Ok(kernels)
/// # }
/// ```
///
/// # Parameters
/// `Local`, `Null` and `Timed` are in `ze_safe::typed`.
///
/// | OpenCL C | Rust |
/// |---|---|
/// | `float`, `half`, `double` | `f32`, `half::f16`, `f64` |
/// | `int`, `uint`, … | `i32` or `u32`, … |
/// | `float4`, `int3`, … | `[f32; 4]`, `[i32; 3]`, …; in memory, a vector of three is an array of four |
/// | a struct | any `Pod` of its size |
/// | `global T*`, `constant T*` | `&Buffer<T, _>`, an `Option` of that, or `Null` |
/// | `global void*` | a buffer of any type |
/// | `global T* global*` | `&PointerTable` |
/// | `local T*` | `Local::<T>::new(len)` |
///
/// SPIR-V doesn't record whether an integer is signed, and can't tell `char*` from `void*`, so
/// either is accepted. If a module also records the source's types, the arguments must match those
/// exactly. `ocloc` records them, and so does `llvm-spirv
/// --preserve-ocl-kernel-arg-type-metadata-through-string`. Without that record, an optimiser may
/// have changed what a pointer points at; pass `&buffer.cast()?` for such a parameter. Parameters
/// have their names if clang was given `-cl-kernel-arg-info`.
///
/// A struct's size is checked by `cargo build`, and not by `cargo check`:
///
/// ```compile_fail,E0080
/// // kernel void structs(Affine by, global Affine* items), where `Affine` has 8 bytes
/// ze_macros::include_kernels!("../../kernels/typed/params.spv");
///
/// fn run(kernels: &ParamsKernels, stream: &ze_safe::Stream) -> ze_safe::Result<()> {
///     kernels.structs(stream, 1, [0u8; 12], ze_safe::typed::Null)
/// }
/// # std::hint::black_box(run as fn(_, _) -> _);
/// ```
///
/// A kernel that takes an image, a sampler or a pipe has no launcher, as the struct's docs say.
///
/// # Names
/// A kernel named like a keyword is `r#match`. Any character but an ASCII letter or digit becomes
/// `_`. A name that is reserved or already used, such as `self` or `load`, gets `_2`, or the next
/// free number.
#[proc_macro]
pub fn include_kernels(input: TokenStream) -> TokenStream {
    syn::parse(input)
        .and_then(|input| expand::kernels(&input))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
