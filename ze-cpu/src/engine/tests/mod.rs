//! The engine's tests. Their kernels are in `kernels/cpu/`.

mod building;
mod checks;
mod damage;
mod groups;
mod harness;
mod limits;
mod scalars;
mod values;
