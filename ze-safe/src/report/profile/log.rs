//! Adds each span of a profile to both its trace and its table, and notes what is missing.

use super::table::{Summary, Table};
use super::trace::Trace;
use super::{DeviceTimes, HostSpan, host_time};
use crate::types::{Error, Result};

/// What one profile has recorded so far.
#[derive(Debug)]
pub(crate) struct Log {
    started: u64,
    trace: Trace,
    table: Table,
    untimed: u64,
    failures: u64,
    /// The number of pieces of work that had not finished at the end, if the backend has told it.
    unfinished: Option<u64>,
}

impl Log {
    /// Starts a log for a runtime whose devices have these names.
    pub(crate) fn new(devices: Vec<String>) -> Self {
        Self {
            started: host_time(),
            trace: Trace::new(devices),
            table: Table::default(),
            untimed: 0,
            failures: 0,
            unfinished: Some(0),
        }
    }

    pub(crate) fn add_times(&mut self, times: &DeviceTimes) {
        self.untimed = self.untimed.saturating_add(times.untimed);
        // Work from before this profile may have been timed for an earlier one.
        for span in times.spans.iter().filter(|it| it.submitted >= self.started) {
            self.table.add(span);
            self.trace.add_device_span(span);
        }
    }

    pub(crate) fn add_host_span(&mut self, span: &HostSpan) {
        self.trace.add_host_span(span);
    }

    /// Notes the error that has ended a session.
    pub(crate) fn add_failure(&mut self, error: &Error) {
        self.failures += 1;
        self.trace.add_failure(host_time(), &error.to_string());
    }

    /// Notes the reply to the last request for times, which is how much work has not finished.
    pub(crate) fn note_end(&mut self, unfinished: Result<u64>) {
        self.unfinished = match unfinished {
            Err(Error::Timeout) => None,
            // Any other error has been noted as a failure.
            result => Some(result.unwrap_or(0)),
        };
    }

    /// Removes and returns the text that has been added to the trace since the last call.
    pub(crate) fn take_trace(&mut self) -> String {
        self.trace.take()
    }

    /// Returns the rest of the trace, and the table.
    pub(crate) fn finish(mut self) -> (String, Summary) {
        let (untimed, failures, mut omissions) = (self.untimed, self.failures, Vec::new());
        if untimed > 0 {
            omissions.push(format!(
                "operations that ran but could not be timed: {untimed}"
            ));
        }
        if failures > 0 {
            omissions.push(format!(
                "failures of the driver: {failures}; the times of the work just before each may be \
                 missing"
            ));
        }
        match self.unfinished {
            Some(0) => {}
            Some(count) => omissions.push(format!(
                "operations that had not finished when the profile ended: {count} or more; \
                 synchronize first to include them"
            )),
            None => {
                omissions.push("the worker didn't send its last times before the time-out".into())
            }
        }
        omissions.extend(self.trace.omission());
        for omission in &omissions {
            self.trace.add_mark("incomplete", host_time(), omission);
        }
        (self.trace.finish(), self.table.summarize(omissions))
    }
}
