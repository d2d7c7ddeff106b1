//! Where a consumer's messages come from. The consumer knows brokers only by these traits.

mod kafka;
pub mod rabbitmq;

use async_trait::async_trait;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::message::Message;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum InletConfig {
    RabbitMq(rabbitmq::Config),
    Kafka(kafka::Config),
}

impl InletConfig {
    pub fn topics(&self) -> Option<Vec<String>> {
        match self {
            Self::RabbitMq(_) => None,
            Self::Kafka(config) => Some(config.topics.clone()),
        }
    }

    pub fn open(&self, prefetch: u16) -> Result<Box<dyn Inlet>> {
        Ok(match self {
            Self::RabbitMq(config) => Box::new(rabbitmq::RabbitMq::new(config.clone(), prefetch)?),
            Self::Kafka(config) => Box::new(kafka::Kafka::new(config.clone(), prefetch)?),
        })
    }
}

#[async_trait]
pub trait Inlet: Send + Sync {
    /// Every delivery's token is `revoked` or a child of it.
    async fn subscribe(&self, revoked: CancellationToken) -> Result<Box<dyn Subscription>>;
}

#[async_trait]
pub trait Subscription: Send {
    /// The next arrival, in the broker's order. After an error the subscription is over. Safe to cancel.
    async fn next(&mut self) -> Result<Arrival>;

    /// Hands back to the broker whatever has not been acknowledged.
    async fn close(self: Box<Self>);
}

pub enum Arrival {
    Delivery(Delivery),
    /// The subscription goes on, but something is wrong with it.
    Trouble(Error),
    /// Worth a warning, though messages may still flow.
    Notice(Error),
    /// The broker can be reached again.
    Recovered,
}

pub struct Delivery {
    pub message: Message,
    /// It is a session's control message, and its id is the session's.
    pub control: bool,
    /// Its handler may have been started before.
    pub redelivered: bool,
    /// How often the broker has handed it out before, where the broker counts that towards dropping it.
    pub deliveries: u32,
    /// Cancelled once its handler must not be started any more, because the broker will hand it out again.
    pub revoked: CancellationToken,
    pub ack: Box<dyn Ack>,
}

pub trait Ack: Send + Sync {
    /// `new` says that nobody can have finished it before. An acknowledgement that is lost only leads to a duplicate.
    fn ack(self: Box<Self>, new: bool);
}
