//! Building, linking and native binaries.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};

use ze_sys::*;

use crate::child;
use crate::support::*;

const IMPORTS: &[u8] = include_bytes!("../../../kernels/driver/imports.spv");
const EXPORTS: &[u8] = include_bytes!("../../../kernels/driver/exports.spv");

/// The result and the log of a build that must fail.
fn refusal(rig: &Rig, desc: &ze_module_desc_t) -> (ze_result_t, String) {
    let (mut module, mut log) = (null_mut(), null_mut());
    let result = ze!(zeModuleCreate(
        rig.context,
        rig.device,
        desc,
        &mut module,
        &mut log
    ));
    let chars: Vec<c_char> = all!(zeModuleBuildLogGetString(log));
    ok!(zeModuleBuildLogDestroy(log));
    assert!(module.is_null());
    assert_eq!(text(&chars), last_error());
    (result, text(&chars))
}

fn native(binary: &[u8]) -> ze_module_desc_t {
    ze_module_desc_t {
        format: ZE_MODULE_FORMAT_NATIVE,
        ..module_desc(binary)
    }
}

fn kernel_names(module: ze_module_handle_t) -> Vec<String> {
    // SAFETY: each name is a C string, while the module lives.
    let read = |name| unsafe { CStr::from_ptr(name) }.to_string_lossy().into();
    all!(zeModuleGetKernelNames(module))
        .into_iter()
        .map(read)
        .collect()
}

fn scaled(rig: &Rig, module: ze_module_handle_t, value: u32) -> u32 {
    let (kernel, memory) = (rig.kernel_in(module, c"scaled"), rig.upload(&[value]));
    set_argument(kernel, 0, memory);
    launch(rig.list, kernel);
    rig.download(memory, 1)[0]
}

/// Calls `build` with the descriptor of a program of `inputs`. The last input's specialisation
/// constant is set to 1000.
fn program<T>(inputs: &[&[u8]], id: u32, build: impl FnOnce(&ze_module_desc_t) -> T) -> T {
    let constant = ze_module_constants_t {
        numConstants: 1,
        pConstantIds: &id,
        pConstantValues: &mut [1000u32].as_ptr().cast(),
    };
    let mut constants = vec![null(); inputs.len() - 1];
    constants.push(&raw const constant);
    let (sizes, mut starts): (Vec<_>, Vec<_>) =
        inputs.iter().map(|it| (it.len(), it.as_ptr())).unzip();
    let program = ze_module_program_exp_desc_t {
        count: inputs.len() as u32,
        inputSizes: sizes.as_ptr(),
        pInputModules: starts.as_mut_ptr(),
        pConstants: constants.as_mut_ptr(),
        ..Default::default()
    };
    build(&ze_module_desc_t {
        pNext: (&raw const program).cast(),
        ..Default::default()
    })
}

