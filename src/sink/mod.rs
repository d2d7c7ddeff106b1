//! Where events go. The dispatcher knows sinks only by this trait.

mod address;
pub mod handler;
mod kafka;
pub mod rabbitmq;

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use crate::error::{Code, Error, Result};
use crate::event::Event;

#[async_trait]
pub trait Sink: Send + Sync {
    /// Connects if need be. It is called before each pass, so that no transaction is opened for a broker that is away.
    async fn ready(&self) -> Result<()>;

    /// Starts to send the parcels, none of which has to wait for another, and resolves each within a deadline.
    fn publish(self: Arc<Self>, parcels: Vec<Parcel>);

    /// How many events may be unresolved at once.
    fn capacity(&self) -> usize;

    /// Whether the events of one `publish` that have no aggregate arrive in their order, failures apart.
    fn keeps_line(&self) -> bool {
        false
    }

    async fn close(&self) {}
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum SinkConfig {
    RabbitMq(rabbitmq::Config),
    Kafka(kafka::Config),
    Handler { concurrency: usize },
}

impl SinkConfig {
    /// Connects once, and declares nothing. Resolves to the exchange's name and whether it exists, if there is one.
    pub async fn examine(self) -> Result<Option<(String, bool)>> {
        match self {
            Self::RabbitMq(config) => config.examine().await.map(Some),
            Self::Kafka(config) => kafka::Kafka::new(config)?.ready().await.map(|()| None),
            Self::Handler { .. } => Ok(None),
        }
    }

    /// Makes a sink that has not connected yet.
    pub fn open(&self, calls: &Arc<handler::Calls>) -> Result<Arc<dyn Sink>> {
        Ok(match self {
            Self::RabbitMq(config) => Arc::new(rabbitmq::RabbitMq::new(config.clone())?),
            Self::Kafka(config) => kafka::Kafka::new(config.clone())?,
            Self::Handler { concurrency } => Arc::new(handler::Handler::new(calls.clone(), *concurrency)),
        })
    }
}

/// An event's place in its batch, and whether the broker has it.
pub type Receipt = (usize, Result<()>);

/// An event in a sink's care. Exactly one receipt comes back for it, even if the sink panics.
pub struct Parcel {
    pub event: Arc<Event>,
    index: usize,
    outcome: Option<Result<()>>,
    receipts: UnboundedSender<Receipt>,
    room: Option<OwnedSemaphorePermit>,
}

impl Parcel {
    pub fn new(
        event: Arc<Event>,
        index: usize,
        receipts: UnboundedSender<Receipt>,
        room: OwnedSemaphorePermit,
    ) -> Self {
        Self { event, index, outcome: None, receipts, room: Some(room) }
    }

    /// `Ok` means that the broker has confirmed the event and routed it.
    pub fn resolve(mut self, outcome: Result<()>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        // The room is free by the time the receipt is read, so that the event's successor can have it.
        drop(self.room.take());
        let lost = || Err(Error::new(Code::Internal, "A sink dropped an event without an answer"));
        let _ = self.receipts.send((self.index, self.outcome.take().unwrap_or_else(lost)));
    }
}
