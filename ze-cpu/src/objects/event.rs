//! Event pools and events.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use ze_sys::*;

use super::exclusive::Exclusive;
use super::{Context, Kind, Life};
use crate::error::{Result, require};
use crate::work::{Scheduler, Signal};

#[derive(Debug)]
pub(crate) struct EventPool {
    pub life: Arc<Life>,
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
            life: Life::new(Kind::EventPool, None),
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
    pub life: Arc<Life>,
    pub pool: Arc<EventPool>,
    pub signal: Arc<Signal>,
    index: u32,
}

impl Event {
    pub fn new(pool: &Arc<EventPool>, index: u32) -> Result<Self> {
        let _creating = pool.creating.write(&pool.life)?;
        require!(
            index < pool.size,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "index {index} is beyond {}, which has {} events",
            pool.life,
            pool.size
        );
        require!(
            pool.taken.lock().insert(index),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "index {index} of {} already has an event",
            pool.life
        );
        let life = Life::new(Kind::Event, Some(&pool.life));
        Ok(Self {
            signal: Signal::new(life.clone(), pool.has_timestamps, false),
            life,
            pool: pool.clone(),
            index,
        })
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.pool.context.scheduler
    }

    pub fn release_index(&self) {
        self.pool.taken.lock().remove(&self.index);
    }
}
