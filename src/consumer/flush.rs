//! Waits until a message's events are delivered or durably waiting.
//!
//! It asks the table, not our relay: another process may hold the lane, and send the events in our place.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::context::Context;
use crate::backoff::Backoff;
use crate::inbox::{self, Origin};
use crate::relay::Ring;

/// How soon to ask again when our own relay has not settled a pass meanwhile.
const PATIENCE: Backoff = Backoff::from_millis(10, 500);

struct Waiter {
    origin: Origin,
    /// It comes from a session, whose transaction may still be open.
    session: bool,
    done: oneshot::Sender<()>,
}

#[derive(Default)]
pub struct Flusher {
    waiters: Mutex<Vec<Waiter>>,
    joined: Notify,
}

impl Flusher {
    pub async fn flush(&self, origin: Origin, session: bool) {
        let (done, finished) = oneshot::channel();
        self.waiters.lock().push(Waiter { origin, session, done });
        self.joined.notify_one();
        // A waiter is only ever removed by being answered.
        let _ = finished.await;
    }
}

pub async fn keep_flushing(context: Arc<Context>) {
    let (Flusher { waiters, joined }, relay) = (&context.flusher, &context.host.relay);
    let (mut settled, mut fruitless) = (relay.settlements(), 0);
    loop {
        while waiters.lock().is_empty() {
            joined.notified().await;
            fruitless = 0;
        }
        let _ = timeout(PATIENCE.after(fruitless), settled.changed()).await;

        let (origins, sessions) = {
            let waiters = waiters.lock();
            let sessions =
                waiters.iter().filter(|waiter| waiter.session).map(|waiter| waiter.origin.message_id.clone());
            (waiters.iter().map(|waiter| waiter.origin.clone()).collect::<Vec<_>>(), sessions.collect::<Vec<_>>())
        };
        let ask = || inbox::unfinished(&context.database, &origins, sessions.clone());
        let Some(unfinished) = context.insist(&context.ended, ask).await else { return };
        fruitless = if unfinished.len() == origins.len() { fruitless + 1 } else { 0 };

        // Only this loop removes waiters, so the first of them are still the ones that it asked about.
        let mut waiters = waiters.lock();
        for (index, waiter) in std::mem::take(&mut *waiters).into_iter().enumerate() {
            if index < origins.len() && !unfinished.contains(&index) {
                let _ = waiter.done.send(());
            } else if !waiter.done.is_closed() {
                waiters.push(waiter);
            }
        }
        // The events of a duplicate or of a session were committed elsewhere, and woke nobody here.
        if !unfinished.is_empty() {
            relay.wake(Ring::COMMIT);
            context.host.need_relay();
        }
    }
}
