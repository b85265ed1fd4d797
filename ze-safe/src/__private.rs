//! The items that `ze-isolate` and the `ze` command use from this crate. **This is not public
//! API.** It may change in any release, so both of them depend on an exact version of this crate.

pub use crate::api::connect;
pub use crate::backend::properties::*;
pub use crate::backend::{LocalBackend, LocalOptions, Observer};
pub use crate::protocol::*;
pub use crate::report::capture;
pub use crate::report::diagnosis::*;
pub use crate::report::modules::*;
pub use crate::report::{Activity, Health, Operation, ThreadSnapshot, ThreadStatus};
pub use crate::toolchain::{Cache, CacheSettings};
pub use crate::types::{Bytes, DeviceId, Id, Indented, Point, Span, StoredWaker, make};
