//! The RabbitMQ sink.
//!
//! Events are sent in waves, one wave at a time on a channel. A crash or a lost connection before a confirm leaves
//! the event's fate unknown; it is then sent again, and may arrive twice.

mod config;
mod gather;
mod message;
mod publisher;
mod wave;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use amq_protocol::types::ShortString;
use async_trait::async_trait;
use parking_lot::Mutex;

pub use self::config::Config;
use self::config::Unroutable;
use self::message::Message;
use self::publisher::Publisher;
use self::wave::Fate;
use super::{Parcel, Sink};
use crate::amqp::{self, ACCESS_REFUSED, Cluster, Link, NOT_FOUND, PRECONDITION_FAILED};
use crate::error::{Code, Error, Result, printable};
use crate::event::Event;

pub struct RabbitMq {
    config: Config,
    exchange: ShortString,
    cluster: Cluster,
    publisher: Mutex<Option<Arc<Publisher>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl RabbitMq {
    pub fn new(config: Config) -> Result<Self> {
        let exchange = amqp::short(&config.exchange);
        let cluster = Cluster::new(&config.nodes)?;
        Ok(Self { config, exchange, cluster, publisher: Mutex::default(), connecting: Default::default() })
    }

    fn publisher(&self) -> Option<Arc<Publisher>> {
        self.publisher.lock().clone().filter(|publisher| publisher.link.is_alive())
    }

    async fn connect(&self) -> Result<Arc<Publisher>> {
        let _turn = self.connecting.lock().await;
        if let Some(publisher) = self.publisher() {
            return Ok(publisher);
        }
        self.publisher.lock().take();
        let link = self.cluster.connect().await?;
        link.ensure_exchange(&self.exchange).await.map_err(|error| amqp::explain(&link.name, &error))?;
        for queue in &self.config.queues {
            link.ensure_queue(queue).await.map_err(|error| amqp::explain_setup(&link.name, &error))?;
        }
        Ok(self.publisher.lock().insert(Arc::new(Publisher::new(link))).clone())
    }

    /// A body over the limit closes the channel and leaves its neighbours in doubt, so one that is larger than any
    /// the broker has taken goes alone, in its turn.
    async fn send(&self, publisher: &Publisher, mut parcels: Vec<Parcel>) {
        while !parcels.is_empty() {
            let proven = publisher.proven_bytes.load(Relaxed);
            let count = parcels.iter().take_while(|parcel| parcel.event.body.bytes().len() <= proven).count();
            for suspect in self.send_together(publisher, parcels.drain(..count.max(1)).collect()).await {
                self.send_together(publisher, vec![suspect]).await;
            }
        }
    }

    /// Resolves what it can. If the broker closed the channel over one of several messages, without saying which,
    /// it returns those that may be to blame.
    async fn send_together(&self, publisher: &Publisher, parcels: Vec<Parcel>) -> Vec<Parcel> {
        let (mut sent, mut messages) = (Vec::with_capacity(parcels.len()), Vec::with_capacity(parcels.len()));
        for parcel in parcels {
            let message =
                |event| Message::new(event, self.config.routing_key.of(&parcel.event), publisher.link.frame_max());
            match self.config.format.wrap(&parcel.event).and_then(message) {
                Ok(message) => {
                    sent.push(parcel);
                    messages.push(message);
                }
                Err(error) => parcel.resolve(Err(error)),
            }
        }
        let fates = publisher.send_wave(&self.exchange, messages).await;

        let (alone, mut suspects) = (sent.len() == 1, Vec::new());
        for (parcel, fate) in sent.into_iter().zip(fates) {
            if !matches!(fate, Fate::Unknown(_)) {
                publisher.proven_bytes.fetch_max(parcel.event.body.bytes().len(), Relaxed);
            }
            match self.judge(&publisher.link, &parcel.event, &fate) {
                Err(error) if matches!(fate, Fate::Unknown(_)) && error.blames_event() && !alone => {
                    suspects.push(parcel)
                }
                outcome => parcel.resolve(outcome),
            }
        }
        suspects
    }

    fn judge(&self, link: &Link, event: &Event, fate: &Fate) -> Result<()> {
        let error = match fate {
            Fate::Confirmed => return Ok(()),
            Fate::Nacked => return Err(Error::new(Code::Nacked, "RabbitMQ nacked it; a queue may be full or down")),
            Fate::Returned => return self.unroutable(event),
            Fate::Unknown(error) => error,
        };
        Err(match error.reply() {
            Some((PRECONDITION_FAILED, words)) => {
                Error::caused(Code::Unsendable, "RabbitMQ refused it", printable(words, 255))
            }
            // Topic permissions are per routing key; any other refusal is of all events alike.
            Some((ACCESS_REFUSED, words)) if words.contains("to topic '") => {
                Error::caused(Code::Nacked, "RabbitMQ refused it", printable(words, 255))
            }
            Some((NOT_FOUND, words)) => {
                // The next connection declares it again.
                link.sever();
                Error::caused(Code::BrokerUnavailable, format_args!("The exchange is gone from {}", link.name), words)
            }
            _ => amqp::explain(&link.name, error),
        })
    }

    fn unroutable(&self, event: &Event) -> Result<()> {
        match &self.config.unroutable {
            Unroutable::Drop => Ok(()),
            Unroutable::DropTypes(types) if types.contains(&event.kind) => Ok(()),
            Unroutable::DropTypes(_) | Unroutable::Retry => {
                let (key, exchange) = (self.config.routing_key.of(event), &self.config.exchange);
                let what = format!("no queue is bound to the exchange {exchange:?} for the routing key {key:?}");
                Err(Error::new(Code::Unroutable, what))
            }
        }
    }
}

#[async_trait]
impl Sink for RabbitMq {
    async fn ready(&self) -> Result<()> {
        let link = &self.connect().await?.link;
        if link.is_blocked() {
            return Err(Error::new(
                Code::BrokerBlocked,
                format!("{} has a resource alarm, and takes no messages", link.name),
            ));
        }
        Ok(())
    }

    fn publish(self: Arc<Self>, parcels: Vec<Parcel>) {
        let Some(publisher) = self.publisher() else {
            let lost = Error::new(Code::BrokerUnavailable, "Lost the connection to RabbitMQ");
            return parcels.into_iter().for_each(|parcel| parcel.resolve(Err(lost.clone())));
        };
        tokio::spawn(async move { publisher.gatherer.pass_on(parcels, |wave| self.send(&publisher, wave)).await });
    }

    fn capacity(&self) -> usize {
        8192
    }

    fn keeps_line(&self) -> bool {
        true
    }

    async fn close(&self) {
        let publisher = self.publisher.lock().take();
        if let Some(publisher) = publisher {
            publisher.link.close().await;
        }
    }
}
