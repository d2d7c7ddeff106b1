//! Giving space back: delivered events, and replication slots.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::Deserialize;

use crate::error::{Code, Error, Result};
use crate::postgres::{Database, Profile, verbatim};
use crate::source::polling::upkeep::Purge;
use crate::source::wal::facts::look;
use crate::source::wal::{Streamed, record};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prune {
    older_than_ms: Option<i64>,
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DropSlot {
    Named(String),
    Of(Box<Streamed>),
}

pub async fn prune(database: &Database, Prune { older_than_ms, dry_run }: Prune, progress: &AtomicU64) -> Result<u64> {
    let connection = super::open(database).await?;
    if dry_run {
        let sql = "SELECT count(*) FROM {outbox} WHERE processed_at < now() - coalesce($1 * interval '1 ms', (SELECT retention FROM {meta}))";
        let count: i64 = connection.query_one(sql, &[&older_than_ms]).await?.get(0);
        return connection.commit().await.map(|()| count.unsigned_abs());
    }
    connection.commit().await?;
    drop(connection);
    let mut purge = Purge::on_request(older_than_ms);
    while purge.next_batch(database).await? {
        progress.store(purge.deleted, Relaxed);
    }
    Ok(purge.deleted)
}

/// Also takes it off its publication's record, so that the next start is a first start. Resolves to whether it existed.
pub async fn drop_slot(database: &Database, request: DropSlot) -> Result<bool> {
    let name = match request {
        DropSlot::Named(name) => name,
        DropSlot::Of(source) => look(&source.database(database, 1), &source).await?.slot,
    };
    let connection = database.connect(Profile::Catalogue).await?;
    connection.begin().await?;
    // The server takes a moment to give up making a slot for a relay that has left.
    let making = "SELECT pg_sleep(1) IS NULL FROM pg_replication_slots WHERE slot_name = $1 AND active AND confirmed_flush_lsn IS NULL";
    connection.execute(making, &[&name]).await?;
    let drop = "SELECT pg_drop_replication_slot(slot_name) IS NULL FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()";
    let dropped = connection.execute(drop, &[&name]).await.map_err(|error| match error.state() {
        Some("55006") => Error::new(
            Code::InvalidOption,
            format!("The slot {name} is in use. Stop every relay that streams it first"),
        ),
        Some("42501") => Error::new(Code::PermissionDenied, "Dropping a slot needs the REPLICATION right"),
        _ => error,
    })?;
    let records = "SELECT pubname::text, obj_description(oid, 'pg_publication') AS comment FROM pg_publication
                   WHERE pg_has_role(pubowner, 'USAGE') AND strpos(obj_description(oid, 'pg_publication'), $1) > 0";
    connection.script(record::LOCK).await?;
    for publication in connection.query(records, &[&name]).await? {
        connection.script(&verbatim(&record::rewrite(publication.get(0), publication.get(1), &name, None))).await?;
    }
    connection.commit().await.map(|()| dropped > 0)
}
