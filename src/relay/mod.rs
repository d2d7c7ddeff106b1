//! The relay: moves events from the outbox to a sink.
//!
//! The decisions are pure code (`agenda`, `pace`, `order`, `verdict`); `poller`, `pass` and `dispatch` carry them out.

mod agenda;
mod alarm;
mod dispatch;
mod housekeeping;
mod order;
mod pace;
mod pass;
mod poller;
mod presence;
mod refusals;
mod run;
mod stragglers;
mod stream;
mod waking;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::alarm::Ring;
use self::poller::Poller;
use self::run::Run;
use crate::admin;
use crate::config::{RelayConfig, Source};
use crate::error::{Code, Error, Result};
use crate::monitor::{Health, Monitor};
use crate::postgres::Database;
use crate::sink::handler::Calls;
use crate::source::polling::upkeep;
use crate::source::wal::slot::{self, Memory};
use crate::source::wal::wake::Listener;
use crate::source::wal::{Replication, Streamed};
use crate::supervise::{Supervisor, caught};

#[derive(Serialize)]
pub struct Drained {
    delivered: u64,
    failed: u64,
    remaining: i64,
}

/// `start`, `stop` and `drain` change the state when they are called, not when their futures are polled, so they
/// take effect in the order of the calls.
pub struct Relay {
    database: Database,
    config: RelayConfig,
    monitor: Arc<Monitor>,
    pub calls: Arc<Calls>,
    run: Mutex<Option<Arc<Run>>>,
    drain_turn: tokio::sync::Mutex<()>,
}

impl Relay {
    pub fn new(database: Database, config: RelayConfig, monitor: Arc<Monitor>, calls: Calls) -> Result<Arc<Self>> {
        let calls = Arc::new(calls);
        if !matches!(config.source, Source::Polling) {
            monitor.update_wal(|_| {});
        }
        // What the sink refuses of its options is refused now.
        config.sink.open(&calls)?;
        Ok(Arc::new(Self { database, config, monitor, calls, run: Mutex::default(), drain_turn: Default::default() }))
    }

    pub fn start(self: Arc<Self>, interval: Duration) -> impl Future<Output = Result<()>> {
        let joined = self.join().inspect(|_| self.monitor.set_started(true));
        async move {
            let (run, token) = joined?;
            let checked = run.stopping.run_until_cancelled(self.check(&run)).await.transpose();
            match (checked, &self.config.source) {
                (Err(error), _) => {
                    if !run.stopping.is_cancelled() {
                        self.monitor.set_started(false);
                    }
                    self.leave(&run, token).await;
                    return Err(error);
                }
                (Ok(first), Source::Stream(source)) => spawn_stream(&run, source, first.flatten()),
                (Ok(_), source) => spawn_polling(&run, interval, matches!(source, Source::Wal)),
            }
            Ok(())
        }
    }

    pub fn stop(&self, timeout: Duration) -> impl Future<Output = Result<()>> + use<> {
        let run = self.run.lock().take();
        self.monitor.set_started(false);
        async move {
            if let Some(run) = run {
                run.stop(timeout).await;
            }
            Ok(())
        }
    }

    pub fn drain(self: Arc<Self>) -> impl Future<Output = Result<Drained>> {
        let joined = self.join();
        async move {
            let (run, token) = joined?;
            let drained = run.ended.run_until_cancelled(caught(self.drain_in_turn(&run))).await;
            self.leave(&run, token).await;
            drained.unwrap_or_else(|| Err(stopped_during_drain()))
        }
    }

    /// Ends everything at once, for when the JavaScript side is gone.
    pub fn abort(&self) {
        self.run.lock().take().inspect(|run| run.ended.cancel());
    }

    pub fn wake(&self, ring: Ring) {
        self.run.lock().as_ref().inspect(|run| run.alarm.ring(ring));
    }

    pub fn is_started(&self) -> bool {
        self.monitor.is_started()
    }

    /// Changes whenever a pass has been committed.
    pub fn settlements(&self) -> tokio::sync::watch::Receiver<()> {
        self.monitor.settlements.subscribe()
    }

    pub fn health(&self) -> Health {
        self.monitor.health()
    }

