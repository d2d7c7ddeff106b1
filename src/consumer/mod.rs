//! The consumer: runs a JavaScript handler once for each message, and sends what the handler enqueues.
//!
//! For each message: (1) claim it, run the handler and store its events, in one transaction; (2) wait until those
//! events are delivered or durably waiting; (3) acknowledge. A crash before the commit leaves nothing, and the broker
//! hands the message out again. After the commit it does the same, but the claim is taken, so only (2) and (3) run.

pub mod calls;
mod context;
mod flush;
mod handling;
mod letterbox;
mod receive;
pub mod session;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use self::context::Context;
pub use self::context::{Config, Host};
use crate::error::{Code, Error, Result};
use crate::inbox::crashes;
use crate::inlet::Inlet;
use crate::monitor::{Health, Monitor};
use crate::postgres::Database;
use crate::source::polling::upkeep;
use crate::supervise::Supervisor;

pub struct Consumer {
    database: Database,
    config: Arc<Config>,
    inlet: Arc<dyn Inlet>,
    pub host: Arc<Host>,
    monitor: Arc<Monitor>,
    running: Mutex<Option<Arc<Context>>>,
}

impl Consumer {
    pub fn new(database: Database, config: Config, host: Host, monitor: Arc<Monitor>) -> Result<Arc<Self>> {
        let (inlet, config) = (config.from.open(config.prefetch)?.into(), Arc::new(config));
        Ok(Arc::new(Self { database, config, inlet, host: Arc::new(host), monitor, running: Mutex::default() }))
    }

    /// Like a relay's, it takes effect when it is called.
    pub fn start(self: Arc<Self>) -> impl Future<Output = Result<()>> {
        let context =
            Arc::new(Context::new(&self.database, self.config.clone(), self.host.clone(), self.monitor.clone()));
        *self.running.lock() = Some(context.clone());
        self.monitor.recovered();
        self.monitor.set_started(true);
        async move {
            let checks = async {
                let database = async { self.monitor.tolerate(upkeep::verify_inbox(&context.database).await) };
                let broker = async { self.monitor.tolerate(receive::subscribe(&context, &*self.inlet).await) };
                tokio::try_join!(database, broker)
            };
            let first = match context.stopping.run_until_cancelled(checks).await {
                Some(Ok((_, subscription))) => subscription,
                None => return Ok(()),
                Some(Err(error)) => {
                    if self.running.lock().take_if(|running| Arc::ptr_eq(running, &context)).is_some() {
                        self.monitor.set_started(false);
                    }
                    context.close();
                    return Err(error);
                }
            };
            let (first, inlet) = (Arc::new(Mutex::new(first)), self.inlet.clone());
            let receive = move |context| receive::receive(context, inlet.clone(), first.lock().take());
            context.receiver.spawn(context.clone().keep(receive));
            tokio::spawn(context.clone().keep(flush::keep_flushing));
            tokio::spawn(context.clone().keep(letterbox::keep_handling));
            tokio::spawn(context.clone().keep(letterbox::keep_house));
            Ok(())
        }
    }

    /// Lets running handlers finish and their events be sent. What has not begun goes back to the broker.
    pub fn stop(&self, limit: Duration) -> impl Future<Output = Result<()>> + use<> {
        let context = self.running.lock().take().inspect(|context| context.stopping.cancel());
        self.monitor.set_started(false);
        async move {
            let Some(context) = context else { return Ok(()) };
            context.messages.close();
            context.receiver.close();
            if timeout(limit, context.messages.wait()).await.is_err() {
                context.monitor.warn(&Error::new(
                    Code::StopTimeout,
                    "The consumer stopped at its time-out, with messages unfinished",
                ));
            }
            // Being cut off by a stop is no crash.
            let cut_off: Vec<_> = context.watched.lock().iter().cloned().collect();
            context.abandon.cancel();
            if !cut_off.is_empty() {
                let _ = timeout(Duration::from_millis(250), crashes::end_runs(&context.database, cut_off, false)).await;
            }
            context.receiver.wait().await;
            context.close();
            Ok(())
        }
    }

    /// Ends everything at once, for when the JavaScript side is gone.
    pub fn abort(&self) {
        self.running.lock().take().inspect(|context| context.ended.cancel());
    }

    pub fn wake(&self) {
        self.running.lock().as_ref().inspect(|context| context.letters_changed.notify_one());
    }

    pub fn health(&self) -> Health {
        self.monitor.health()
    }
}
