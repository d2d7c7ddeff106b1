use std::sync::Arc;
use std::time::Duration;

use napi_derive::napi;

use super::database::Database;
use super::{Done, Listener, Named, Notification, RUNTIME, from_json, notifier, reply, to_json};
use crate::monitor::Monitor;
use crate::relay;
use crate::sink::handler::Calls;

#[napi]
pub struct Relay(pub(super) Arc<relay::Relay>);

#[napi]
impl Relay {
    #[napi(constructor, catch_unwind)]
    pub fn new(database: &Database, config: String, listener: Listener) -> napi::Result<Self> {
        let notify = notifier(listener);
        let warn = notify.clone();
        let (admin, Named { identity }) = (&database.admin, from_json(&config)?);
        let monitor = admin.watch(Monitor::new(identity, admin.metrics.for_relay(), move |warning| {
            warn(Notification::Warning(warning))
        }));
        let calls = Calls::new(move |requests| notify(Notification::Publish(requests)));
        Ok(Self(relay::Relay::new(database.admin.database.clone(), from_json(&config)?, monitor, calls)?))
    }

    #[napi(catch_unwind)]
    pub fn start(&self, interval_ms: u32, done: Done) {
        let _runtime = RUNTIME.enter();
        reply(done, self.0.clone().start(Duration::from_millis(interval_ms.into())));
    }

    #[napi(catch_unwind)]
    pub fn stop(&self, timeout_ms: u32, done: Done) {
        reply(done, self.0.stop(Duration::from_millis(timeout_ms.into())));
    }

    #[napi(catch_unwind)]
    pub fn drain(&self, done: Done) {
        let _runtime = RUNTIME.enter();
        reply(done, self.0.clone().drain());
    }

    #[napi(catch_unwind)]
    pub fn wake(&self, set_timers: bool, commits: u32) {
        self.0.wake(relay::Ring { commits, set_timers });
    }

    #[napi(catch_unwind)]
    pub fn health(&self) -> String {
        to_json(&self.0.health())
    }

    #[napi(catch_unwind)]
    pub fn answer(&self, answers: String) -> napi::Result<()> {
        self.0.calls.answer(from_json(&answers)?);
        Ok(())
    }
}

/// Node finalises every object of a thread that ends, so a relay ends with its worker.
impl Drop for Relay {
    fn drop(&mut self) {
        self.0.abort();
    }
}
