//! Consumes Kafka topics in a group, on a thread of its own.
//!
//! An offset is stored only behind messages that are all finished. After a crash or a rebalance the next owner reads
//! from there, and the inbox drops what had been handled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message as _, Offset, TopicPartitionList};
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::offsets::Offsets;
use super::{Ack, Arrival, Delivery, Inlet, Subscription};
use crate::error::{Code, Error, Result, printable};
use crate::kafka::{Contact, Settings, record, refused_setting};

/// A larger message counts as several towards `prefetch`, which so bounds bytes too.
const BYTES_PER_MESSAGE: usize = 256 << 10;
const POLL: Duration = Duration::from_millis(50);
/// Pausing throws away what librdkafka has fetched, so a full consumer first waits this long for room.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// How long `close` waits for the last offsets to be committed and the group to be left.
const GOODBYE: Duration = Duration::from_secs(2);

#[derive(Clone, Deserialize)]
pub struct Config {
    settings: Settings,
    topics: Vec<String>,
}

pub struct Kafka {
    config: Config,
    prefetch: u16,
}

/// Its topic and its number.
type PartitionName = (String, i32);

/// One partition, from its assignment to its revocation.
struct Partition {
    offsets: Offsets,
    /// What is safe to store and has not been stored.
    resume_at: Option<i64>,
    /// Kafka does not mark redeliveries. But the last owner had no more than `prefetch` messages unfinished, so after
    /// that many new ones the rest cannot have been started before.
    doubtful: u16,
    revoked: CancellationToken,
}

struct Group {
    partitions: Mutex<HashMap<PartitionName, Arc<Mutex<Partition>>>>,
    shared: Arc<Shared>,
    topics: Vec<String>,
    prefetch: u16,
    contact: Contact,
    arrivals: mpsc::UnboundedSender<Result<Arrival>>,
    revoked: CancellationToken,
}

#[derive(Default)]
struct Shared {
    unfinished: Mutex<usize>,
    room: Condvar,
}

struct Receipt {
    partition: Arc<Mutex<Partition>>,
    offset: i64,
    weight: usize,
    shared: Arc<Shared>,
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
        let (partitions, shared, contact) = Default::default();
        let group = Group {
            partitions,
            shared,
            contact,
            topics: self.config.topics.clone(),
            prefetch: self.prefetch,
            arrivals: sender.clone(),
            revoked,
        };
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

impl Group {
    fn tell(&self, arrival: Arrival) {
        let _ = self.arrivals.send(Ok(arrival));
    }

    fn wait_for_room(&self, patience: Duration, stop: &CancellationToken) -> bool {
        let (began, mut unfinished) = (Instant::now(), self.shared.unfinished.lock());
        while *unfinished >= self.prefetch.into() && began.elapsed() < patience && !stop.is_cancelled() {
            self.shared.room.wait_for(&mut unfinished, POLL);
        }
        *unfinished < self.prefetch.into()
    }

    fn deliver(&self, record: &BorrowedMessage<'_>) {
        let new = || Partition {
            offsets: Offsets::default(),
            resume_at: None,
            doubtful: self.prefetch,
            revoked: self.revoked.child_token(),
        };
        let key = (record.topic().to_owned(), record.partition());
        let partition = self.partitions.lock().entry(key).or_insert_with(|| Arc::new(Mutex::new(new()))).clone();
        let (revoked, redelivered) = {
            let mut partition = partition.lock();
            partition.offsets.received(record.offset());
            (partition.revoked.clone(), partition.doubtful > 0)
        };
        let weight = 1 + record.payload_len() / BYTES_PER_MESSAGE;
        *self.shared.unfinished.lock() += weight;
        self.tell(Arrival::Delivery(Delivery {
            message: record::message(record),
            control: false,
            redelivered,
            deliveries: 0,
            revoked,
            ack: Box::new(Receipt { partition, offset: record.offset(), weight, shared: self.shared.clone() }),
        }));
    }

    /// librdkafka commits what is stored: on a timer, before it gives a partition up, and when it closes.
    fn store_offsets(&self, consumer: &BaseConsumer<Self>) {
        let mut list = TopicPartitionList::new();
        for ((topic, number), partition) in &*self.partitions.lock() {
            if let Some(offset) = partition.lock().resume_at.take() {
                let _ = list.add_partition_offset(topic, *number, Offset::Offset(offset));
            }
        }
        if list.count() > 0 {
            let _ = consumer.store_offsets(&list);
        }
    }
}

impl ClientContext for Group {
    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode as Kafka;
        let code = match error.rdkafka_error_code() {
            Some(Kafka::UnknownTopicOrPartition | Kafka::UnknownTopic | Kafka::TopicAuthorizationFailed) => {
                Code::TopicUnavailable
            }
            Some(Kafka::InconsistentGroupProtocol) => {
                let what = "The Kafka group has members with another partition.assignment.strategy. Stop them, or use another groupId";
                return self.tell(Arrival::Trouble(Error::new(Code::BrokerUnavailable, what)));
            }
            Some(
                Kafka::GroupAuthorizationFailed
                | Kafka::InvalidGroupId
                | Kafka::InvalidSessionTimeout
                | Kafka::GroupMaxSizeReached,
            ) => Code::BrokerRefused,
            _ => return self.contact.note(&error, reason),
        };
        self.tell(Arrival::Trouble(Error::caused(
            code,
            format_args!("Cannot read {:?} from Kafka", self.topics),
            printable(reason, 500),
        )));
    }
}

impl ConsumerContext for Group {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.store_offsets(consumer);
        let mut partitions = self.partitions.lock();
        match rebalance {
            Rebalance::Assign(assigned) if assigned.count() > 0 => self.tell(Arrival::Recovered),
            Rebalance::Assign(_) => {}
            Rebalance::Revoke(revoked) => {
                // A partition that comes back must not come back paused.
                let _ = consumer.resume(revoked);
                let gone = revoked
                    .elements()
                    .into_iter()
                    .filter_map(|each| partitions.remove(&(each.topic().into(), each.partition())));
                gone.for_each(|partition| partition.lock().revoked.cancel());
            }
            Rebalance::Error(_) => partitions.drain().for_each(|(_, partition)| partition.lock().revoked.cancel()),
        }
    }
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

impl Ack for Receipt {
    fn ack(self: Box<Self>, new: bool) {
        let mut partition = self.partition.lock();
        partition.resume_at = partition.offsets.finished(self.offset).or(partition.resume_at);
        partition.doubtful = partition.doubtful.saturating_sub(new.into());
    }
}

/// Acknowledged or given up, the message makes room for another.
impl Drop for Receipt {
    fn drop(&mut self) {
        *self.shared.unfinished.lock() -= self.weight;
        self.shared.room.notify_one();
    }
}
