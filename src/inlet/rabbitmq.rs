//! Consumes a RabbitMQ queue, and the queue of its sessions' control messages, on a connection that never publishes
//! and so is never blocked.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use futures_util::stream::{BoxStream, StreamExt, select_all};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueBindOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Acker, Channel};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Ack, Arrival, Delivery, Inlet, Subscription};
use crate::amqp::{self, ACCESS_REFUSED, Cluster, Format, Link, Node, Queue, incoming, short};
use crate::error::{Code, Error, Result};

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

type Received = Option<lapin::Result<(lapin::message::Delivery, bool)>>;

struct Consuming {
    link: Link,
    channels: Vec<Channel>,
    deliveries: futures_util::stream::SelectAll<BoxStream<'static, Received>>,
    revoked: CancellationToken,
    notice: Option<Error>,
    format: Format,
    prefetch: u16,
    acks: Arc<Acks>,
}

impl RabbitMq {
    pub fn new(config: Config, prefetch: u16) -> Result<Self> {
        Ok(Self { cluster: Cluster::new(&config.nodes)?, config, prefetch })
    }

    async fn declare(&self, link: &Link) -> lapin::Result<()> {
        let Config { queue, bindings, .. } = &self.config;
        link.ensure_queue(queue).await?;
        for Binding { exchange, routing_key } in bindings {
            link.ensure_exchange(&short(exchange)).await?;
            let (channel, options) = (link.channel().await?, QueueBindOptions::default());
            link.call(channel.queue_bind(
                short(&queue.name),
                short(exchange),
                short(routing_key),
                options,
                FieldTable::default(),
            ))
            .await?;
        }
        Ok(())
    }
}

impl Consuming {
    async fn consume(&mut self, queue: &Queue, prefetch: u16, control: bool) -> lapin::Result<()> {
        let (link, options) = (&self.link, BasicConsumeOptions::default());
        let channel = link.channel().await?;
        link.call(channel.basic_qos(prefetch, BasicQosOptions::default())).await?;
        let consumer =
            link.call(channel.basic_consume(short(&queue.name), "".into(), options, FieldTable::default())).await?;
        // The stream ends when the broker cancels the consumer, as it does when the queue is deleted.
        let tagged = consumer.map(move |delivery| Some(delivery.map(|delivery| (delivery, control))));
        self.deliveries.push(tagged.chain(futures_util::stream::iter([None])).boxed());
        self.channels.push(channel);
        Ok(())
    }
}

#[async_trait]
impl Inlet for RabbitMq {
    async fn subscribe(&self, revoked: CancellationToken) -> Result<Box<dyn Subscription>> {
        let link = self.cluster.connect().await?;
        let name = link.name.clone();
        let explain = |error: lapin::Error| amqp::explain_setup(&name, &error);
        self.declare(&link).await.map_err(explain)?;

        let mut consuming = Consuming {
            link,
            channels: vec![],
            deliveries: select_all([]),
            revoked,
            notice: None,
            format: self.config.format,
            prefetch: self.prefetch,
            acks: Arc::default(),
        };
        if let Some(queue) = &self.config.control_queue {
            let control = async {
                consuming.link.ensure_queue(queue).await?;
                consuming.consume(queue, CONTROL_PREFETCH, true).await
            };
            match control.await {
                Err(error) if amqp::reply(&error).is_some_and(|(code, _)| code == ACCESS_REFUSED) => {
                    let what = format!(
                        "This consumer cannot serve sessions, since it may not use the queue {:?}. If you have none, set from.sessions: false",
                        queue.name
                    );
                    consuming.notice = Some(Error::new(Code::SessionsUnserved, what));
                }
                other => other.map_err(explain)?,
            }
        }
        consuming.consume(&self.config.queue, self.prefetch, false).await.map_err(explain)?;
        Ok(Box::new(consuming))
    }
}

#[async_trait]
impl Subscription for Consuming {
    async fn next(&mut self) -> Result<Arrival> {
        if let Some(notice) = self.notice.take() {
            return Ok(Arrival::Notice(notice));
        }
        let cancelled = || Error::new(Code::BrokerUnavailable, format!("{} ended the subscription", self.link.name));
        let received = self.deliveries.next().await.flatten().ok_or_else(cancelled)?;
        let (delivery, control) = received.map_err(|error| amqp::explain(&self.link.name, &error))?;
        let count = delivery.properties.headers().as_ref().and_then(|headers| headers.inner().get("x-delivery-count"));
        Ok(Arrival::Delivery(Delivery {
            deliveries: count.and_then(AMQPValue::as_long_long_int).map_or(0, |count| count as u32),
            redelivered: delivery.redelivered,
            control,
            revoked: self.revoked.clone(),
            ack: Box::new(Receipt {
                acker: delivery.acker,
                acks: self.acks.clone(),
                most_waiting: usize::from(self.prefetch).div_ceil(4),
            }),
            message: crate::message::Message {
                event: Arc::new(self.format.unwrap(incoming::event(
                    delivery.routing_key.as_str(),
                    &delivery.properties,
                    delivery.data,
                ))),
                position: None,
            },
        }))
    }

    async fn close(self: Box<Self>) {
        let _ = timeout(Duration::from_millis(250), self.acks.send()).await;
        self.link.close().await;
    }
}

/// Acknowledgements that wait to be sent together. Each write wakes lapin's thread and the broker, and the broker then
/// sends as many messages together in turn.
#[derive(Default)]
struct Acks {
    waiting: Mutex<Vec<Acker>>,
    sending: tokio::sync::Mutex<()>,
}

impl Acks {
    async fn send(&self) {
        let _turn = self.sending.lock().await;
        let waiting = std::mem::take(&mut *self.waiting.lock());
        join_all(waiting.iter().map(|acker| acker.ack(BasicAckOptions::default()))).await;
    }
}

struct Receipt {
    acker: Acker,
    acks: Arc<Acks>,
    /// At this many, the broker would soon have no room to send more.
    most_waiting: usize,
}

impl Ack for Receipt {
    fn ack(self: Box<Self>, _new: bool) {
        let Self { acker, acks, most_waiting } = *self;
        let mut waiting = acks.waiting.lock();
        waiting.push(acker);
        let delay = match waiting.len() {
            count if count == most_waiting => Duration::ZERO,
            1 => ACK_DELAY,
            _ => return,
        };
        drop(waiting);
        tokio::spawn(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            acks.send().await;
        });
    }
}
