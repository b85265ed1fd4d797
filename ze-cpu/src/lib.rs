//! A Level Zero driver that runs SPIR-V on the CPU, checks every access and injects faults.
