//! Builds modules from SPIR-V, and loads them from native binaries.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use ze_sys::*;

use super::{Context, Device, Driver, Handle, enumerate, query, text};
use crate::report::diagnosis::TOO_MUCH_LOCAL_MEMORY;
use crate::types::{Error, Result, make};

/// One SPIR-V module of a build, with its specialisation constants.
pub(crate) struct SpirvInput {
    /// Stored as words for alignment, because drivers read the module in place.
    words: Vec<u32>,
    len: usize,
    ids: Vec<u32>,
    /// The constants' values. From each, the driver reads as many bytes as the constant's type has,
    /// starting with the least significant.
    values: Vec<u64>,
}

impl SpirvInput {
    pub(crate) fn new(spirv: &[u8], constants: &[(u32, u64)]) -> Self {
        let mut words = vec![0; spirv.len().div_ceil(4)];
        bytemuck::cast_slice_mut(&mut words)[..spirv.len()].copy_from_slice(spirv);
        let (ids, values) = constants.iter().copied().unzip();
        Self {
            words,
            len: spirv.len(),
            ids,
            values,
        }
    }
}

/// A module that is ready to run on one device.
pub(crate) struct Module {
    pub(super) context: Arc<Context>,
    pub(super) handle: Handle<_ze_module_handle_t>,
    pub(crate) device: Arc<Device>,
}

impl Module {
    /// Compiles and links SPIR-V, and returns the module with its build log.
    ///
    /// # Safety
    /// The inputs are trusted to be valid SPIR-V. The driver's compiler doesn't fully validate them.
    pub(crate) unsafe fn build(
        context: &Arc<Context>,
        device: &Arc<Device>,
        inputs: &[SpirvInput],
        flags: &CStr,
    ) -> Result<(Self, String)> {
        let address = |value| ptr::from_ref::<u64>(value).cast::<c_void>();
        let mut values: Vec<Vec<_>> = inputs
            .iter()
            .map(|input| input.values.iter().map(address).collect())
            .collect();
        let constants: Vec<_> = (inputs.iter().zip(&mut values))
            .map(|(input, values)| ze_module_constants_t {
                numConstants: input.ids.len() as u32,
                pConstantIds: input.ids.as_ptr(),
                pConstantValues: values.as_mut_ptr(),
            })
            .collect();
        let mut constants: Vec<_> = (constants.iter())
            .map(|it| match it.numConstants {
                0 => ptr::null(),
                _ => ptr::from_ref(it),
            })
            .collect();
        let sizes: Vec<_> = inputs.iter().map(|input| input.len).collect();
        let mut starts: Vec<_> = inputs.iter().map(|it| it.words.as_ptr().cast()).collect();
        let mut all_flags = vec![flags.as_ptr(); inputs.len()];

        let mut desc = ze_module_desc_t {
            format: ZE_MODULE_FORMAT_IL_SPIRV,
            inputSize: sizes.first().copied().unwrap_or_default(),
            pInputModule: starts.first().copied().unwrap_or_default(),
            pBuildFlags: flags.as_ptr(),
            pConstants: constants.first().copied().unwrap_or_default(),
            ..Default::default()
        };
        let program = ze_module_program_exp_desc_t {
            count: inputs.len() as u32,
            inputSizes: sizes.as_ptr(),
            pInputModules: starts.as_mut_ptr(),
            pBuildFlags: all_flags.as_mut_ptr(),
            pConstants: constants.as_mut_ptr(),
            ..Default::default()
        };
        if inputs.len() > 1 {
            if !context.driver.has_extension(ZE_MODULE_PROGRAM_EXP_NAME) {
                let needs = "a driver with ZE_experimental_module_program";
                return Err(Error::unsupported("linking modules", needs));
            }
            desc.pNext = ptr::from_ref(&program).cast();
        }
        // SAFETY: `desc` points at `inputs` and the locals above, each array as long as its count.
        unsafe { Self::create(context, device, &desc) }
    }

    /// Loads a native binary.
    ///
    /// # Safety
    /// `binary` was produced by [`binary`](Self::binary), or is otherwise trusted. Drivers don't
    /// fully validate it.
    pub(crate) unsafe fn load(
        context: &Arc<Context>,
        device: &Arc<Device>,
        binary: &[u8],
    ) -> Result<Self> {
        let desc = ze_module_desc_t {
            format: ZE_MODULE_FORMAT_NATIVE,
            inputSize: binary.len(),
            pInputModule: binary.as_ptr(),
            pBuildFlags: c"".as_ptr(),
            ..Default::default()
        };
        // SAFETY: `desc` points at `binary`, and at a static string.
        unsafe { Self::create(context, device, &desc) }.map(|(module, _)| module)
    }

