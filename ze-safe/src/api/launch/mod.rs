//! The arguments and the grid of a launch, and the checks that make a launch safe.
//!
//! [`LaunchChecker`] checks each [`Arg`] against the kernel's signature and the [`Grid`] against
//! the device's limits, and packs them into the protocol's [`Launch`](crate::protocol::Launch).
//! [`typed`] adds checks at compile time.

mod arg;
mod arguments;
mod check;
mod expected;
mod grid;
mod overwrite;
pub mod typed;

pub use arg::Arg;
pub use arguments::Arguments;
pub(crate) use check::{LaunchChecker, LaunchRecording};
pub(crate) use expected::ExpectedArg;
pub use grid::Grid;
pub use overwrite::Overwrite;
