//! This member's partitions, and the messages of theirs that are unfinished.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message as _, Offset, TopicPartitionList};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::POLL;
use super::offsets::Offsets;
use crate::error::{Code, Error, Result, printable};
use crate::inlet::{Ack, Arrival, Delivery};
use crate::kafka::{Contact, record};
use crate::net::CONNECT_DEADLINE;

/// A larger message counts as several towards `prefetch`, which so bounds bytes too.
const BYTES_PER_MESSAGE: usize = 256 << 10;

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

pub struct Group {
    partitions: Mutex<HashMap<PartitionName, Arc<Mutex<Partition>>>>,
    shared: Arc<Shared>,
    topics: Vec<String>,
    prefetch: u16,
    pub contact: Contact,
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

impl Group {
    pub fn new(
        topics: Vec<String>,
        prefetch: u16,
        arrivals: mpsc::UnboundedSender<Result<Arrival>>,
        revoked: CancellationToken,
    ) -> Self {
        let (partitions, shared, contact) = Default::default();
        Self { partitions, shared, topics, prefetch, contact, arrivals, revoked }
    }

    pub fn tell(&self, arrival: Arrival) {
        let _ = self.arrivals.send(Ok(arrival));
    }

    pub fn wait_for_room(&self, patience: Duration, stop: &CancellationToken) -> bool {
        let (began, mut unfinished) = (Instant::now(), self.shared.unfinished.lock());
        while *unfinished >= self.prefetch.into() && began.elapsed() < patience && !stop.is_cancelled() {
            self.shared.room.wait_for(&mut unfinished, POLL);
        }
        *unfinished < self.prefetch.into()
    }

    pub fn deliver(&self, record: &BorrowedMessage<'_>) {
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

    /// Whether it has no partition although its topics are all there, because other members have them.
    fn is_spare(&self, consumer: &BaseConsumer<Self>) -> bool {
        let exists = |topic: &String| {
            let metadata = consumer.fetch_metadata(Some(topic), CONNECT_DEADLINE);
            metadata.is_ok_and(|metadata| metadata.topics().iter().all(|topic| topic.error().is_none()))
        };
        consumer.assignment().is_ok_and(|held| held.count() == 0) && self.topics.iter().all(exists)
    }

    /// librdkafka commits what is stored: on a timer, before it gives a partition up, and when it closes.
    pub fn store_offsets(&self, consumer: &BaseConsumer<Self>) {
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
        let explain = |code| {
            Error::caused(code, format_args!("Cannot read {:?} from Kafka", self.topics), printable(reason, 500))
        };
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
            // One broker that is away, or one batch that cannot be decoded, stalls only some partitions.
            _ => {
                self.contact.note(&error, reason);
                return self.tell(Arrival::Notice(explain(Code::BrokerUnavailable)));
            }
        };
        self.tell(Arrival::Trouble(explain(code)));
    }
}

impl ConsumerContext for Group {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.store_offsets(consumer);
        let mut partitions = self.partitions.lock();
        match rebalance {
            Rebalance::Assign(assigned) if assigned.count() > 0 || self.is_spare(consumer) => {
                self.tell(Arrival::Recovered)
            }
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
