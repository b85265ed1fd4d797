//! The one queue of an engine, which Intel's driver shares among all its lists and contexts.
//!
//! Only the quirks `shared_queue` and `destroy_waits_for_engine` use it. It holds no commands: each
//! submitted command holds a numbered ticket, and gives it up when it has run or is discarded.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use crate::device::{Device, QueueGroup};

#[derive(Debug)]
pub(super) struct HardwareQueue {
    /// The numbers of the tickets that are still held.
    tickets: Mutex<BTreeSet<u64>>,
    ticket_returned: Condvar,
}

impl HardwareQueue {
    /// Each queue group of a root device counts as one engine.
    pub fn of(device: Device, group: QueueGroup) -> &'static Self {
        type Engines = [HardwareQueue; QueueGroup::ALL.len()];
        static QUEUES: [Engines; Device::ROOTS.len()] =
            [const { [const { HardwareQueue::new() }; _] }; _];
        &QUEUES[usize::from(device.root)][group as usize]
    }

    const fn new() -> Self {
        Self {
            tickets: Mutex::new(BTreeSet::new()),
            ticket_returned: Condvar::new(),
        }
    }

    /// Takes a place behind everything that has been submitted to this engine so far.
    pub fn take_ticket(&'static self) -> Ticket {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let mut tickets = self.tickets.lock();
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        tickets.insert(number);
        Ticket {
            queue: self,
            number,
        }
    }

    /// Waits until no ticket with a lower number is held.
    pub fn wait_for_turn(&self, number: u64) {
        let is_behind = |held: &mut BTreeSet<u64>| held.first().is_some_and(|&it| it < number);
        (self.ticket_returned).wait_while(&mut self.tickets.lock(), is_behind);
    }
}

/// A place in a [`HardwareQueue`].
#[derive(Debug)]
pub(crate) struct Ticket {
    queue: &'static HardwareQueue,
    pub(super) number: u64,
}

impl Ticket {
    pub(super) fn is_first(&self) -> bool {
        self.queue.tickets.lock().first() == Some(&self.number)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue.tickets.lock().remove(&self.number);
        self.queue.ticket_returned.notify_all();
    }
}