    /// # Safety
    /// The pointers in `desc` are valid.
    unsafe fn create(
        context: &Arc<Context>,
        device: &Arc<Device>,
        desc: &ze_module_desc_t,
    ) -> Result<(Self, String)> {
        let (driver, mut log) = (&context.driver, ptr::null_mut());
        let target = context.device_handle(device)?;
        // SAFETY: the caller guarantees that `desc` is valid, and the call writes two handles.
        let handle = Handle::create(|out| unsafe {
            call!(
                driver,
                zeModuleCreate(context.handle.0, target, desc, out, &mut log)
            )
        });
        let log = BuildLog(driver, log).read();
        let module = Self {
            handle: handle.map_err(|error| build_error(error, &log))?,
            context: Arc::clone(context),
            device: Arc::clone(device),
        };
        let log = log?;
        module.check_imports()?;
        Ok((module, log))
    }

    /// Fails if the module has unresolved imports. Drivers build such a module successfully, and
    /// fail only when it is used. Linking it with itself makes them report the missing symbols now.
    fn check_imports(&self) -> Result<()> {
        let (driver, mut module, mut log) = (&self.context.driver, self.handle.0, ptr::null_mut());
        // SAFETY: `query` passes a valid pointer for the result.
        let properties: ze_module_properties_t =
            query(|out| unsafe { call!(driver, zeModuleGetProperties(module, out)) })?;
        if properties.flags & ZE_MODULE_PROPERTY_FLAG_IMPORTS == 0 {
            return Ok(());
        }
        // SAFETY: the array holds one module, and the call writes a handle.
        let linked =
            unsafe { call!(driver, zeModuleDynamicLink(1, &mut module, &mut log)) }.check();
        let log = BuildLog(driver, log).read();
        linked.map_err(|error| build_error(error, &log))?;
        log.map(drop)
    }

    pub(crate) fn binary(&self) -> Result<Vec<u8>> {
        let (driver, module) = (&self.context.driver, self.handle.0);
        // SAFETY: `enumerate` passes a null buffer, or one with room for the size.
        enumerate(|size, out| unsafe { call!(driver, zeModuleGetNativeBinary(module, size, out)) })
    }

    pub(crate) fn kernel_names(&self) -> Result<Vec<String>> {
        let (driver, module) = (&self.context.driver, self.handle.0);
        // SAFETY: `enumerate` passes a null array, or one with room for the count.
        let names =
            enumerate(|n, out| unsafe { call!(driver, zeModuleGetKernelNames(module, n, out)) })?;
        let names = names.into_iter().filter(|name| !name.is_null());
        // SAFETY: the driver returned C strings, which stay valid as long as the module.
        let names = names.map(|name| unsafe { CStr::from_ptr(name) });
        Ok(names.map(|it| it.to_string_lossy().into_owned()).collect())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: each kernel holds an `Arc` of its module, so none is left.
        unsafe {
            release!(self.context.driver, zeModuleDestroy(self.handle.0), on_failure_leak_parent: self.context)
        };
    }
}

/// The log of a build, or null if the driver made none.
struct BuildLog<'a>(&'a Driver, ze_module_build_log_handle_t);

impl BuildLog<'_> {
    fn read(&self) -> Result<String> {
        let Self(driver, log) = *self;
        if log.is_null() {
            return Ok(String::new());
        }
        // SAFETY: `enumerate` passes a null buffer, or one with room for the size.
        let characters = enumerate(|size, out| unsafe {
            call!(driver, zeModuleBuildLogGetString(log, size, out))
        })?;
        Ok(text(&characters).trim().to_owned())
    }
}

impl Drop for BuildLog<'_> {
    fn drop(&mut self) {
        if !self.1.is_null() {
            // SAFETY: this value is the only owner of the log's handle.
            unsafe { release!(self.0, zeModuleBuildLogDestroy(self.1)) };
        }
    }
}

/// Turns a driver error into [`Error::Build`] if the module itself was rejected, which is when
/// there is a log or the code says so. Other errors are returned unchanged. A log that could not be
/// read counts as empty, unless the device was lost then.
fn build_error(error: Error, log: &Result<String>) -> Error {
    let log = match log {
        Err(loss @ Error::DeviceLost(_)) => return loss.clone(),
        log => log.as_deref().unwrap_or(""),
    };
    let rejected = |log: String| make::rejected_build("a module", log);
    // Intel's driver reports a kernel with too much local memory as a lack of device memory.
    if let Error::OutOfMemory { detail } = &error
        && let Some(text) = [log, detail]
            .into_iter()
            .find(|it| it.contains(TOO_MUCH_LOCAL_MEMORY))
    {
        return rejected(text.to_owned());
    }
    let Error::Driver { call, code, detail } = &error else {
        return error;
    };
    let code = ze_result_t(*code);
    let is_build_failure = matches!(
        code,
        ZE_RESULT_ERROR_MODULE_BUILD_FAILURE
            | ZE_RESULT_ERROR_MODULE_LINK_FAILURE
            | ZE_RESULT_ERROR_INVALID_NATIVE_BINARY
            // The driver has no compiler.
            | ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE
    );
    match log {
        "" if is_build_failure => rejected(format!("{call} failed with {code:?}\n{detail}")),
        "" => error,
        log => rejected(log.to_owned()),
    }
}
