//! Rewrites the Vulkan SPIR-V of `cubecl-spirv` to the OpenCL flavour, which Level Zero takes.
//!
//! Each pass is a file, and [`rewrite`] gives their order. The passes expect only what
//! `cubecl-spirv` writes, not any Vulkan module. The last one refuses whatever it doesn't know, so
//! nothing that the others missed reaches the driver.

mod barriers;
mod bfloat16;
mod built_ins;
mod editor;
mod finish;
mod math;
mod matrices;
mod parameters;
mod planes;
mod pointers;
mod printf;
mod requirements;
mod shared_memory;
mod signs;
mod types;

use rspirv::dr::Module;

use self::editor::Editor;
pub(crate) use self::editor::Unsupported;
pub(crate) use self::matrices::MAX_ROWS;
pub(crate) use self::parameters::Parameters;
pub(crate) use self::pointers::MAX_ALIGNMENT;
pub(crate) use self::signs::protect_signs;

/// What a kernel is rewritten for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target<'a> {
    pub name: &'a str,
    pub cube_dim: [u32; 3],
    pub plane_size: u32,
    pub has_matrix_units: bool,
    /// Whether the cube count is in a buffer, which then is the kernel's first parameter.
    pub is_indirect: bool,
    /// The number of buffers that the kernel takes.
    pub buffers: usize,
    /// How many 64-bit words the parameter with the tensors' shapes and strides has to hold.
    pub shape_words: usize,
}

impl Target<'_> {
    /// The number of units in a cube.
    fn units(&self) -> u32 {
        self.cube_dim.iter().product()
    }
}

/// A kernel in the OpenCL flavour. Its work-groups have one dimension.
#[derive(Debug)]
pub(crate) struct Rewritten {
    pub module: Module,
    pub parameters: Parameters,
    pub shared_bytes: u32,
}

pub(crate) fn rewrite(module: Module, target: Target) -> Result<Rewritten, Unsupported> {
    let editor = &mut Editor::new(module)?;

    // These read Vulkan's decorations, and the last of them removes those.
    built_ins::lower(editor, target)?;
    let mut shared_bytes = shared_memory::merge(editor)?;
    let parameters = parameters::declare(editor, target.buffers, target.shape_words)?;
    pointers::lower(editor)?;

    printf::lower(editor)?;
    shared_bytes = shared_bytes.saturating_add(matrices::lower(editor, target)?);
    bfloat16::emulate(editor)?;
    math::lower(editor)?;
    planes::lower(editor, target)?;
    barriers::lower(editor)?;

    Ok(Rewritten {
        module: finish::finish(editor, target.name, target.units(), target.plane_size)?,
        parameters,
        shared_bytes,
    })
}
