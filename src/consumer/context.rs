//! What a consumer has open between a start and a stop.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::calls::Calls;
use super::flush::Flusher;
use crate::backoff::OUTAGE;
use crate::config::Rules;
use crate::error::Result;
use crate::inlet::InletConfig;
use crate::monitor::Monitor;
use crate::postgres::Database;
use crate::relay::Relay;
use crate::supervise::{Supervisor, caught};

/// For the consumer's own bookkeeping. Handlers run on the app's pool, and the relay has its own.
const CONNECTIONS: usize = 2;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub from: InletConfig,
    /// The queue, or the Kafka group: whose letters these are.
    pub name: String,
    /// What the events of its handlers and sessions have as their origin's queue.
    pub origins: Vec<String>,
    #[serde(flatten)]
    pub rules: Rules,
    pub concurrency: u32,
    pub prefetch: u16,
}

impl Config {
    /// JavaScript runs `concurrency` calls, and holds as many again ready.
    pub fn slots(&self) -> u32 {
        self.concurrency * 2
    }
}

/// The consumer's JavaScript side.
pub struct Host {
    pub calls: Arc<Calls>,
    /// Sends the handlers' events.
    pub relay: Arc<Relay>,
    /// A consumer that was given no sink starts its relay only once there is something to send.
    pub start_relay: Box<dyn Fn() + Send + Sync>,
}

impl Host {
    pub fn need_relay(&self) {
        if !self.relay.is_started() {
            (self.start_relay)();
        }
    }
}

pub struct Context {
    pub database: Database,
    pub config: Arc<Config>,
    pub host: Arc<Host>,
    pub monitor: Arc<Monitor>,
    /// One permit for each call that JavaScript may have.
    pub slots: Semaphore,
    pub flusher: Flusher,
    /// The fingerprints of the running handlers that have a crash record open.
    pub watched: Mutex<HashSet<Vec<u8>>>,
    pub letters_changed: Notify,
    /// Start no more handlers.
    pub stopping: CancellationToken,
    /// Wait for no more messages.
    pub abandon: CancellationToken,
    pub ended: CancellationToken,
    pub messages: TaskTracker,
    pub receiver: TaskTracker,
}

impl Context {
    pub fn new(database: &Database, config: Arc<Config>, host: Arc<Host>, monitor: Arc<Monitor>) -> Self {
        let ended = CancellationToken::new();
        let abandon = ended.child_token();
        Self {
            database: database.with_own_pool(CONNECTIONS),
            slots: Semaphore::new(config.slots() as usize),
            config,
            host,
            monitor,
            flusher: Flusher::default(),
            watched: Mutex::default(),
            letters_changed: Notify::new(),
            stopping: abandon.child_token(),
            abandon,
            ended,
            messages: TaskTracker::new(),
            receiver: TaskTracker::new(),
        }
    }

    /// Runs the work on one message. If that panics, `on_panic` is cancelled.
    pub fn spawn(self: &Arc<Self>, on_panic: CancellationToken, work: impl Future<Output = ()> + Send + 'static) {
        let (context, work) = (self.clone(), Box::pin(work));
        self.messages.spawn(async move {
            if let Some(Err(panic)) = context.abandon.run_until_cancelled(caught(work.map(Ok))).await {
                on_panic.cancel();
                context.monitor.warn(&panic);
            }
        });
    }

    /// Tries until the database answers. It gives up only if `revoked` is cancelled while it cannot.
    pub async fn insist<T, F>(&self, revoked: &CancellationToken, statement: impl Fn() -> F) -> Option<T>
    where
        F: Future<Output = Result<T>>,
    {
        for failures in 1.. {
            // Boxed, or every message would carry room for the statements that only a few need.
            match Box::pin(statement()).await {
                Ok(answer) => {
                    self.monitor.database_recovered();
                    return Some(answer);
                }
                Err(error) => self.monitor.outage(&error),
            }
            revoked.run_until_cancelled(tokio::time::sleep(OUTAGE.after(failures))).await?;
        }
        None
    }

    pub fn close(&self) {
        self.ended.cancel();
        self.database.close();
    }
}

impl Supervisor for Context {
    fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    fn ended(&self) -> &CancellationToken {
        &self.ended
    }
}
