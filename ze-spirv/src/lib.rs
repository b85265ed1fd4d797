//! Reads the kernels, parameters and requirements of a SPIR-V module.
