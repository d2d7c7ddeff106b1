use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use napi_derive::napi;

use super::database::Database;
use super::relay::Relay;
use super::{Done, Listener, Named, Notification, from_json, notifier, reply, to_json};
use crate::consumer::calls::Calls;
use crate::consumer::{self, Host, session};
use crate::monitor::Monitor;

#[napi]
pub struct Consumer(Arc<consumer::Consumer>);

#[napi]
impl Consumer {
    #[napi(constructor, catch_unwind)]
    pub fn new(database: &Database, relay: &Relay, config: String, listener: Listener) -> napi::Result<Self> {
        let notify = notifier(listener);
        let (warn, handle) = (notify.clone(), notify.clone());
        let host = Host {
            calls: Calls::new(move |calls| handle(Notification::Handle(calls))),
            relay: relay.0.clone(),
            start_relay: Box::new(move || notify(Notification::StartRelay(()))),
        };
        let (admin, Named { identity }) = (&database.admin, from_json(&config)?);
        let counters = admin.metrics.for_consumer(&identity.name);
        let monitor =
            admin.watch(Monitor::new(identity, counters, move |warning| warn(Notification::Warning(warning))));
        Ok(Self(consumer::Consumer::new(database.admin.database.clone(), from_json(&config)?, host, monitor)?))
    }

    #[napi(catch_unwind)]
    pub fn start(&self, done: Done) {
        reply(done, self.0.clone().start());
    }

    #[napi(catch_unwind)]
    pub fn stop(&self, timeout_ms: u32, done: Done) {
        reply(done, self.0.stop(Duration::from_millis(timeout_ms.into())));
    }

    #[napi(catch_unwind)]
    pub fn answer(&self, answers: String) -> napi::Result<()> {
        self.0.host.calls.answer(from_json(&answers)?);
        Ok(())
    }

    #[napi(catch_unwind)]
    pub fn wake(&self) {
        self.0.wake();
    }

    #[napi(catch_unwind)]
    pub fn health(&self) -> String {
        to_json(&self.0.health())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[napi]
pub struct Session(Arc<session::Session>);

#[napi]
impl Session {
    #[napi(constructor, catch_unwind)]
    pub fn new(config: String) -> napi::Result<Self> {
        Ok(Self(Arc::new(session::Session::new(from_json(&config)?)?)))
    }

    #[napi(catch_unwind)]
    pub fn announce(&self, id: String, done: Done) {
        let session = self.0.clone();
        reply(done, async move { session.announce(id).await });
    }

    #[napi(catch_unwind)]
    pub fn close(&self, done: Done) {
        let session = self.0.clone();
        reply(done, async move { session.close().map(Ok).await });
    }
}
