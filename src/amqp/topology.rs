//! What exists is used as it is, whatever its type and arguments. Only what is missing is declared.

use amq_protocol::protocol::{AMQPClass, exchange, queue};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use serde::Deserialize;

use super::{Failure, Link};

#[derive(Clone, Deserialize)]
pub struct Queue {
    pub name: String,
    /// Without it, a missing queue is an error.
    declare: Option<Declaration>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declaration {
    queue_type: Option<String>,
    single_active_consumer: bool,
}

/// For a name whose length `lib/` has checked.
pub fn short(name: &str) -> ShortString {
    name.into()
}

impl Link {
    pub async fn has_exchange(&self, name: &ShortString) -> Result<bool, Failure> {
        if name.as_str().is_empty() {
            return Ok(true);
        }
        match self.declare_exchange(name, true).await {
            Err(failure) if failure.is_missing() => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub async fn ensure_exchange(&self, name: &ShortString) -> Result<(), Failure> {
        if self.has_exchange(name).await? { Ok(()) } else { self.declare_exchange(name, false).await }
    }

    async fn declare_exchange(&self, name: &ShortString, passive: bool) -> Result<(), Failure> {
        let declare = exchange::Declare {
            exchange: name.clone(),
            kind: short("topic"),
            passive,
            durable: true,
            ..Default::default()
        };
        self.channel([AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))]).await.map(drop)
    }

    pub async fn ensure_queue(&self, queue: &Queue) -> Result<(), Failure> {
        let declare = async |passive, arguments| {
            let declare =
                queue::Declare { queue: short(&queue.name), passive, durable: true, arguments, ..Default::default() };
            self.channel([AMQPClass::Queue(queue::AMQPMethod::Declare(declare))]).await.map(drop)
        };
        match (declare(true, FieldTable::default()).await, &queue.declare) {
            (Err(failure), Some(declaration)) if failure.is_missing() => declare(false, declaration.arguments()).await,
            (other, _) => other,
        }
    }

    pub async fn bind(&self, queue: &Queue, exchange: &str, routing_key: &str) -> Result<(), Failure> {
        self.ensure_exchange(&short(exchange)).await?;
        let (queue, exchange, routing_key) = (short(&queue.name), short(exchange), short(routing_key));
        let bind = queue::Bind { queue, exchange, routing_key, ..Default::default() };
        self.channel([AMQPClass::Queue(queue::AMQPMethod::Bind(bind))]).await.map(drop)
    }
}

impl Declaration {
    fn arguments(&self) -> FieldTable {
        let mut arguments = FieldTable::default();
        if let Some(kind) = &self.queue_type {
            arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.as_str().into()));
        }
        if self.single_active_consumer {
            arguments.insert("x-single-active-consumer".into(), AMQPValue::Boolean(true));
        }
        arguments
    }
}
