//! Unified shared memory.

#[allow(unsafe_code)]
mod allocation;
mod budget;
mod pitched;
#[allow(unsafe_code)]
mod span;
mod table;

pub(crate) use allocation::{Allocation, ContextMemory, Request};
pub(crate) use budget::bytes_in_use;
pub(crate) use pitched::PitchedLayout;
pub(crate) use span::Span;
