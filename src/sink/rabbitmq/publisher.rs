//! One connection that publishes, and its channels that have no wave on them.

use std::sync::atomic::AtomicUsize;

use amq_protocol::protocol::{AMQPClass, confirm};
use amq_protocol::types::ShortString;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::gather::Gatherer;
use super::message::Message;
use super::wave::{self, Fate};
use crate::amqp::{Channel, Failure, Link};

/// Many channels are opened while confirms are slow, and each is a process in the broker.
const MAX_IDLE: usize = 32;

pub struct Publisher {
    pub link: Link,
    idle: Mutex<Vec<Channel>>,
    /// Half of the channels that the broker allows, since as many may still be closing.
    allowed: Semaphore,
    pub gatherer: Gatherer,
    /// The largest body that the broker has taken. It does not tell clients its limit.
    pub proven_bytes: AtomicUsize,
}

impl Publisher {
    pub fn new(link: Link) -> Self {
        let allowed = Semaphore::new((link.channel_max() / 2).max(1));
        Self { link, idle: Mutex::default(), allowed, gatherer: Gatherer::new(), proven_bytes: AtomicUsize::new(1024) }
    }

    pub async fn send_wave(&self, exchange: &ShortString, messages: Vec<Message>) -> Vec<Fate> {
        let _allowed = self.allowed.acquire().await;
        match self.channel().await {
            Ok(mut channel) => {
                let fates = wave::send(&self.link, &mut channel, exchange, messages).await;
                let mut idle = self.idle.lock();
                if idle.len() < MAX_IDLE {
                    idle.push(channel);
                }
                fates
            }
            Err(error) => vec![Fate::Unknown(error); messages.len()],
        }
    }

    async fn channel(&self) -> Result<Channel, Failure> {
        while let Some(channel) = self.idle.lock().pop() {
            if channel.is_open() {
                return Ok(channel);
            }
        }
        self.link.channel([AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select::default()))]).await
    }
}
