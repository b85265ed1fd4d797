//! What goes into the report of a failure: the first error, the recent operations, and a diagnosis.

mod activity;
pub(crate) mod diagnosis;
mod health;
mod journal;

pub use activity::{Activity, Operation};
pub use health::Health;
pub(crate) use journal::SubmissionRecord;
