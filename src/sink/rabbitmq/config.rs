use serde::Deserialize;

use crate::amqp::{self, Cluster, Format, Node, Queue};
use crate::error::Result;
use crate::sink::address::Address;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub(super) nodes: Vec<Node>,
    pub(super) exchange: String,
    pub(super) routing_key: Address,
    pub(super) unroutable: Unroutable,
    pub(super) format: Format,
    /// Checked, or declared, on each connection.
    #[serde(skip)]
    pub(super) queues: Vec<Queue>,
}

impl Config {
    pub async fn examine(self) -> Result<(String, bool)> {
        let link = Cluster::new(&self.nodes)?.connect().await?;
        let exists =
            link.has_exchange(&amqp::short(&self.exchange)).await.map_err(|error| amqp::explain(&link.name, &error));
        link.close().await;
        Ok((self.exchange, exists?))
    }

    pub fn to_queue(nodes: Vec<Node>, queue: Queue, beside: Queue) -> Self {
        let routing_key = Address::fixed(queue.name.clone());
        Self {
            nodes,
            exchange: String::new(),
            routing_key,
            unroutable: Unroutable::Retry,
            format: Format::Plain,
            queues: vec![beside, queue],
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Unroutable {
    Retry,
    Drop,
    DropTypes(Vec<String>),
}
