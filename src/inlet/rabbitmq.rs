//! Consumes a RabbitMQ queue, and the queue of its sessions' control messages, on a connection that never publishes
//! and so is never blocked.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::basic::{self, AMQPMethod as Basic};
use amq_protocol::types::AMQPValue;
use async_trait::async_trait;
use futures_util::future::{FutureExt, OptionFuture};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Ack, Arrival, Delivery, Inlet, Subscription};
use crate::amqp::{
    self, ACCESS_REFUSED, Channel, Cluster, Failure, Format, Link, Node, Queue, Received, Sender, incoming, short,
};
use crate::error::{Code, Error, Result};
use crate::message::Message;

/// A control message costs no memory to hold, and one whose session is still open must not hold up the others.
const CONTROL_PREFETCH: u16 = 2000;
const ACK_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    nodes: Vec<Node>,
    queue: Queue,
    control_queue: Option<Queue>,
    bindings: Vec<Binding>,
    format: Format,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Binding {
    exchange: String,
    routing_key: String,
}

pub struct RabbitMq {
    config: Config,
    cluster: Cluster,
    prefetch: u16,
}

struct Consuming {
    link: Link,
    messages: Feed,
    control: Option<Feed>,
    revoked: CancellationToken,
    notice: Option<Error>,
    format: Format,
}

/// A channel that consumes one queue.
struct Feed {
    channel: Channel,
    acks: Arc<Acks>,
}

impl RabbitMq {
    pub fn new(config: Config, prefetch: u16) -> Result<Self> {
        Ok(Self { cluster: Cluster::new(&config.nodes)?, config, prefetch })
    }
}

impl Feed {
    async fn open(link: &Link, queue: &Queue, bindings: &[Binding], prefetch_count: u16) -> Result<Self, Failure> {
        link.ensure_queue(queue).await?;
        for Binding { exchange, routing_key } in bindings {
            link.bind(queue, exchange, routing_key).await?;
        }
        let qos = Basic::Qos(basic::Qos { prefetch_count, global: false });
        let consume = Basic::Consume(basic::Consume { queue: short(&queue.name), ..Default::default() });
        let channel = link.channel([qos, consume].map(AMQPClass::Basic)).await?;
        let most_waiting = usize::from(prefetch_count).div_ceil(4);
        let acks = Arc::new(Acks { sender: channel.sender().clone(), waiting: Mutex::default(), most_waiting });
        Ok(Self { channel, acks })
    }

    async fn next(&mut self) -> (Result<Received, Failure>, Arc<Acks>) {
        (self.channel.next().await, self.acks.clone())
    }
}

#[async_trait]
impl Inlet for RabbitMq {
    async fn subscribe(&self, revoked: CancellationToken) -> Result<Box<dyn Subscription>> {
        let (link, Config { queue, control_queue, bindings, format, .. }) =
            (self.cluster.connect().await?, &self.config);
        let explain = |failure| amqp::explain_setup(&link.name, &failure);
        let messages = Feed::open(&link, queue, bindings, self.prefetch).await.map_err(explain)?;

        let (mut control, mut notice) = (None, None);
        if let Some(queue) = control_queue {
            match Feed::open(&link, queue, &[], CONTROL_PREFETCH).await {
                Err(Failure::Closed { code: ACCESS_REFUSED, .. }) => {
                    let what = format!(
                        "This consumer cannot serve sessions, since it may not use the queue {:?}. If you have none, set from.sessions: false",
                        queue.name
                    );
                    notice = Some(Error::new(Code::SessionsUnserved, what));
                }
                other => control = Some(other.map_err(explain)?),
            }
        }
        Ok(Box::new(Consuming { link, messages, control, revoked, notice, format: *format }))
    }
}

#[async_trait]
impl Subscription for Consuming {
    async fn next(&mut self) -> Result<Arrival> {
        if let Some(notice) = self.notice.take() {
            return Ok(Arrival::Notice(notice));
        }
        let ((received, acks), control) = tokio::select! {
            next = self.messages.next() => (next, false),
            Some(next) = OptionFuture::from(self.control.as_mut().map(Feed::next)) => (next, true),
        };
        let Received { method, properties, body } =
            received.map_err(|failure| amqp::explain(&self.link.name, &failure))?;
        // The broker cancels a consumer when its queue is deleted.
        let AMQPClass::Basic(Basic::Deliver(deliver)) = method else {
            return Err(Error::new(Code::BrokerUnavailable, format!("{} ended the subscription", self.link.name)));
        };
        let count = properties.headers().as_ref().and_then(|headers| headers.inner().get("x-delivery-count"));
        let event = self.format.unwrap(incoming::event(deliver.routing_key.as_str(), &properties, body));
        Ok(Arrival::Delivery(Delivery {
            deliveries: count.and_then(AMQPValue::as_long_long_int).map_or(0, |count| count as u32),
            redelivered: deliver.redelivered,
            control,
            revoked: self.revoked.clone(),
            ack: Box::new(Receipt { tag: deliver.delivery_tag, acks }),
            message: Message { event: Arc::new(event), position: None },
        }))
    }

    async fn close(self: Box<Self>) {
        self.control.iter().chain([&self.messages]).for_each(|feed| feed.acks.send());
        self.link.close().await;
    }
}

/// Acknowledgements that wait to be sent together. Each write wakes the broker, which then sends as many messages
/// together in turn.
struct Acks {
    sender: Sender,
    waiting: Mutex<Vec<u64>>,
    /// At this many, the broker would soon have no room to send more.
    most_waiting: usize,
}

impl Acks {
    fn send(&self) {
        for delivery_tag in self.waiting.lock().drain(..) {
            self.sender.send(AMQPClass::Basic(Basic::Ack(basic::Ack { delivery_tag, multiple: false })));
        }
    }
}

struct Receipt {
    tag: u64,
    acks: Arc<Acks>,
}

impl Ack for Receipt {
    fn ack(self: Box<Self>, _new: bool) {
        let Self { tag, acks } = *self;
        let count = {
            let mut waiting = acks.waiting.lock();
            waiting.push(tag);
            waiting.len()
        };
        if count >= acks.most_waiting {
            acks.send();
        } else if count == 1 {
            tokio::spawn(sleep(ACK_DELAY).map(move |()| acks.send()));
        }
    }
}
