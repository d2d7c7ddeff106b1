//! The Kafka sink.
//!
//! The producer is idempotent, so its own retries neither repeat nor reorder. That ends where it gives up on a
//! record: the next one may still be written. So, as on any broker, an aggregate has one event in flight at a time.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use serde::Deserialize;

use super::address::Address;
use super::{Parcel, Sink};
use crate::error::{Code, Error, Result, printable};
use crate::kafka::{Contact, Handle, Settings, record, refused_setting};

/// It always exists or is never created, so asking for it has no side effect.
const PROBE_TOPIC: &str = "__consumer_offsets";

#[derive(Clone, Deserialize)]
pub struct Config {
    settings: Settings,
    topic: Address,
}

type Producer = Arc<Handle<ThreadedProducer<Reports>>>;

pub struct Kafka {
    config: Config,
    contact: Arc<Contact>,
    /// One that batches, and one that sends each record alone.
    producers: Mutex<[Option<Producer>; 2]>,
    this: Weak<Self>,
}

struct Reports {
    sink: Weak<Kafka>,
    contact: Arc<Contact>,
    alone: bool,
}

impl Kafka {
    pub fn new(config: Config) -> Result<Arc<Self>> {
        config.settings.check()?;
        Ok(Arc::new_cyclic(|this| Self {
            config,
            contact: Arc::default(),
            producers: Mutex::default(),
            this: this.clone(),
        }))
    }

    /// Resolves to whether it is new, too. After a fatal error a producer takes nothing more, and is replaced.
    fn producer(&self, alone: bool) -> Result<(Producer, bool)> {
        let slot = &mut self.producers.lock()[usize::from(alone)];
        if let Some(producer) = slot.as_ref().filter(|producer| producer.client().fatal_error().is_none()) {
            return Ok((producer.clone(), false));
        }
        let mut settings = self.config.settings.client_config();
        if alone {
            settings.set("batch.num.messages", "1");
        }
        let reports = Reports { sink: self.this.clone(), contact: self.contact.clone(), alone };
        Ok((slot.insert(Handle::new(settings.create_with_context(reports).map_err(refused_setting)?)).clone(), true))
    }

    fn send(&self, parcels: Vec<Parcel>, alone: bool) {
        let producer = match self.producer(alone) {
            Ok((producer, _)) => producer,
            Err(error) => return parcels.into_iter().for_each(|parcel| parcel.resolve(Err(error.clone()))),
        };
        for parcel in parcels {
            let (event, topic) = (parcel.event.clone(), self.config.topic.of(&parcel.event));
            if !record::is_topic(&topic) {
                let why = "is no legal Kafka topic, which has up to 249 letters, digits, dots, dashes and underscores";
                parcel.resolve(Err(Error::new(Code::Unsendable, format!("{:?} {why}", printable(&topic, 300)))));
                continue;
            }
            let mut record = BaseRecord::with_opaque_to(&topic, Box::new(parcel)).payload(event.body.bytes());
            // Without an aggregate there is no order to keep, and the record may go to any partition.
            record.key = Some(&event.aggregate_id).filter(|key| !key.is_empty());
            if let Err((error, record)) = producer.send(record.headers(record::headers(&event))) {
                record.delivery_opaque.resolve(Err(explain(&error, &topic)));
            }
        }
    }
}

#[async_trait]
impl Sink for Kafka {
    async fn ready(&self) -> Result<()> {
        let ((producer, new), contact) = (self.producer(false)?, self.contact.clone());
        if new {
            contact.doubt();
        }
        if !contact.is_doubtful() {
            return Ok(());
        }
        let probe = tokio::task::spawn_blocking(move || contact.probe(producer.client(), PROBE_TOPIC, || {}));
        probe.await.map_err(|panic| Error::caused(Code::Internal, "A task panicked", panic))?
    }

    fn publish(self: Arc<Self>, parcels: Vec<Parcel>) {
        self.send(parcels, false);
    }

    fn capacity(&self) -> usize {
        16_384
    }

    async fn close(&self) {
        *self.producers.lock() = [None, None];
    }
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        self.contact.note(&error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Parcel>;

    fn delivery(&self, report: &DeliveryResult<'_>, parcel: Box<Parcel>) {
        let Err((error, record)) = report else { return parcel.resolve(Ok(())) };
        let error = explain(error, rdkafka::Message::topic(record));
        match self.sink.upgrade() {
            // The broker refuses a whole batch over one record, or over their sum. Alone, each shows what it is.
            Some(sink) if error.code == Code::Unsendable && !self.alone => sink.send(vec![*parcel], true),
            _ => {
                if !error.blames_event() {
                    self.contact.doubt();
                }
                parcel.resolve(Err(error));
            }
        }
    }
}

fn explain(error: &KafkaError, topic: &str) -> Error {
    use RDKafkaErrorCode as Kafka;
    let Some(code) = error.rdkafka_error_code() else { return Error::caused(Code::BrokerUnavailable, "Kafka", error) };
    match code {
        Kafka::MessageSizeTooLarge | Kafka::MessageBatchTooLarge | Kafka::InvalidMessageSize => {
            Error::caused(Code::Unsendable, format_args!("it is too large for the Kafka topic {topic:?}"), code)
        }
        Kafka::InvalidRecord | Kafka::InvalidMessage | Kafka::InvalidTopic | Kafka::InvalidTimestamp => {
            Error::caused(Code::Unsendable, format_args!("the Kafka topic {topic:?} refuses it"), code)
        }
        Kafka::UnknownTopic | Kafka::UnknownTopicOrPartition | Kafka::UnknownPartition => {
            Error::new(Code::TopicUnavailable, format!("the Kafka topic {topic:?} does not exist"))
        }
        Kafka::TopicAuthorizationFailed => {
            Error::new(Code::TopicUnavailable, format!("this user may not write to the Kafka topic {topic:?}"))
        }
        Kafka::ClusterAuthorizationFailed => {
            Error::caused(Code::BrokerRefused, "Kafka refuses an idempotent producer", code)
        }
        _ => Error::caused(Code::BrokerUnavailable, format_args!("Kafka did not confirm a record for {topic:?}"), code),
    }
}
