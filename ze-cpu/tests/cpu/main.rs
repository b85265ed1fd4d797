//! The driver through its C API, as an application uses and misuses it.
#![allow(unsafe_code)]

#[macro_use]
mod support;

mod child;
mod devices;
mod faults;
mod kernels;
mod memory;
mod misuse;
mod misuse_of_commands;
mod modules;
mod ordering;
mod quirks;
mod settings;
