//! What a launch is made of, and its checks.

mod arg;
mod arguments;
mod check;
mod grid;
pub mod typed;

pub use arg::Arg;
pub use arguments::Arguments;
pub(crate) use check::Checked;
pub use grid::Grid;
