//! What exists is used as it is, whatever its type and arguments. Only what is missing is declared.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde::Deserialize;

use super::{Link, NOT_FOUND, reply};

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
    pub async fn has_exchange(&self, name: &ShortString) -> lapin::Result<bool> {
        if name.as_str().is_empty() {
            return Ok(true);
        }
        match self.declare_exchange(name, true).await {
            Err(error) if is_missing(&error) => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub async fn ensure_exchange(&self, name: &ShortString) -> lapin::Result<()> {
        if self.has_exchange(name).await? { Ok(()) } else { self.declare_exchange(name, false).await }
    }

    async fn declare_exchange(&self, name: &ShortString, passive: bool) -> lapin::Result<()> {
        let (channel, options) =
            (self.channel().await?, ExchangeDeclareOptions { passive, durable: true, ..Default::default() });
        self.call(channel.exchange_declare(name.clone(), ExchangeKind::Topic, options, FieldTable::default())).await
    }

    pub async fn ensure_queue(&self, queue: &Queue) -> lapin::Result<()> {
        let declare = async |passive, arguments| {
            let options = QueueDeclareOptions { passive, durable: true, ..Default::default() };
            self.call(self.channel().await?.queue_declare(short(&queue.name), options, arguments)).await.map(drop)
        };
        match (declare(true, FieldTable::default()).await, &queue.declare) {
            (Err(error), Some(declaration)) if is_missing(&error) => declare(false, declaration.arguments()).await,
            (other, _) => other,
        }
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

/// A queue whose node is down is "not found" as well, but in other words.
pub fn is_missing(error: &lapin::Error) -> bool {
    reply(error).is_some_and(|(code, words)| code == NOT_FOUND && words.contains("- no "))
}
