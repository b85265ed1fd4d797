//! A context: its objects and timelines, under one lock.
//!
//! The seam gives a context its work one piece at a time, so a finer lock would only cost more.
//! Nobody waits for the device while holding it, and nobody replies.
//!
//! Lock order: `delivery`, then `state`, then `gates`. Opening a gate needs only the last, so it
//! works even if the driver makes an append wait for that gate.

mod destroy;
mod objects;
mod wait;
mod waiter;
mod work;

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use destroy::Condemned;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};

use super::NativeOptions;
use super::clock::Clock;
use super::commands::{Operands, Recording};
use super::driver::{self, Event, Module};
use super::failures::Spoiled;
use super::gate::Gate;
use super::supplies::Supplies;
use super::table::{Table, unknown};
use super::threads::Threads;
use super::timeline::Timelines;
use crate::seam::{Activity, Health, Id};
use crate::{Error, Result};

pub(super) struct Context {
    id: AtomicU32,
    /// Empty once the context is destroyed, which must not wait for the last thread to let go of it.
    state: Mutex<Option<State>>,
    gates: Mutex<Table<Id, Arc<Gate>>>,
    /// Shared by the waiters while they reply, and may still hold staging.
    delivery: RwLock<()>,
    health: Arc<Health>,
    threads: Threads,
    gate_limit: Duration,
}

/// The fields are in an order in which the driver can destroy them.
struct State {
    timelines: Timelines,
    condemned: VecDeque<Condemned>,
    lists: Table<Id, Recording>,
    operands: Operands,
    /// A module's place is empty while it loads.
    modules: Table<Id, Arc<OnceLock<Arc<Module>>>>,
    /// The timer of a launch that failed is that failure.
    timers: Table<Id, Result<Timer>>,
    spoiled: Spoiled,
    supplies: Supplies,
    raw: Arc<driver::Context>,
    /// Set once the context is destroyed. It then lasts until its timelines have finished.
    closed: bool,
}

#[derive(Clone)]
struct Timer {
    event: Arc<Event>,
    clock: Clock,
}

impl Context {
    /// One that is over, until it is [opened](Self::open).
    pub(super) fn shell(options: &NativeOptions, health: &Arc<Health>) -> Self {
        Self {
            id: AtomicU32::default(),
            state: Mutex::default(),
            gates: Mutex::default(),
            delivery: RwLock::default(),
            health: Arc::clone(health),
            threads: Threads(options.observer),
            gate_limit: options.gate_limit,
        }
    }

    pub(super) fn open(&self, id: Id, raw: Arc<driver::Context>) {
        self.id.store(id.0, Ordering::Relaxed);
        *self.state.lock() = Some(State {
            timelines: Timelines::default(),
            condemned: VecDeque::new(),
            lists: Table::default(),
            operands: Operands::default(),
            modules: Table::default(),
            timers: Table::default(),
            spoiled: Spoiled::default(),
            supplies: Supplies::new(&raw),
            raw,
            closed: false,
        });
    }

    pub(super) fn id(&self) -> Id {
        Id(self.id.load(Ordering::Relaxed))
    }

    pub(super) fn is_open(&self) -> bool {
        self.lock().is_ok_and(|state| !state.closed)
    }

    /// Whether the driver no longer has it.
    pub(super) fn is_over(&self) -> bool {
        self.state.lock().is_none()
    }

    /// Whether it is over, and no thread of its last life is left. This never waits for a busy one.
    pub(super) fn is_spare(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && self.state.try_lock().is_some_and(|it| it.is_none())
    }

    #[inline]
    fn lock(&self) -> Result<MappedMutexGuard<'_, State>> {
        MutexGuard::try_map(self.state.lock(), Option::as_mut)
            .map_err(|_| unknown("context", self.id()))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // Whatever is left was never seen to finish. After a failure the wrappers leak by themselves.
        if !self.health.has_failed() {
            mem::forget(self.state.get_mut().take());
        }
    }
}

impl State {
    /// Completes an error of the driver's. See [`driver::Context::explain`].
    #[cold]
    fn explain(&self, error: Error, activity: Activity) -> Error {
        let kernel = activity
            .subject
            .and_then(|id| self.operands.kernels.get(id));
        let name = kernel.map(|kernel| kernel.name.as_str());
        self.raw.explain(error, activity, name)
    }

    /// Takes the outcome of a chore that can wait until next time. Only a lost device matters.
    #[inline]
    fn tolerate(&self, chore: Result<()>, activity: Activity) {
        if let Err(error) = chore {
            self.explain(error, activity);
        }
    }
}
