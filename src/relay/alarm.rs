//! Tells the poller to look now. Rings that come before it does are added up, not queued.

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, Default)]
pub struct Ring {
    /// How many transactions have committed events, as far as is known.
    pub commits: u32,
    /// One of them set a time at which something is due.
    pub set_timers: bool,
}

impl Ring {
    pub const COMMIT: Self = Self { commits: 1, set_timers: false };
    /// For when there may be something to find.
    pub const LOOK: Self = Self { commits: 0, set_timers: false };
}

#[derive(Default)]
pub struct Alarm {
    rung: Mutex<Option<Ring>>,
    pub bell: Notify,
}

impl Alarm {
    pub fn ring(&self, ring: Ring) {
        let mut rung = self.rung.lock();
        let first = rung.is_none();
        let sum = rung.get_or_insert_default();
        (sum.commits, sum.set_timers) = (sum.commits.saturating_add(ring.commits), sum.set_timers || ring.set_timers);
        drop(rung);
        if first {
            self.bell.notify_one();
        }
    }

    pub fn take(&self) -> Option<Ring> {
        self.rung.lock().take()
    }
}
