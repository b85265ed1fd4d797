//! What holds for any input at all. The fuzz target checks this too.

use ze_spirv::{Module, ParamKind, Type};

/// Panics unless `bytes` give a consistent module or a helpful error. Returns whether they parse.
pub fn check(bytes: &[u8]) -> bool {
    let module = match Module::parse(bytes) {
        Ok(module) => module,
        Err(error) => {
            let message = error.to_string();
            assert_eq!(message.lines().count(), 2, "{message}");
            assert!(message.contains("\n  help:   "), "{message}");
            return false;
        }
    };

    assert_eq!(module.words().len() * 4, bytes.len());
    assert!(matches!(module.requirements().address_bits, 32 | 64));
    for kernel in module.kernels() {
        assert_eq!(module.kernel(&kernel.name), Some(kernel));
        assert!(kernel.to_string().starts_with(&kernel.name));
        assert!(!kernel.uses_fp64 || module.requirements().fp64);
        for param in &kernel.params {
            if let ParamKind::Value(ty) = &param.kind {
                assert_eq!(ty.size().is_none(), *ty == Type::Unknown);
            }
        }
    }

    let words = module.words().iter();
    let swapped: Vec<u8> = words.flat_map(|w| w.swap_bytes().to_ne_bytes()).collect();
    let other = Module::parse(&swapped).expect("the byte order makes no difference");
    assert_eq!(other.words(), module.words());
    assert_eq!(other.kernels(), module.kernels());
    true
}
