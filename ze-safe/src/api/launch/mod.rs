//! What a launch is made of, and its checks.

mod arg;
mod arguments;
mod check;
mod expects;
mod grid;
pub mod typed;

pub use arg::Arg;
pub use arguments::Arguments;
pub(crate) use check::Checked;
pub(crate) use expects::Expects;
pub use grid::Grid;
