//! The sink that calls a JavaScript function. `lib/sinks/handler.ts` runs the calls and enforces their deadline.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Parcel, Sink};
use crate::error::{Error, Result};
use crate::event::Event;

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

/// The calls that JavaScript has yet to answer.
pub struct Calls {
    send: Box<dyn Fn(Vec<Request>) + Send + Sync>,
    open: Mutex<HashMap<u64, Parcel>>,
    tickets: AtomicU64,
}

impl Calls {
    pub fn new(send: impl Fn(Vec<Request>) + Send + Sync + 'static) -> Self {
        Self { send: Box::new(send), open: Mutex::default(), tickets: AtomicU64::new(0) }
    }

    pub fn answer(&self, answers: Vec<Answer>) {
        let mut open = self.open.lock();
        for Answer { ticket, error, permanent } in answers {
            let failure = error.map(|message| Error::handler(&message, permanent));
            if let Some(parcel) = open.remove(&ticket) {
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
        let first = self.calls.tickets.fetch_add(parcels.len() as u64, Relaxed);
        let request = |(ticket, Parcel { event, .. }): (u64, &Parcel)| Request {
            ticket,
            attempt: event.attempts + 1,
            event: event.clone(),
        };
        let requests = (first..).zip(&parcels).map(request).collect();
        self.calls.open.lock().extend((first..).zip(parcels));
        (self.calls.send)(requests);
    }

    fn capacity(&self) -> usize {
        self.concurrency
    }
}
