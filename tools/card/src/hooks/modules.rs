//! Watches `zeModuleCreate`, to learn which SPIR-V each piece of machine code was built from.
//!
//! The call reaches the driver unchanged, and its result comes back unchanged.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::{mem, ptr, slice};

use ze_sys::*;

use crate::engine::constant_size;
use crate::kernels::{self, Input};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type GetBinary = unsafe extern "C" fn(ze_module_handle_t, *mut usize, *mut u8) -> ze_result_t;
type Create = unsafe extern "C" fn(
    ze_context_handle_t,
    ze_device_handle_t,
    *const ze_module_desc_t,
    *mut ze_module_handle_t,
    *mut ze_module_build_log_handle_t,
) -> ze_result_t;

const CREATE: &CStr = c"zeModuleCreate";
const GET_BINARY: &CStr = c"zeModuleGetNativeBinary";

/// The loader's own functions.
static LOADER: OnceLock<(Create, GetBinary)> = OnceLock::new();

/// A program that opens the loader at run time finds its functions with this.
///
/// The real `dlsym` resolves `RTLD_NEXT` from its return address, so this has to jump to it and
/// not call it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax", // aligns the stack for the call
        "call {choose}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        choose = sym choose_dlsym,
    )
}

unsafe extern "C" fn choose_dlsym(_library: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: the caller of `dlsym` gives a C string.
    if unsafe { CStr::from_ptr(name) } == CREATE {
        find_module_create
    } else {
        real_dlsym()
    }
}

fn real_dlsym() -> Dlsym {
    // SAFETY: glibc has had this version of `dlsym`, with this type, since it was ported to x86-64.
    unsafe {
        let found = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr());
        mem::transmute::<*mut c_void, Option<Dlsym>>(found)
    }
    .unwrap_or_else(|| stop!("the C library has no dlsym"))
}

unsafe extern "C" fn find_module_create(library: *mut c_void, _: *const c_char) -> *mut c_void {
    // SAFETY: the caller of `dlsym` gives a valid handle.
    match unsafe { functions_in(library) } {
        Some(functions) if LOADER.get_or_init(|| functions).0 as usize == functions.0 as usize => {
            module_create as *mut c_void
        }
        // The function is in a library other than the loader that is being watched, or was not
        // found. Return the real result.
        other => other.map_or(ptr::null_mut(), |(create, _)| create as *mut c_void),
    }
}

/// # Safety
///
/// `library` must be a handle that `dlsym` accepts.
unsafe fn functions_in(library: *mut c_void) -> Option<(Create, GetBinary)> {
    // SAFETY: the functions of these names have these types.
    unsafe {
        let find = |name: &CStr| real_dlsym()(library, name.as_ptr());
        Some((
            mem::transmute::<*mut c_void, Option<Create>>(find(CREATE))?,
            mem::transmute::<*mut c_void, Option<GetBinary>>(find(GET_BINARY))?,
        ))
    }
}

/// The wrapper of `zeModuleCreate`. It is exported under that name, so that it also intercepts the
/// calls of a program that is linked against the loader.
#[unsafe(export_name = "zeModuleCreate")]
unsafe extern "C" fn module_create(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    description: *const ze_module_desc_t,
    module: *mut ze_module_handle_t,
    log: *mut ze_module_build_log_handle_t,
) -> ze_result_t {
    let &(create, get_binary) = LOADER.get_or_init(|| {
        // SAFETY: `RTLD_NEXT` is always a valid handle.
        unsafe { functions_in(libc::RTLD_NEXT) }.unwrap_or_else(|| stop!("no loader is loaded"))
    });
    // SAFETY: the caller keeps the contract of `zeModuleCreate`. After a success, the description is
    // known to be readable, and `module` holds a handle.
    unsafe {
        let result = create(context, device, description, module, log);
        if result == ZE_RESULT_SUCCESS {
            let description = &*description;
            if description.format == ZE_MODULE_FORMAT_NATIVE {
                kernels::add_loaded(array(description.pInputModule, description.inputSize));
            } else if let Some(binary) = native_binary(get_binary, *module) {
                kernels::add_built(&binary, inputs(description));
            }
        }
        result
    }
}

/// # Safety
///
/// `module` must be a live module of the loader that `get` belongs to.
unsafe fn native_binary(get: GetBinary, module: ze_module_handle_t) -> Option<Vec<u8>> {
    let mut size = 0;
    // SAFETY: a null buffer asks for the size.
    (unsafe { get(module, &mut size, ptr::null_mut()) } == ZE_RESULT_SUCCESS).then_some(())?;
    let mut binary = vec![0; size];
    // SAFETY: the buffer has that size.
    (unsafe { get(module, &mut size, binary.as_mut_ptr()) } == ZE_RESULT_SUCCESS).then_some(binary)
}

/// # Safety
///
/// The driver must have accepted `description`.
unsafe fn inputs(description: &ze_module_desc_t) -> Vec<Input> {
    // SAFETY: the driver has read all the same memory.
    unsafe {
        let mut next = description.pNext.cast::<ze_base_desc_t>();
        while let Some(extension) = next.as_ref() {
            if extension.stype == ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC {
                let program = &*next.cast::<ze_module_program_exp_desc_t>();
                let count = program.count as usize;
                let modules = array(program.pInputModules, count);
                let sizes = array(program.inputSizes, count);
                let constants = array(program.pConstants, count);
                let constants = |index| constants.get(index).copied().unwrap_or(ptr::null());
                let input = |index| input(array(modules[index], sizes[index]), constants(index));
                return (0..count).map(input).collect();
            }
            next = extension.pNext.cast();
        }
        let spirv = array(description.pInputModule, description.inputSize);
        vec![input(spirv, description.pConstants)]
    }
}

/// # Safety
///
/// `constants` must be null, or describe values for constants of `spirv`.
unsafe fn input(spirv: &[u8], constants: *const ze_module_constants_t) -> Input {
    // SAFETY: there are as many ids and values as stated, and a value has its constant's size.
    let constants = unsafe {
        constants.as_ref().map_or_else(Vec::new, |constants| {
            let count = constants.numConstants as usize;
            let read = |(&id, &value): (&u32, &*const c_void)| {
                let bytes = array(value.cast::<u8>(), constant_size(spirv, id)?);
                Some((id, kernels::little_endian(bytes)))
            };
            let ids = array(constants.pConstantIds, count).iter();
            let values = array(constants.pConstantValues, count);
            ids.zip(values).filter_map(read).collect()
        })
    };
    Input {
        spirv: spirv.to_vec(),
        constants,
    }
}

/// # Safety
///
/// `start` must be null, or point to `count` values that outlive the result.
unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: this is the caller's promise.
    unsafe { slice::from_raw_parts(start, count) }
}
