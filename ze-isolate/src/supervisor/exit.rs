//! Passes on what workers have printed when the application exits, as C does with its own buffers.

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Link;
use crate::os::output::{self, Relay};

static LINKS: Mutex<Vec<Weak<Link>>> = Mutex::new(Vec::new());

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
        if !link.has_forked() {
            link.output.iter().for_each(Relay::finish);
        }
    }
}
