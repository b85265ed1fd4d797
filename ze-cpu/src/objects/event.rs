//! Event pools and events.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use ze_sys::*;

use super::List;
use super::exclusive::Exclusive;
use crate::error::{Error, Result, require};
use crate::lifetime::{Kind, Lifetime};
use crate::settings::settings;
use crate::work::{Context, PendingOutput, Scheduler, Signal};

#[derive(Debug)]
pub(crate) struct EventPool {
    pub lifetime: Arc<Lifetime>,
    pub context: Arc<Context>,
    size: u32,
    has_timestamps: bool,
    taken: Mutex<BTreeSet<u32>>,
    creating: Exclusive<()>,
}

impl EventPool {
    pub fn new(context: Arc<Context>, size: u32, has_timestamps: bool) -> Result<Self> {
        require!(
            size > 0,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "the event pool is empty"
        );
        Ok(Self {
            lifetime: Lifetime::new(Kind::EventPool, None),
            context,
            size,
            has_timestamps,
            taken: Mutex::default(),
            creating: Exclusive::default(),
        })
    }
}

#[derive(Debug)]
pub(crate) struct Event {
    pub lifetime: Arc<Lifetime>,
    pub pool: Arc<EventPool>,
    /// The output of the launches that signal this event.
    pub output: PendingOutput,
    state: Mutex<State>,
    index: u32,
}

#[derive(Debug)]
struct State {
    signal: Arc<Signal>,
    mode: Mode,
}

/// How Intel's driver would implement the event. Without the quirk `counter_based_events`, every
/// event is `Regular`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    /// No list has signalled it yet.
    Undecided,
    /// It stands for a point in the in-order immediate list that signalled it last.
    CounterBased,
    /// It is counter-based, but the host has reset it, so it stands for no point.
    CounterBasedAndReset,
    /// It is a flag in memory, and stays one.
    Regular,
}

impl Mode {
    fn is_counter_based(self) -> bool {
        matches!(self, Self::CounterBased | Self::CounterBasedAndReset)
    }
}

impl Event {
    pub fn new(pool: &Arc<EventPool>, index: u32) -> Result<Self> {
        let _creating = pool.creating.write(&pool.lifetime)?;
        require!(
            index < pool.size,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "index {index} is out of range for {}, which has {} events",
            pool.lifetime,
            pool.size
        );
        require!(
            pool.taken.lock().insert(index),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "index {index} of {} already has an event",
            pool.lifetime
        );
        let lifetime = Lifetime::new(Kind::Event, Some(&pool.lifetime));
        let can_convert = settings().quirks.counter_based_events && !pool.has_timestamps;
        Ok(Self {
            state: Mutex::new(State {
                signal: Signal::new(lifetime.clone(), pool.has_timestamps, false),
                mode: if can_convert {
                    Mode::Undecided
                } else {
                    Mode::Regular
                },
            }),
            lifetime,
            pool: pool.clone(),
            output: PendingOutput::default(),
            index,
        })
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.pool.context.scheduler
    }

    pub fn signal(&self) -> Arc<Signal> {
        self.state.lock().signal.clone()
    }

    pub fn is_counter_based(&self) -> bool {
        self.state.lock().mode.is_counter_based()
    }

    /// What a command on `list` has to set in order to signal this event.
    pub fn signal_from(&self, list: &List) -> Arc<Signal> {
        let mut state = self.state.lock();
        if state.mode != Mode::Regular && list.is_in_order_immediate() {
            // Waits that were appended earlier keep the point that the event stood for then.
            if state.mode.is_counter_based() {
                state.signal = Signal::new(self.lifetime.clone(), false, false);
            }
            state.mode = Mode::CounterBased;
        } else {
            // If the event was counter-based, no reset has cleared its flag, which is still set.
            state.mode = Mode::Regular;
        }
        state.signal.clone()
    }

    /// What a command on `list` has to wait for in order to wait for this event.
    pub fn wait_from(&self, list: &List) -> Result<Arc<Signal>> {
        let mut state = self.state.lock();
        match state.mode {
            Mode::CounterBasedAndReset => {
                let problem = "no list can wait for it between a reset and its next signal";
                return Err(self.counter_based_error(ZE_RESULT_ERROR_INVALID_ARGUMENT, problem));
            }
            Mode::Undecided if !list.is_immediate() => state.mode = Mode::Regular,
            _ => {}
        }
        Ok(state.signal.clone())
    }

    /// What a command has to clear in order to reset this event.
    pub fn reset_from_list(&self) -> Arc<Signal> {
        let mut state = self.state.lock();
        state.mode = Mode::Regular;
        state.signal.clone()
    }

    pub fn signal_from_host(&self) -> Result {
        if self.is_counter_based() {
            let problem = "the host can't signal it";
            return Err(self.counter_based_error(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, problem));
        }
        self.scheduler().signal(&self.signal());
        Ok(())
    }

    pub fn reset_from_host(&self) -> Result {
        let mut state = self.state.lock();
        if !state.mode.is_counter_based() {
            return self.scheduler().reset(&state.signal);
        }
        self.scheduler().check_unused(&self.lifetime)?;
        state.mode = Mode::CounterBasedAndReset;
        Ok(())
    }

    fn counter_based_error(&self, code: ze_result_t, problem: &str) -> Error {
        let cause = "became counter-based when an in-order immediate list signalled it";
        Error::new(code, format!("{} {cause}, so {problem}", self.lifetime))
    }

    pub fn release_index(&self) {
        self.pool.taken.lock().remove(&self.index);
    }
}
