//! Flushes the workers' remaining output when the application exits.

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Link;
use crate::os::output::{self, Relay};

/// The links to all of this process's workers.
static LINKS: Mutex<Vec<Weak<Link>>> = Mutex::new(Vec::new());

/// Arranges for this worker's output to be flushed when the application exits.
pub fn register(link: &Arc<Link>) {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| output::at_exit(finish_output));
    let mut links = LINKS.lock();
    links.retain(|link| link.strong_count() > 0);
    links.push(Arc::downgrade(link));
}

extern "C" fn finish_output() {
    // In a forked child, the lock may belong to a thread that no longer exists.
    let links = LINKS.try_lock_for(Duration::from_millis(100));
    let links = links.map(|links| links.clone()).unwrap_or_default();
    for link in links.iter().filter_map(Weak::upgrade) {
        if !link.fork.has_forked() {
            link.output.iter().for_each(Relay::finish);
        }
    }
}
