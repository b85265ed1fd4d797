//! Compiles kernels, and keeps them for later launches.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use cubecl_core::ir::DeviceProperties;
use cubecl_core::{VulkanCompilationOptions, WgpuCompilationOptions};
use cubecl_environment::backtrace::BackTrace;
use cubecl_server::compiler::{CompilationError, Compiler};
use cubecl_server::id::KernelId;
use cubecl_server::kernel::{BufferIOAttr, CubeKernel, define_kernel};
use cubecl_server::server::{LaunchError, ResourceLimitError, ServerUtilities};
use cubecl_server::validation;
use cubecl_spirv::SpirvCompiler;
use rspirv::binary::{Assemble, Disassemble};
use rspirv::dr::Module;
use ze_safe::Stream;

use super::errors;
use crate::driver;
use crate::properties::MAX_VECTOR_SIZE;
use crate::rewrite::{Parameters, Target, protect_signs, rewrite};

/// The variable that names a folder into which each kernel's SPIR-V is written.
const DUMP_FOLDER: &str = "CUBECL_ZE_DUMP";

/// The room for shapes and strides is a multiple of this many words, so that tensors of similar
/// ranks share a build.
const SHAPE_WORDS_STEP: usize = 8;

/// A kernel that CubeCL has compiled.
#[derive(Debug)]
pub(super) struct Compiled {
    name: String,
    cube_dim: [u32; 3],
    io: Option<Vec<BufferIOAttr>>,
    buffers: usize,
    vulkan: Arc<Module>,
    /// Shapes are passed by value, and CubeCL doesn't fix their number when it compiles. So a launch
    /// with more of them than any before needs another build. So does the first indirect launch.
    builds: Vec<Arc<Build>>,
}

#[derive(Debug)]
pub(super) struct Build {
    pub kernel: ze_safe::Kernel,
    pub parameters: Parameters,
    /// The number of units in a cube.
    pub units: usize,
    /// Whether the kernel reads and writes each of its buffers.
    pub io: Option<Vec<BufferIOAttr>>,
    is_indirect: bool,
}

impl Compiled {
    pub fn new(
        kernel: &dyn CubeKernel,
        id: &KernelId,
        device: &DeviceProperties,
    ) -> Result<Self, LaunchError> {
        validation::validate_cube_dim(device, id)?;
        validation::validate_units(device, id)?;
        if let Some(source) = kernel.source() {
            let (name, language) = (kernel.name(), source.lang);
            return Err(unsupported(name, &format!("it is {language} source code")).into());
        }
        let definition = define_kernel(kernel)?;
        let name = definition.settings.kernel_name.clone();
        let cube_dim = definition.settings.cube_dim;
        let spirv = catching_panics(&name, || {
            protect_signs(&definition);
            SpirvCompiler.compile(definition, &options())
        })?;
        let vulkan = spirv.module;
        Ok(Self {
            vulkan: vulkan.ok_or_else(|| unsupported(&name, "CubeCL returned no module"))?,
            name,
            cube_dim: [cube_dim.x, cube_dim.y, cube_dim.z],
            io: spirv.io,
            buffers: spirv.bindings.len(),
            builds: Vec::new(),
        })
    }

