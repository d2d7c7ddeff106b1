//! Consumes Kafka topics in a group, on a thread of its own.
//!
//! An offset is stored only behind messages that are all finished. After a crash or a rebalance the next owner reads
//! from there, and the inbox drops what had been handled.

mod group;
mod offsets;

use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::group::Group;
use super::{Arrival, Inlet, Subscription};
use crate::error::{Code, Error, Result};
use crate::kafka::{Settings, refused_setting};

const POLL: Duration = Duration::from_millis(50);
/// Pausing throws away what librdkafka has fetched, so a full consumer first waits this long for room.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// How long `close` waits for the last offsets to be committed and the group to be left.
const GOODBYE: Duration = Duration::from_secs(2);

#[derive(Clone, Deserialize)]
pub struct Config {
    settings: Settings,
    pub topics: Vec<String>,
}

pub struct Kafka {
    config: Config,
    prefetch: u16,
}

struct Consuming {
    arrivals: mpsc::UnboundedReceiver<Result<Arrival>>,
    closing: DropGuard,
    closed: oneshot::Receiver<()>,
}

impl Kafka {
    pub fn new(config: Config, prefetch: u16) -> Result<Self> {
        config.settings.check().map(|()| Self { config, prefetch })
    }
}

#[async_trait]
impl Inlet for Kafka {
    async fn subscribe(&self, revoked: CancellationToken) -> Result<Box<dyn Subscription>> {
        let ((sender, arrivals), (done, closed), closing) =
            (mpsc::unbounded_channel(), oneshot::channel(), CancellationToken::new());
        let group = Group::new(self.config.topics.clone(), self.prefetch, sender.clone(), revoked);
        let (config, stop) = (self.config.clone(), closing.clone());
        let work = move || {
            if let Err(error) = consume(&config, group, &stop) {
                let _ = sender.send(Err(error));
            }
            let _ = done.send(());
        };
        let thread = std::thread::Builder::new().name("outbox-kafka".into()).spawn(work);
        thread.map_err(|cause| Error::caused(Code::Internal, "No thread for the Kafka consumer", cause))?;

        let mut consuming = Consuming { arrivals, closing: closing.drop_guard(), closed };
        while !matches!(consuming.next().await?, Arrival::Recovered) {}
        Ok(Box::new(consuming))
    }
}

fn consume(config: &Config, group: Group, stop: &CancellationToken) -> Result<()> {
    let consumer: BaseConsumer<Group> =
        config.settings.client_config().create_with_context(group).map_err(refused_setting)?;
    let group = consumer.context();
    // Before there is a subscription, polling yields only errors, which go to the context as well.
    group.contact.probe(consumer.client(), &config.topics[0], || while consumer.poll(POLL).is_some() {})?;
    let topics: Vec<&str> = config.topics.iter().map(String::as_str).collect();
    consumer.subscribe(&topics).map_err(refused_setting)?;
    group.tell(Arrival::Recovered);

    let (mut paused, mut stored_at) = (false, Instant::now());
    while !stop.is_cancelled() {
        // It must go on polling while it is full, or the group would take it for dead.
        let full = !group.wait_for_room(if paused { Duration::ZERO } else { PAUSE_AFTER }, stop);
        if (full || paused)
            && let Ok(assigned) = consumer.assignment()
        {
            paused = full;
            let _ = if full { consumer.pause(&assigned) } else { consumer.resume(&assigned) };
        }
        match consumer.poll(POLL) {
            Some(Ok(record)) => group.deliver(&record),
            Some(Err(KafkaError::MessageConsumptionFatal(code))) => {
                return Err(Error::caused(Code::BrokerUnavailable, "Kafka", code));
            }
            // A consumer that has lost every broker starts afresh, which tells when they are back.
            Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AllBrokersDown))) => {
                group.contact.probe(consumer.client(), &config.topics[0], || {})?;
            }
            Some(Err(_)) | None => {}
        }
        if stored_at.elapsed() > POLL {
            stored_at = Instant::now();
            group.store_offsets(&consumer);
        }
    }
    group.store_offsets(&consumer);
    Ok(())
}

#[async_trait]
impl Subscription for Consuming {
    async fn next(&mut self) -> Result<Arrival> {
        self.arrivals
            .recv()
            .await
            .unwrap_or_else(|| Err(Error::new(Code::Internal, "The Kafka consumer's thread panicked")))
    }

    async fn close(self: Box<Self>) {
        drop(self.closing);
        let _ = tokio::time::timeout(GOODBYE, self.closed).await;
    }
}
