//! The driver through its C API, as an application uses and misuses it.
#![allow(unsafe_code)]

#[macro_use]
mod support;

mod child;
mod counter_based;
mod devices;
mod faults;
mod kernels;
mod lenient;
mod memory;
mod misuse;
mod misuse_of_commands;
mod modules;
mod mutable;
mod ordering;
mod quirks;
mod runtimes;
mod settings;
mod virtual_memory;
