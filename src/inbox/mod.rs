//! The tables of the receiving side. Claims are written by `lib/`, in the caller's transaction.

pub mod crashes;
pub mod letters;

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::try_join;

use crate::error::Result;
use crate::postgres::{Database, Profile};

const PURGE_BATCH: i64 = 1000;

/// What an outbox row records of the message whose handler enqueued it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub queue: String,
    pub message_id: String,
}

/// Those of the origins that are not finished: their session is still open, or one of their events is unsent.
pub async fn unfinished(database: &Database, origins: &[Origin], sessions: Vec<String>) -> Result<HashSet<usize>> {
    let (queues, ids): (Vec<_>, Vec<_>) =
        origins.iter().map(|each| (each.queue.clone(), each.message_id.clone())).unzip();
    let connection = database.connect(Profile::Queue).await?;
    // The second statement's snapshot is taken after the first has found that a session ended.
    let open = "SELECT id FROM unnest($1) AS id WHERE NOT pg_try_advisory_xact_lock_shared(hashtextextended(id, 0))";
    let (open, unsent) = connection
        .transaction(try_join(
            connection.query(open, &[&sessions]),
            connection.query(include_str!("unsent.sql"), &[&queues, &ids]),
        ))
        .await?;
    let open: HashSet<&str> = open.iter().map(|row| row.get(0)).collect();
    let open = (0..ids.len()).filter(|&index| open.contains(ids[index].as_str()));
    Ok(unsent.iter().map(|row| row.get::<_, i64>(0) as usize - 1).chain(open).collect())
}

/// Whether any event whose origin is in one of these queues is undelivered.
pub async fn has_outgoing(database: &Database, queues: Vec<String>) -> Result<bool> {
    let sql = "SELECT FROM unnest($1) AS queue
               WHERE (SELECT true FROM {outbox} WHERE {caused} AND inbox_queue = queue ORDER BY inbox_message_id, seq LIMIT 1)";
    Ok(!database.query(Profile::Queue, sql, &[&queues]).await?.is_empty())
}

/// Deletes expired claims in batches, resting between them. Resolves to whether it ran out of time first.
pub async fn purge(database: &Database, time: Duration) -> Result<bool> {
    let (began, mut reached) = (Instant::now(), None::<SystemTime>);
    while began.elapsed() < time {
        let batch_began = Instant::now();
        let row = database.query_one(Profile::Queue, include_str!("purge.sql"), &[&reached, &PURGE_BATCH]).await?;
        if row.get::<_, i64>(0) < PURGE_BATCH {
            return Ok(false);
        }
        reached = row.get(1);
        tokio::time::sleep(batch_began.elapsed() * 2).await;
    }
    Ok(true)
}