    /// Returns a build that has room for this many words of shapes and strides.
    pub fn build(
        &mut self,
        shape_words: usize,
        is_indirect: bool,
        stream: &Stream,
        utilities: &ServerUtilities,
    ) -> Result<Arc<Build>, LaunchError> {
        let has_room = |build: &Build| !(1..shape_words).contains(&build.parameters.shape_words);
        let fits = |build: &&Arc<Build>| build.is_indirect == is_indirect && has_room(build);
        if let Some(build) = self.builds.iter().find(fits) {
            return Ok(build.clone());
        }
        let (name, device) = (&self.name, &utilities.properties);
        let target = Target {
            name,
            cube_dim: self.cube_dim,
            plane_size: device.hardware.plane_size_max,
            has_matrix_units: !device.features.matmul.cmma.is_empty(),
            is_indirect,
            buffers: self.buffers,
            shape_words: shape_words.max(1).next_multiple_of(SHAPE_WORDS_STEP),
        };
        let rewritten = catching_panics(name, || {
            rewrite(Module::clone(&self.vulkan), target).map_err(|it| unsupported(name, &it))
        })?;
        let requested = rewritten.shared_bytes as usize;
        let max = device.hardware.max_shared_memory_size;
        if requested > max {
            let backtrace = BackTrace::default();
            return Err(LaunchError::from(ResourceLimitError::SharedMemory {
                requested,
                max,
                backtrace,
            }));
        }
        let buffers = self.buffers + usize::from(is_indirect);
        self.check_argument_size(buffers, rewritten.parameters, stream)?;

        let logger = &utilities.logger;
        if logger.compilation_source_activated() {
            let listing = rewritten.module.disassemble();
            logger.log_compilation(&format!("[Compiling kernel] {name}\n{listing}"));
        } else if logger.compilation_activated() {
            logger.log_compilation(&format!("[Compiling kernel] {name}"));
        }
        let words = rewritten.module.assemble();
        let bytes = bytemuck::cast_slice(&words);
        dump(name, bytes)?;
        let kernel = driver::parse_kernel(bytes)
            .and_then(|spirv| stream.context().module(&spirv)?.kernel(name))
            .map_err(|error| errors::from_build(stream, name, error))?;
        let build = Arc::new(Build {
            kernel,
            parameters: rewritten.parameters,
            units: self.cube_dim.iter().product::<u32>() as usize,
            io: self.io.clone(),
            is_indirect,
        });
        Ok(self.builds.push_mut(build).clone())
    }

    fn check_argument_size(
        &self,
        buffers: usize,
        sizes: Parameters,
        stream: &Stream,
    ) -> Result<(), LaunchError> {
        let bytes = (buffers + sizes.scalar_words + sizes.shape_words) * size_of::<u64>();
        let device = stream.context().device();
        let max = device.properties().module.max_arguments_size as usize;
        if bytes <= max {
            return Ok(());
        }
        let reason = format!(
            "its arguments take {bytes} bytes with their shapes, and {} allows {max}",
            device.name()
        );
        Err(unsupported(&self.name, &reason).into())
    }
}

fn options() -> WgpuCompilationOptions {
    WgpuCompilationOptions {
        supports_u64: true,
        supports_vulkan_compiler: true,
        supports_msl_compiler: false,
        vulkan: VulkanCompilationOptions {
            // Without this, `cubecl-spirv` gives shared variables the wrong type.
            supports_explicit_smem: true,
            supports_long_vectors: true,
            max_spirv_version: (1, 4),
            max_vector_size: MAX_VECTOR_SIZE,
            // Above this size, the parameters would move to a uniform buffer.
            push_constant_size: usize::MAX,
            ..VulkanCompilationOptions::default()
        },
    }
}

/// `cubecl-spirv` panics at some of what it can't compile. That would leave the launch's outputs
/// unwritten, with no failure to show for it.
fn catching_panics<T>(
    kernel: &str,
    compile: impl FnOnce() -> Result<T, CompilationError>,
) -> Result<T, CompilationError> {
    panic::catch_unwind(AssertUnwindSafe(compile)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or_else(|| payload.downcast_ref::<&str>().copied());
        let message = message.unwrap_or("no message");
        Err(CompilationError::Generic {
            reason: format!("compiling the kernel `{kernel}` panicked: {message}"),
            backtrace: BackTrace::default(),
        })
    })
}

fn unsupported(kernel: &str, reason: &(impl ToString + ?Sized)) -> CompilationError {
    CompilationError::UnsupportedInstruction {
        reason: format!(
            "cannot compile the kernel `{kernel}`: {}",
            reason.to_string()
        ),
        backtrace: BackTrace::default(),
    }
}

fn dump(kernel: &str, bytes: &[u8]) -> Result<(), CompilationError> {
    let Some(folder) = env::var_os(DUMP_FOLDER).filter(|it| !it.is_empty()) else {
        return Ok(());
    };
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    let path = Path::new(&folder).join(format!("{kernel:.100}-{:016x}.spv", hasher.finish()));
    let written = fs::create_dir_all(&folder).and_then(|()| fs::write(&path, bytes));
    written.map_err(|error| CompilationError::Generic {
        reason: format!("cannot write {} for {DUMP_FOLDER}: {error}", path.display()),
        backtrace: BackTrace::default(),
    })
}
