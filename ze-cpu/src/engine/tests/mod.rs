//! The engine's tests. Their kernels are in `kernels/cpu/`.

mod assembler;
mod building;
mod checks;
mod damage;
mod extensions;
mod groups;
mod harness;
mod intel_functions;
mod limits;
mod matrices;
mod matrix_mistakes;
mod optional;
mod scalars;
mod split_barriers;
mod undefined_lanes;
mod values;
