//! Tests of the raw bindings.
#![allow(unsafe_code)]

mod api;
mod loader;
mod types;