    /// Fails on what waiting cannot mend, and warns of the rest. A stream has its slot once this resolves.
    async fn check(&self, run: &Run) -> Result<Option<slot::Opened>> {
        let database = async {
            match &self.config.source {
                Source::Stream(source) => match slot::open(&run.database, source, Memory::default()).await? {
                    // A missing right must not wait for the take-over to show.
                    None => Replication::connect(run.database.server()).await?.close().await,
                    opened => return Ok(opened),
                },
                Source::Wal => {
                    upkeep::verify(&run.database).and_then(|()| Listener::connect(&run.database)).await.map(drop)?
                }
                Source::Polling => upkeep::verify(&run.database).await?,
            }
            Ok(None)
        };
        let sink = run.dispatcher.sink.ready().map(|ready| run.monitor.tolerate(ready));
        Ok(tokio::try_join!(database.map(|checked| run.monitor.tolerate(checked)), sink)?.0.flatten())
    }

    async fn drain_in_turn(&self, run: &Arc<Run>) -> Result<Drained> {
        let _turn = self.drain_turn.lock().await;
        let counts = || (self.monitor.delivered.load(Relaxed), self.monitor.failed.load(Relaxed));
        let before = counts();
        let remaining = match &self.config.source {
            Source::Stream(source) => self.drain_stream(run, source).await? as i64,
            Source::Polling | Source::Wal => drain_table(run).await?,
        };
        let after = counts();
        Ok(Drained { delivered: after.0 - before.0, failed: after.1 - before.1, remaining })
    }

    async fn drain_stream(&self, run: &Run, source: &Arc<Streamed>) -> Result<usize> {
        if self.is_started() {
            return stream::catch_up(run, source).await;
        }
        let own = self.open_run()?;
        let _ends = own.ended.clone().drop_guard();
        spawn_stream(&own, source, None);
        let remaining = stream::catch_up(&own, source).await;
        own.winding_down.cancel();
        own.stop(Duration::from_secs(10)).await;
        remaining
    }

    fn open_run(&self) -> Result<Arc<Run>> {
        let sink = self.config.sink.open(&self.calls)?;
        Ok(Arc::new(Run::new(&self.database, sink, self.monitor.clone(), &self.config)))
    }

    /// Opens a run if there is none. It stays open while any of its tasks runs, or any token is held.
    fn join(&self) -> Result<(Arc<Run>, TaskTrackerToken)> {
        let mut open = self.run.lock();
        let run = match &*open {
            Some(run) => run.clone(),
            None => {
                let run = open.insert(self.open_run()?).clone();
                tokio::spawn(run.clone().keep(async |run| housekeeping::keep_leases(&run).await));
                self.monitor.recovered();
                run
            }
        };
        let token = run.deliveries.token();
        Ok((run, token))
    }

    async fn leave(&self, run: &Arc<Run>, token: TaskTrackerToken) {
        drop(token);
        let unused = self.run.lock().take_if(|open| Arc::ptr_eq(open, run) && open.deliveries.is_empty());
        if let Some(run) = unused {
            run.close().await;
        }
    }
}

fn stopped_during_drain() -> Error {
    Error::new(Code::Closed, "The relay was stopped during the drain")
}

fn spawn_stream(run: &Arc<Run>, source: &Arc<Streamed>, first: Option<slot::Opened>) {
    let (source, first) = (source.clone(), Arc::new(Mutex::new(first)));
    run.deliveries.spawn(run.clone().keep(move |run| stream::stream(run, source.clone(), first.clone())));
}

fn spawn_polling(run: &Arc<Run>, interval: Duration, listening: bool) {
    run.deliveries.spawn(run.clone().keep(move |run| poll(run, interval)));
    run.deliveries.spawn(run.clone().keep(presence::keep_reporting));
    tokio::spawn(run.clone().keep(async |run| housekeeping::keep_sweeping(&run).await));
    tokio::spawn(run.clone().keep(async |run| housekeeping::keep_purging(&run).await));
    if listening {
        tokio::spawn(run.clone().keep(waking::keep_listening));
    }
}

/// Resolves to how many events are still pending.
async fn drain_table(run: &Arc<Run>) -> Result<i64> {
    upkeep::verify(&run.database).await?;
    housekeeping::sweep(run).await?;
    Poller::new(run.clone()).drain().await?;
    run.stopping.run_until_cancelled(housekeeping::purge_after_drain(run)).await;
    Ok(admin::status(&run.database).await?.pending)
}

async fn poll(run: Arc<Run>, interval: Duration) {
    let mut poller = Poller::new(run.clone());
    run.stopping.run_until_cancelled(poller.poll(interval)).await;
    if let Err(error) = poller.drain().await {
        run.monitor.warn(&error);
    }
}
