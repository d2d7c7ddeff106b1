//! The consumer's work on the database's side: stored letters that are due, and chores.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::handling::{Fate, History, handle};
use crate::inbox::letters::{self, LEASE, Letter};
use crate::inbox::{self, crashes};
use crate::relay::Ring;

const CHORE_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps a letter's lease renewed for as long as it lives.
struct Running(Arc<Mutex<HashSet<i64>>>, i64);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

pub async fn keep_handling(context: Arc<Context>) {
    let (running, config) = (Arc::new(Mutex::new(HashSet::new())), &context.config);
    loop {
        let lease = || {
            let running: Vec<i64> = running.lock().iter().copied().collect();
            let room = if context.stopping.is_cancelled() {
                0
            } else {
                (2 * config.concurrency as usize).saturating_sub(running.len())
            };
            let limit = room.min(config.concurrency as usize);
            letters::lease_due(&context.database, &config.name, config.from.topics(), running, limit)
        };
        let Some(due) = context.insist(&context.ended, lease).await else { return };
        let more = due.len() == config.concurrency as usize;
        for letter in due {
            running.lock().insert(letter.seq);
            let lease = Running(running.clone(), letter.seq);
            context.spawn(CancellationToken::new(), see_through(context.clone(), letter, lease).map(drop));
        }
        if !more {
            let _ = timeout(LEASE / 5, context.letters_changed.notified()).await;
        }
    }
}

async fn see_through(context: Arc<Context>, letter: Letter, lease: Running) -> Option<()> {
    let keep = match handle(&context, &letter.message, letter.attempts, History::Stored, &context.stopping).await? {
        Fate::Keep(keep) => Some(keep),
        Fate::Done { new, outgoing } => {
            // No broker waits for an acknowledgement. If we crash now, the next start finds the events.
            if outgoing.is_some() {
                context.host.relay.wake(Ring::LOOK);
                if new {
                    context.host.need_relay();
                }
            }
            None
        }
    };
    let finish = || letters::finish(&context.database, &context.config.name, &letter, keep.as_ref());
    context.insist(&context.stopping, finish).await?;
    drop(lease);
    context.letters_changed.notify_one();
    Some(())
}

pub async fn keep_house(context: Arc<Context>) {
    let database = &context.database;
    loop {
        let chores = async {
            if !context.host.relay.is_started() && inbox::has_outgoing(database, context.config.origins.clone()).await?
            {
                context.host.need_relay();
            }
            crashes::purge(database).await?;
            inbox::purge(database, CHORE_INTERVAL).await
        };
        match chores.await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => context.monitor.warn(&error),
        }
        sleep(CHORE_INTERVAL).await;
    }
}
