//! CubeCL's profiling windows, by which its autotuner compares kernels.
//!
//! A window's time is the sum of its kernels' times, from the device's own timestamps. It leaves
//! out compiling, copies, and any gaps between the kernels.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cubecl_common::profile::{ProfileDuration, ProfileTicks};
use cubecl_environment::backtrace::BackTrace;
use cubecl_server::server::{ProfileError, ProfilingToken, ServerError};
use ze_safe::Event;

#[derive(Debug, Default)]
pub(super) struct Profiles {
    /// The timed launches of each open window, or the failure that has spoilt it.
    windows: BTreeMap<u64, Result<Vec<Event>, ProfileError>>,
    next_id: u64,
}

impl Profiles {
    pub fn is_timing(&self) -> bool {
        !self.windows.is_empty()
    }

    pub fn open(&mut self) -> ProfilingToken {
        self.next_id += 1;
        self.windows.insert(self.next_id, Ok(Vec::new()));
        ProfilingToken { id: self.next_id }
    }

    pub fn add_launch(&mut self, event: Event) {
        for launches in self.windows.values_mut().flatten() {
            launches.push(event.clone());
        }
    }

    /// Spoils the open windows. Otherwise a kernel that failed would seem the fastest.
    pub fn add_failure(&mut self, error: &ServerError) {
        for window in self.windows.values_mut().filter(|it| it.is_ok()) {
            *window = Err(error.into());
        }
    }

    pub fn close(&mut self, token: ProfilingToken) -> Result<ProfileDuration, ProfileError> {
        let launches = self.windows.remove(&token.id).unwrap_or_else(|| {
            let backtrace = BackTrace::capture();
            Err(ProfileError::NotRegistered { backtrace })
        })?;
        let start = Instant::now();
        Ok(ProfileDuration::new_device_time_maybe(async move {
            let mut total = Duration::ZERO;
            for launch in launches {
                total += launch.elapsed_async().await.ok()?;
            }
            Some(ProfileTicks::from_start_end(start, start + total))
        }))
    }
}
