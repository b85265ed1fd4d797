//! What a fault does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{process, thread};

use ze_sys::ze_result_t;

use crate::error::{Error, Result};
use crate::os::crash;

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Whether an injected fault has called `exit`.
pub(crate) fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    Segv,
    Bus,
    Ill,
    Fpe,
    Overflow,
    Abort,
    Exit(u8),
    Hang,
    Delay(Duration),
    Return(ze_result_t),
}

impl Effect {
    pub fn run(self, rule: &str) -> Result {
        match self {
            Self::Segv => crash::segv(),
            Self::Bus => crash::bus(),
            Self::Ill => crash::illegal_instruction(),
            Self::Fpe => crash::divide_by_zero(),
            Self::Overflow => crash::overflow_stack(),
            Self::Abort => process::abort(),
            Self::Exit(status) => {
                IS_EXITING.store(true, Relaxed);
                process::exit(status.into())
            }
            Self::Hang => loop {
                thread::park();
            },
            Self::Delay(duration) => {
                thread::sleep(duration);
                Ok(())
            }
            Self::Return(code) => Err(Error::new(code, format!("injected fault `{rule}`"))),
        }
    }
}
