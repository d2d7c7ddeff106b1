//! The broker's half of a transactional session: one confirmed control message, just before the commit.
//!
//! The session holds an advisory lock named after its id. If it dies before the message is sent, it rolls back and
//! nobody needs to know. After that a consumer has the message: it waits until the lock is free, which is when the
//! transaction has ended either way, and then sends whatever events it left.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use crate::amqp::{Node, Queue};
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::net::silence;
use crate::sink::rabbitmq::{self, RabbitMq};
use crate::sink::{Parcel, Sink};

/// The queue that a session's events record as their origin. `lib/consumer/session.ts` writes it.
pub const SESSION: &str = "";
/// A request is waiting, with its transaction open.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    nodes: Vec<Node>,
    /// The consumer's. If it is missing, its name is probably misspelt, and nobody would read the control queue.
    queue: Queue,
    control_queue: Queue,
}

pub struct Session {
    sink: Arc<RabbitMq>,
    room: Arc<Semaphore>,
}

impl Session {
    pub fn new(Config { nodes, queue, control_queue }: Config) -> Result<Self> {
        let sink = Arc::new(RabbitMq::new(rabbitmq::Config::to_queue(nodes, control_queue, queue))?);
        Ok(Self { room: Arc::new(Semaphore::new(sink.capacity())), sink })
    }

    pub async fn announce(&self, id: String) -> Result<()> {
        let event = Arc::new(Event { id, kind: "pg-outbox-relay.session".into(), ..Event::default() });
        let announcing = async {
            // The connection may have died while the process was frozen, or the queue may have been deleted.
            match self.send(&event).await {
                Err(error) if matches!(error.code, Code::BrokerUnavailable | Code::Unroutable) => {
                    if error.code == Code::Unroutable {
                        self.sink.close().await;
                    }
                    self.send(&event).await
                }
                other => other,
            }
        };
        let late = |_| Err(Error::caused(Code::BrokerUnavailable, "RabbitMQ", silence(DEADLINE)));
        timeout(DEADLINE, announcing).await.unwrap_or_else(late)
    }

    pub async fn close(&self) {
        self.sink.close().await;
    }

    async fn send(&self, event: &Arc<Event>) -> Result<()> {
        self.sink.ready().await?;
        let (receipts, mut receipt) = mpsc::unbounded_channel();
        let room = self.room.clone().acquire_owned().await.expect("the semaphore is never closed");
        self.sink.clone().publish(vec![Parcel::new(event.clone(), 0, receipts, room)]);
        receipt.recv().await.expect("a parcel always sends its receipt").1
    }
}
