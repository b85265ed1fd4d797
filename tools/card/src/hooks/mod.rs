//! The functions that this library replaces in the process that preloads it.

mod files;
mod modules;
