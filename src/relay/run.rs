//! What a relay has open between a start and a stop, or for the length of a drain.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::alarm::Alarm;
use super::dispatch::Dispatcher;
use super::refusals::Refusals;
use super::stragglers::Stragglers;
use super::stream::Progress;
use crate::config::{RelayConfig, Rules, Source};
use crate::error::{Code, Error};
use crate::monitor::Monitor;
use crate::postgres::Database;
use crate::sink::Sink;
use crate::source::polling::Scanner;
use crate::supervise::Supervisor;

/// How long a stopping relay goes on taking events. A large backlog is left to the next relay.
const LAST_PASS: Duration = Duration::from_secs(2);
/// Kept back from the time-out, for writing down what was confirmed.
const SETTLING: Duration = Duration::from_millis(500);

pub struct Run {
    pub database: Database,
    pub dispatcher: Dispatcher,
    pub monitor: Arc<Monitor>,
    pub rules: Rules,
    pub batch_size: usize,
    pub max_passes: usize,
    pub scanner: Mutex<Scanner>,
    pub stragglers: Arc<Stragglers>,
    pub alarm: Alarm,
    pub refusals: Refusals,
    /// Of a streamed table.
    pub progress: watch::Sender<Progress>,
    pub stopping: CancellationToken,
    /// The last pass is over: take on no new events.
    pub winding_down: CancellationToken,
    /// Ends every task of the run where it stands.
    pub ended: CancellationToken,
    /// The poller and any drains: what `stop` waits for.
    pub deliveries: TaskTracker,
}

impl Run {
    pub fn new(database: &Database, sink: Arc<dyn Sink>, monitor: Arc<Monitor>, config: &RelayConfig) -> Self {
        let (ended, dispatcher) = (CancellationToken::new(), Dispatcher::new(sink));
        // A stream cannot put back what it has begun: its successor would repeat the rest of those transactions.
        let winding_down =
            if matches!(config.source, Source::Stream(_)) { ended.child_token() } else { dispatcher.halt.clone() };
        Self {
            database: match &config.source {
                Source::Stream(source) => source.database(database, config.max_connections),
                Source::Polling | Source::Wal => database.with_own_pool(config.max_connections),
            },
            dispatcher,
            winding_down,
            progress: watch::Sender::default(),
            monitor,
            rules: config.rules,
            batch_size: config.batch_size,
            // One connection is left for surveys and chores.
            max_passes: (config.max_connections - 1).max(1),
            scanner: Mutex::default(),
            stragglers: Arc::default(),
            alarm: Alarm::default(),
            refusals: Refusals::default(),
            stopping: ended.child_token(),
            ended,
            deliveries: TaskTracker::new(),
        }
    }

    /// Winds down in three steps, each cut short if the deliveries end: start no more, wait no more, end.
    pub async fn stop(&self, timeout: Duration) {
        let began = Instant::now();
        self.stopping.cancel();
        self.deliveries.close();
        let finished_by = async |limit| timeout_at(began + limit, self.deliveries.wait()).await.is_ok();

        finished_by(LAST_PASS.min(timeout / 2)).await;
        self.winding_down.cancel();
        let in_time = finished_by(timeout - SETTLING.min(timeout / 4)).await;
        self.dispatcher.abandon.cancel();
        finished_by(timeout).await;
        if !in_time && !timeout.is_zero() {
            self.monitor.warn(&Error::new(Code::StopTimeout, "The relay stopped at its time-out, with work in flight"));
        }
        self.close().await;
    }

    pub async fn close(&self) {
        self.ended.cancel();
        self.database.close();
        self.dispatcher.sink.close().await;
    }
}

impl Supervisor for Run {
    fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    fn ended(&self) -> &CancellationToken {
        &self.ended
    }
}
