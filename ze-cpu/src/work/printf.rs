//! Where the output of `printf` goes: straight to standard output, or with the quirk
//! `buffered_printf` into a buffer that certain calls flush.

use std::mem;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ze_sys::ZE_RESULT_NOT_READY;

use crate::engine::{MAX_PRINTF_SIZE, Printer};
use crate::error::Result;
use crate::os;

/// Sends a kernel's text straight to the process's standard output.
#[derive(Debug)]
pub(super) struct StandardOutput;

impl Printer for StandardOutput {
    fn print(&self, text: &[u8]) -> bool {
        os::write_stdout(text).is_ok()
    }
}

/// The text that the launches of one kernel have printed, and that has not been written yet.
#[derive(Debug, Default)]
pub(crate) struct PrintfBuffer(Mutex<Vec<u8>>);

impl Printer for PrintfBuffer {
    fn print(&self, text: &[u8]) -> bool {
        let mut buffer = self.0.lock();
        let fits = buffer.len() + text.len() <= MAX_PRINTF_SIZE;
        if fits {
            buffer.extend(text);
        }
        fits
    }
}

impl PrintfBuffer {
    pub fn flush(&self) {
        let _ = os::write_stdout(&mem::take(&mut *self.0.lock()));
    }
}

/// The buffers that the next wait for a queue, an immediate list or an event flushes.
#[derive(Debug, Default)]
pub(crate) struct PendingOutput(Mutex<Vec<Weak<PrintfBuffer>>>);

impl PendingOutput {
    pub fn add(&self, buffer: &Arc<PrintfBuffer>) {
        let (mut buffers, new) = (self.0.lock(), Arc::downgrade(buffer));
        buffers.retain(|it| it.strong_count() > 0);
        if !buffers.iter().any(|it| it.ptr_eq(&new)) {
            buffers.push(new);
        }
    }

    pub fn flush(&self) {
        let buffers = mem::take(&mut *self.0.lock());
        (buffers.iter().filter_map(Weak::upgrade)).for_each(|buffer| buffer.flush());
    }

    /// Flushes after a wait for a queue, a fence or a list, unless the wait timed out.
    pub fn flush_after(&self, wait: Result) -> Result {
        if !(wait.as_ref()).is_err_and(|error| error.code == ZE_RESULT_NOT_READY) {
            self.flush();
        }
        wait
    }
}
