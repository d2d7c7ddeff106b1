//! The relay: moves events from the outbox to a sink.
//!
//! The decisions are pure code (`agenda`, `pace`, `order`, `verdict`); `poller`, `pass` and `dispatch` carry them out.

mod agenda;
mod dispatch;
mod housekeeping;
mod order;
mod pace;
mod pass;
mod poller;
mod run;
mod stragglers;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::monitor::{Health, Monitor};
use crate::supervise::caught;

use self::poller::Poller;
use self::run::Run;
use crate::admin;
use crate::config::RelayConfig;
use crate::error::{Code, Error, Result};
use crate::postgres::Database;
use crate::sink::handler::Calls;
use crate::source::polling::upkeep;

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
    state: Mutex<State>,
    drain_turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    run: Option<Arc<Run>>,
    started: bool,
}

impl Relay {
    pub fn new(database: Database, config: RelayConfig, monitor: Monitor, calls: Calls) -> Result<Arc<Self>> {
        let (monitor, calls) = (Arc::new(monitor), Arc::new(calls));
        // What the sink refuses of its options is refused now.
        config.sink.open(&calls)?;
        Ok(Arc::new(Self { database, config, monitor, calls, state: Mutex::default(), drain_turn: Default::default() }))
    }

    pub fn start(self: Arc<Self>, interval: Duration) -> impl Future<Output = Result<()>> {
        let joined = self.join(true);
        async move {
            let (run, token) = joined?;
            if let Some(Err(error)) = run.stopping.run_until_cancelled(check(&run)).await {
                self.state.lock().started &= run.stopping.is_cancelled();
                self.leave(&run, token).await;
                return Err(error);
            }
            tokio::spawn(run.clone().keep(async |run| housekeeping::keep_sweeping(&run).await));
            tokio::spawn(run.clone().keep(async |run| housekeeping::keep_purging(&run).await));
            run.deliveries.spawn(run.clone().keep(move |run| poll(run, interval)));
            Ok(())
        }
    }

    pub fn stop(&self, timeout: Duration) -> impl Future<Output = Result<()>> + use<> {
        let run = std::mem::take(&mut *self.state.lock()).run;
        async move {
            if let Some(run) = run {
                run.stop(timeout).await;
            }
            Ok(())
        }
    }

    pub fn drain(self: Arc<Self>) -> impl Future<Output = Result<Drained>> {
        let joined = self.join(false);
        async move {
            let (run, token) = joined?;
            let drained = run.ended.run_until_cancelled(caught(self.drain_in_turn(&run))).await;
            self.leave(&run, token).await;
            drained.unwrap_or_else(|| Err(Error::new(Code::Closed, "The relay was stopped during the drain")))
        }
    }

    /// Ends everything at once, for when the JavaScript side is gone.
    pub fn abort(&self) {
        std::mem::take(&mut *self.state.lock()).run.inspect(|run| run.ended.cancel());
    }

    /// Returns whether there was a started relay to wake.
    pub fn wake(&self, set_timers: bool) -> bool {
        let state = self.state.lock();
        state.run.as_ref().inspect(|run| run.alarm.ring(set_timers));
        state.started
    }

    pub fn is_started(&self) -> bool {
        self.state.lock().started
    }

    /// Changes whenever a pass has been committed.
    pub fn settlements(&self) -> tokio::sync::watch::Receiver<()> {
        self.monitor.settlements.subscribe()
    }

    pub fn health(&self) -> Health {
        self.monitor.health(self.is_started())
    }

    async fn drain_in_turn(&self, run: &Arc<Run>) -> Result<Drained> {
        let _turn = self.drain_turn.lock().await;
        let counts = || (self.monitor.delivered.load(Relaxed), self.monitor.failed.load(Relaxed));
        let before = counts();
        upkeep::verify(&run.database).await?;
        housekeeping::sweep(run).await?;
        Poller::new(run.clone()).drain().await?;
        let after = counts();
        run.stopping.run_until_cancelled(housekeeping::purge_after_drain(run)).await;
        let remaining = admin::status(&run.database).await?.pending;
        Ok(Drained { delivered: after.0 - before.0, failed: after.1 - before.1, remaining })
    }

    /// Opens a run if there is none. It stays open while the relay is started, or any token is held.
    fn join(&self, starting: bool) -> Result<(Arc<Run>, TaskTrackerToken)> {
        let mut state = self.state.lock();
        let run = match &state.run {
            Some(run) => run.clone(),
            None => {
                let sink = self.config.sink.open(&self.calls)?;
                let run = Arc::new(Run::new(&self.database, sink, self.monitor.clone(), &self.config));
                tokio::spawn(run.clone().keep(async |run| housekeeping::keep_leases(&run).await));
                self.monitor.recovered();
                state.run.insert(run).clone()
            }
        };
        state.started |= starting;
        let token = run.deliveries.token();
        Ok((run, token))
    }

    async fn leave(&self, run: &Arc<Run>, token: TaskTrackerToken) {
        drop(token);
        let unused = self.state.lock().run.take_if(|open| Arc::ptr_eq(open, run) && open.deliveries.is_empty());
        if let Some(run) = unused {
            run.close().await;
        }
    }
}

/// Fails on what waiting cannot mend, and warns of the rest.
async fn check(run: &Run) -> Result<()> {
    let database = async { run.monitor.tolerate(upkeep::verify(&run.database).await) };
    let sink = async { run.monitor.tolerate(run.dispatcher.sink.ready().await) };
    tokio::try_join!(database, sink).map(drop)
}

async fn poll(run: Arc<Run>, interval: Duration) {
    let mut poller = Poller::new(run.clone());
    run.stopping.run_until_cancelled(poller.poll(interval)).await;
    if let Err(error) = poller.drain().await {
        run.monitor.warn(&error);
    }
}
