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
    /// Set if the application asked for counter-based events.
    counter_use: Option<CounterUse>,
    taken: Mutex<BTreeSet<u32>>,
    creating: Exclusive<()>,
}

/// The kinds of list that may signal a counter-based event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CounterUse {
    pub immediate: bool,
    pub regular: bool,
}

impl EventPool {
    pub fn new(
        context: Arc<Context>,
        size: u32,
        has_timestamps: bool,
        counter_use: Option<CounterUse>,
    ) -> Result<Self> {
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
            counter_use,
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
/// event is `Regular` or `CreatedCounterBased`.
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
    /// The application created it counter-based. It stands for the command that it was last given
    /// to as a signal event, and counts as signalled before that.
    CreatedCounterBased,
}

impl Mode {
    fn is_counter_based(self) -> bool {
        !matches!(self, Self::Undecided | Self::Regular)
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
        let (mode, signal_lifetime) = match pool.counter_use {
            // Such an event may be destroyed while work still waits for it.
            Some(_) => (Mode::CreatedCounterBased, Lifetime::new(Kind::Event, None)),
            None if can_convert => (Mode::Undecided, lifetime.clone()),
            None => (Mode::Regular, lifetime.clone()),
        };
        let is_set = mode == Mode::CreatedCounterBased;
        let signal = Signal::flag(signal_lifetime, pool.has_timestamps, is_set);
        Ok(Self {
            state: Mutex::new(State { signal, mode }),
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

    /// The signal, for reading its times.
    pub fn timed_signal(&self) -> Result<Arc<Signal>> {
        require!(
            self.pool.has_timestamps,
            ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
            "{} is from a pool without ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP",
            self.lifetime
        );
        Ok(self.signal())
    }

    pub fn is_counter_based(&self) -> bool {
        self.state.lock().mode.is_counter_based()
    }

    /// Checks that a command on `list` may signal this event.
    pub fn check_signal_from(&self, list: &List) -> Result {
        let Some(allowed) = self.pool.counter_use else {
            return Ok(());
        };
        let problem = match list.is_immediate() {
            _ if !list.in_order => "only an in-order list can signal it",
            true if !allowed.immediate => "an immediate list needs its flag IMMEDIATE",
            false if !allowed.regular => "a regular list needs its flag NON_IMMEDIATE",
            _ => return Ok(()),
        };
        Err(self.counter_based_error(ZE_RESULT_ERROR_INVALID_ARGUMENT, problem))
    }

    /// What a command on `list` has to set in order to signal this event.
    pub fn signal_from(&self, list: &List) -> Arc<Signal> {
        let mut state = self.state.lock();
        if state.mode == Mode::CreatedCounterBased {
            state.signal = Signal::counter(self.pool.has_timestamps);
        } else if state.mode != Mode::Regular && list.is_in_order_immediate() {
            // Waits that were appended earlier keep the point that the event stood for then.
            if state.mode.is_counter_based() {
                state.signal = Signal::flag(self.lifetime.clone(), false, false);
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
    pub fn reset_from_list(&self) -> Result<Arc<Signal>> {
        let mut state = self.state.lock();
        if state.mode == Mode::CreatedCounterBased {
            let problem = "it can't be reset";
            return Err(self.counter_based_error(ZE_RESULT_ERROR_INVALID_ARGUMENT, problem));
        }
        state.mode = Mode::Regular;
        Ok(state.signal.clone())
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
        if state.mode == Mode::CreatedCounterBased {
            let problem = "it can't be reset";
            return Err(self.counter_based_error(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, problem));
        }
        self.scheduler().check_unused(&self.lifetime)?;
        state.mode = Mode::CounterBasedAndReset;
        Ok(())
    }

    fn counter_based_error(&self, code: ze_result_t, problem: &str) -> Error {
        if self.pool.counter_use.is_some() {
            let message = format!("{} is counter-based, so {problem}", self.lifetime);
            return Error::misuse(code, message);
        }
        let cause = "became counter-based when an in-order immediate list signalled it";
        Error::new(code, format!("{} {cause}, so {problem}", self.lifetime))
    }

    pub fn release_index(&self) {
        self.pool.taken.lock().remove(&self.index);
    }
}
