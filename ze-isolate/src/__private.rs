//! The parts of the supervisor that `ze exec` uses to watch other programs. **This is not public
//! API.** It may change in any release, so `ze-cli` depends on an exact version of this crate.

pub use crate::builder::Timeouts;
pub use crate::channel::{CrashRecord, ExitReason};
pub use crate::os::child::{ExitStatus, is_stopped};
pub use crate::os::fault::SIGNALS as FAULT_SIGNALS;
pub use crate::os::memory::Mapping;
pub use crate::os::oom::OomCounter;
pub use crate::supervisor::backtrace::resolve as resolve_backtrace;
pub use crate::supervisor::postmortem::{cause_from_status, recorded_cause};
pub use crate::supervisor::watchdog::{Hang, Sample, Watchdog};
pub use crate::supervisor::workarounds::Workarounds;
