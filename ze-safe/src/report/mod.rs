//! Failure reports: the first error, the recent operations, and a diagnosis.
//!
//! [`Health`] stores the first fatal error of a backend. It completes that error's report from the
//! *journal*, a record of recent operations and unfinished work, in which each operation is an
//! [`Activity`]. It then runs the rules in [`diagnosis`], which add a cause and a fix. A *timeline*
//! is a stream or a queue, and its work is numbered with increasing *sequence numbers*.
//!
//! [`profile`] reports on work that has succeeded: it turns its times into a trace and a table.
//! [`capture`] writes the files from which `ze replay` repeats a failure.

mod activity;
pub mod capture;
mod completion;
pub(crate) mod diagnosis;
mod health;
mod journal;
pub mod modules;
pub(crate) mod profile;
mod thread_status;

pub use activity::{Activity, Operation};
pub(crate) use completion::Completion;
pub(crate) use health::Capturer;
pub use health::Health;
pub(crate) use journal::SubmissionRecord;
pub(crate) use thread_status::RunningCall;
pub use thread_status::{ThreadSnapshot, ThreadStatus};
