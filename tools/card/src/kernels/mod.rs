//! Finds the SPIR-V behind the machine code that a launch points to, and runs it.
//!
//! The card can't execute Intel's machine code. It recognises the code instead, by comparing it with
//! the binaries of the application's modules and of the driver's built-in kernels. The binary also
//! says where in the launch's payload each argument is.

mod binary;
#[allow(unsafe_code)]
mod builtins;
mod launch;
mod module;
mod patch_tokens;
mod printf;
mod store;
#[allow(unsafe_code)]
mod variables;
mod zebin;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use self::binary::Binary;
pub use self::launch::{Dispatch, Kernel};
use self::module::Module;
pub use self::store::Input;
use self::store::Key;
use crate::memory::{AddressSpace, PageFault};

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    modules: Vec::new(),
    found: BTreeMap::new(),
});

struct Registry {
    /// The application's modules, oldest first.
    modules: Vec<(Key, Arc<Module>)>,
    /// The kernel that was last seen at each address.
    found: BTreeMap<u64, Arc<Kernel>>,
}

/// Takes note of a module that the driver has built from SPIR-V.
pub fn add_built(binary: &[u8], inputs: Vec<Input>) {
    if let Some(parsed) = Binary::parse(binary) {
        let key = Key::of(binary);
        store::save(key, &inputs);
        add(key, Module::new(parsed, inputs));
    }
}

/// Takes note of a module that the driver has loaded from a native binary.
pub fn add_loaded(binary: &[u8]) {
    if let Some(parsed) = Binary::parse(binary) {
        let key = Key::of(binary);
        let inputs = store::load(key).unwrap_or_else(|| parsed.embedded_inputs());
        add(key, Module::new(parsed, inputs));
    }
}

fn add(key: Key, module: Module) {
    let mut registry = REGISTRY.lock();
    registry.modules.retain(|(known, _)| *known != key);
    registry.modules.push((key, Arc::new(module)));
    registry.found.clear();
}

/// The kernel whose code is at this address.
pub fn find(space: &AddressSpace, address: u64) -> Result<Arc<Kernel>, PageFault> {
    space.load(address)?;
    let registry = REGISTRY.lock();
    // The driver reuses addresses, so an earlier match has to be checked.
    if let Some(kernel) = registry.found.get(&address)
        && kernel.is_in(space)
    {
        return Ok(kernel.clone());
    }
    let modules: Vec<_> = registry.modules.iter().map(|(_, it)| it.clone()).collect();
    drop(registry);

    let found = (modules.iter().rev())
        .find_map(|module| module.kernel_at(space, address))
        .or_else(|| {
            let mut kernel = builtins::kernel_at(space, address)?;
            kernel.is_built_in = true;
            Some(kernel)
        });
    let kernel = Arc::new(found.unwrap_or_else(|| {
        stop!("unknown kernel at {address:#x}: its code is in no module and not in the driver")
    }));
    REGISTRY.lock().found.insert(address, kernel.clone());
    Ok(kernel)
}

/// Decodes a little-endian number of up to 8 bytes.
pub fn little_endian(bytes: &[u8]) -> u64 {
    let push = |number, &byte| number << 8 | u64::from(byte);
    bytes.iter().rfold(0, push)
}