#[test]
fn failed_build_says_why_in_its_log() {
    let rig = Rig::new();
    let (result, log) = refusal(&rig, &module_desc(b"kernel void k() {}\n\n"));
    assert_eq!(result, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
    assert!(log.contains("SPIR-V"), "{log}");
    let (_, damaged) = program(&[b"kernel void k() {}\n\n"], 7, |desc| refusal(&rig, desc));
    assert_eq!(damaged, log);
    let (_, log) = program(&[EXPORTS], 8, |desc| refusal(&rig, desc));
    assert!(
        log.contains("no specialisation constant with id 8"),
        "{log}"
    );
    let (result, log) = program(&[IMPORTS, EXPORTS], 7, |desc| {
        // SAFETY: the chain starts with the program, whose arrays are longer than this count.
        let mut alone = unsafe { *desc.pNext.cast::<ze_module_program_exp_desc_t>() };
        alone.count = 1;
        refusal(
            &rig,
            &ze_module_desc_t {
                pNext: (&raw const alone).cast(),
                ..*desc
            },
        )
    });
    assert_eq!(result, ZE_RESULT_ERROR_MODULE_LINK_FAILURE);
    assert!(log.contains("scale"), "{log}");
}

#[test]
fn native_binary_keeps_constants_and_linked_inputs() {
    let rig = Rig::new();
    let module = program(&[IMPORTS, EXPORTS], 7, |desc| rig.module(desc));
    assert_eq!(scaled(&rig, module, 3), 3000);
    let binary: Vec<u8> = all!(zeModuleGetNativeBinary(module));
    assert_eq!(scaled(&rig, rig.module(&native(&binary)), 4), 4000);
}

#[test]
fn native_binary_with_any_byte_changed_or_missing_is_refused() {
    let rig = Rig::new();
    let module = rig.module(&module_desc(EXPORTS));
    let binary: Vec<u8> = all!(zeModuleGetNativeBinary(module));
    for at in 0..binary.len() {
        let mut changed = binary.clone();
        changed[at] ^= 2;
        for damaged in [&changed, &binary[..at.max(1)]] {
            let (result, log) = refusal(&rig, &native(damaged));
            assert_eq!(result, ZE_RESULT_ERROR_INVALID_NATIVE_BINARY);
            assert_eq!(
                log.contains("has format version 3, not 1"),
                at == 8 && damaged.len() > at
            );
        }
    }
}

#[test]
fn module_with_imports_has_kernels_once_it_is_linked() {
    let rig = Rig::new();
    let mut modules = [IMPORTS, EXPORTS].map(|spirv| rig.module(&module_desc(spirv)));
    let properties: ze_module_properties_t = get!(zeModuleGetProperties(modules[0]));
    assert_eq!(properties.flags, ZE_MODULE_PROPERTY_FLAG_IMPORTS);
    let unlinked = ze!(zeKernelCreate(
        modules[0],
        &kernel_desc(c"scaled"),
        &mut null_mut()
    ));
    assert_eq!(unlinked, ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED);
    let alone = ze!(zeModuleDynamicLink(1, modules.as_mut_ptr(), null_mut()));
    assert_eq!(alone, ZE_RESULT_ERROR_MODULE_LINK_FAILURE);

    ok!(zeModuleDynamicLink(2, modules.as_mut_ptr(), null_mut()));
    assert_eq!(scaled(&rig, modules[0], 21), 42);
    let binary: Vec<u8> = all!(zeModuleGetNativeBinary(modules[0]));
    assert_eq!(scaled(&rig, rig.module(&native(&binary)), 4), 8);
    assert_eq!(modules.map(kernel_names), [vec!["scaled"], vec![]]);
}

#[test]
fn copies_reach_a_program_scope_variable_while_its_module_lives() {
    let rig = Rig::new();
    let module = rig.module(&module_desc(BASIC));
    let mut size = 0;
    let counter = get!(zeModuleGetGlobalPointer(
        module,
        c"counter".as_ptr(),
        &mut size
    ));
    let kernel = rig.kernel_in(module, c"count");
    set_argument(kernel, 0, 2u32);
    launch(rig.list, kernel);
    assert_eq!((size, rig.download::<u32>(counter, 1)), (4, vec![42]));

    let missing = ze!(zeModuleGetGlobalPointer(
        module,
        c"x".as_ptr(),
        null_mut(),
        null_mut()
    ));
    assert_eq!(missing, ZE_RESULT_ERROR_INVALID_GLOBAL_NAME);
    misuse!(zeMemFree(rig.context, counter), "variable of module");
    ok!(zeKernelDestroy(kernel));
    ok!(zeModuleDestroy(module));
    misuse!(
        zeCommandListAppendMemoryPrefetch(rig.list, counter, 4),
        "was freed"
    );
}

#[test]
fn drop_fault_leaves_one_kernel_out_of_a_build() {
    child::passes(&[("ZE_CPU_FAULTS", "kernel:spin=drop")], || {
        let rig = Rig::new();
        let module = rig.module(&module_desc(BASIC));
        assert_eq!(
            kernel_names(module),
            ["store", "global_ids", "load_through", "count", "reverse"]
        );
        let dropped = ze!(zeKernelCreate(
            module,
            &kernel_desc(c"spin"),
            &mut null_mut()
        ));
        assert_eq!(dropped, ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
        let name: Vec<c_char> = all!(zeKernelGetName(rig.kernel_in(module, c"count")));
        assert_eq!((text(&name).as_str(), name.len()), ("count", 6));
    });
}
