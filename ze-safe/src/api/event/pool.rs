//! Events that are created ahead of time.

use std::sync::Arc;

use crate::api::{Context, Event};
use crate::protocol::request;
use crate::types::{Error, Result};

/// The maximum number of events in a pool.
const MAX_EVENTS: usize = 1 << 20;

/// A fixed number of events, whose driver objects are created ahead of time.
///
/// A pool is optional: [`Stream::record`](crate::Stream::record) and [`Context::event`] use an
/// internal pool that grows on demand.
#[derive(Debug)]
#[doc(alias = "ze_event_pool_handle_t")]
pub struct EventPool {
    context: Context,
    count: usize,
    /// Each event from the pool holds a clone of this `Arc`, so its count says how many are in use.
    token: parking_lot::Mutex<Arc<()>>,
}

impl EventPool {
    pub(crate) fn new(context: &Context, count: usize) -> Result<Self> {
        if count > MAX_EVENTS {
            return Err(Error::invalid(
                format!("a pool of {count} events is too large"),
                format!("a pool has at most {MAX_EVENTS} events"),
            ));
        }
        if count > 0 {
            let request = request::ReserveEvents {
                context: context.shared.id,
                count: count as u32,
            };
            context.session().request_blocking(request)?;
        }
        Ok(Self {
            context: context.clone(),
            count,
            token: Default::default(),
        })
    }

    /// Takes an unsignalled event from the pool. Dropping the event returns it to the pool.
    ///
    /// # Errors
    /// [`Error::Invalid`] if all the pool's events are taken.
    pub fn event(&self) -> Result<Event> {
        let token = self.token.lock();
        if Arc::strong_count(&token) > self.count {
            return Err(Error::invalid(
                format!("all {} events of the pool are in use", self.count),
                "drop one, or make a larger pool",
            ));
        }
        Ok(Event::new(&self.context, Some(Arc::clone(&token))))
    }
}
