//! The sink that calls a JavaScript function. `lib/sinks/handler.ts` runs the calls and enforces their deadline.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Parcel, Sink};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::tickets::Tickets;

#[derive(Serialize)]
pub struct Request {
    ticket: u64,
    attempt: u32,
    event: Arc<Event>,
}

#[derive(Deserialize)]
pub struct Answer {
    ticket: u64,
    error: Option<String>,
    #[serde(default)]
    permanent: bool,
}

pub struct Calls {
    send: Box<dyn Fn(Vec<Request>) + Send + Sync>,
    open: Mutex<Tickets<Parcel>>,
}

impl Calls {
    pub fn new(send: impl Fn(Vec<Request>) + Send + Sync + 'static) -> Self {
        Self { send: Box::new(send), open: Mutex::default() }
    }

    pub fn answer(&self, answers: Vec<Answer>) {
        let mut open = self.open.lock();
        for Answer { ticket, error, permanent } in answers {
            let failure = error.map(|message| Error::handler(&message, permanent));
            if let Some(parcel) = open.redeem(ticket) {
                parcel.resolve(failure.map_or(Ok(()), Err));
            }
        }
    }
}

pub struct Handler {
    calls: Arc<Calls>,
    concurrency: usize,
}

impl Handler {
    pub fn new(calls: Arc<Calls>, concurrency: usize) -> Self {
        Self { calls, concurrency }
    }
}

#[async_trait]
impl Sink for Handler {
    async fn ready(&self) -> Result<()> {
        Ok(())
    }

    fn publish(self: Arc<Self>, parcels: Vec<Parcel>) {
        let request = |parcel: Parcel| {
            let event = parcel.event.clone();
            Request { ticket: self.calls.open.lock().issue(parcel), attempt: event.attempts + 1, event }
        };
        (self.calls.send)(parcels.into_iter().map(request).collect());
    }

    fn capacity(&self) -> usize {
        self.concurrency
    }
}
