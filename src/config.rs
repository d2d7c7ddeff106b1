//! A relay's options. They arrive complete: `lib/` has checked them and filled in the defaults.

use std::sync::Arc;

use serde::Deserialize;

use crate::backoff::Backoff;
use crate::sink::SinkConfig;
use crate::source::wal::Streamed;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RelayConfig {
    pub source: Source,
    pub sink: SinkConfig,
    #[serde(flatten)]
    pub rules: Rules,
    pub batch_size: usize,
    pub max_connections: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The outbox table.
    Polling,
    /// The outbox table, with the WAL to say when to look.
    Wal,
    Stream(Arc<Streamed>),
}

/// What order is kept, and what becomes of an event that fails.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    pub ordering: Ordering,
    pub max_attempts: Option<u32>,
    pub on_dead: OnDead,
    pub retry_delay_ms: u64,
    pub max_retry_delay_ms: u64,
}

impl Rules {
    pub fn backoff(&self) -> Backoff {
        Backoff::from_millis(self.retry_delay_ms, self.max_retry_delay_ms.max(self.retry_delay_ms))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ordering {
    Aggregate,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OnDead {
    Wait,
    Continue,
}
