//! The statements that keep the queue in order, apart from passes. Each is one short transaction.

use std::time::{Duration, SystemTime};

use futures_util::future::{try_join, try_join4};
use futures_util::try_join;

use super::requeue::requeue;
use super::{Lanes, revive};
use crate::error::{Code, Error, Result};
use crate::postgres::{Database, Lock, Profile, schema};

const BATCH: i64 = 1000;

/// Checks, before anything is sent, that what is sent can also be marked as delivered.
pub async fn verify(database: &Database) -> Result<()> {
    let connection = database.connect(Profile::Queue).await?;
    try_join!(connection.begin(), schema::verify(&connection, &database.table))?;
    let rights = "SELECT FROM {meta} WHERE has_table_privilege({regclass}, 'SELECT') AND has_table_privilege({regclass}, 'UPDATE')
                  AND (retention IS NULL OR has_table_privilege({regclass}, 'DELETE'))";
    match try_join!(connection.execute(rights, &[]), connection.commit())? {
        (0, ()) => Err(database.table.permission_denied("this role may not read, update and delete events")),
        _ => Ok(()),
    }
}

/// The same for a consumer, which also reads and writes the inbox's tables.
pub async fn verify_inbox(database: &Database) -> Result<()> {
    verify(database).await?;
    database.query(Profile::Queue, "SELECT FROM {inbox}, {letters}, {crashes} WHERE false", &[]).await.map(drop)
}

/// Fails if the database cannot be written to.
pub async fn ping(database: &Database) -> Result<()> {
    database.connect(Profile::Queue).await?.transaction(std::future::ready(Ok(()))).await
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Survey {
    pub next_retry: Option<Duration>,
    pub next_scheduled: Option<Duration>,
    pub paused: bool,
}

pub async fn survey(database: &Database) -> Result<Survey> {
    let Some(row) = database.query(Profile::Queue, include_str!("survey.sql"), &[]).await?.pop() else {
        return verify(database).await.map(|()| Survey::default());
    };
    schema::check_versions(&database.table, row.get(3), row.get(4))?;
    let wait = |column| row.get::<_, Option<i64>>(column).map(|ms| Duration::from_millis(ms.unsigned_abs()));
    Ok(Survey { next_retry: wait(0), next_scheduled: wait(1), paused: row.get(2) })
}

/// A number that no ready event is above, and the server's time.
pub async fn ceiling(database: &Database, floors: Vec<i64>) -> Result<(i64, SystemTime)> {
    let row = database.query_one(Profile::Queue, include_str!("ceiling.sql"), &[&Lanes::ALL.from(0), &floors]).await?;
    Ok((row.get(0), row.get(1)))
}

/// Moves a batch of scheduled events that are due to the end of the order. Resolves to whether more may be due.
pub async fn promote(database: &Database) -> Result<bool> {
    let connection = database.connect(Profile::Queue).await?;
    let due = "SELECT id FROM {outbox} WHERE {scheduled} AND deliver_at <= now() ORDER BY deliver_at, seq LIMIT $1 FOR UPDATE";
    let (_, (), due) =
        try_join!(connection.begin(), connection.lock(Lock::Schedule), connection.query(due, &[&BATCH]))?;
    let update = "UPDATE {outbox} SET seq = DEFAULT, queued_at = greatest(deliver_at, created_at), deliver_at = NULL
                  WHERE id = ANY($1) RETURNING id, seq";
    let promoted = requeue(&connection, update, due.iter().map(|row| row.get(0)).collect()).await?;
    connection.commit().await.map(|()| promoted == BATCH as u64)
}

/// Frees those of the lanes that a frozen relay holds. That is reported, as the error of the result.
pub async fn evict(database: &Database, lanes: Lanes) -> Result<Option<Error>> {
    let ended = database.query(Profile::Queue, include_str!("evict.sql"), &[&lanes.from(0)]).await?;
    let what = "Another relay was frozen in the middle of a pass, so its session was ended and its events taken over";
    Ok((!ended.is_empty()).then(|| Error::new(Code::RelayEvicted, what)))
}

/// Mends what an UPDATE or DELETE by hand can break. Resolves to whether the floors are wrong.
pub async fn sweep(database: &Database, floors: Vec<i64>) -> Result<bool> {
    let connection = database.connect(Profile::Queue).await?;

    let (_, strays) =
        try_join(connection.begin(), connection.query_one(include_str!("strays.sql"), &[&floors])).await?;
    try_join!(revive(&connection, strays.get(1)), connection.commit())?;
    Ok(strays.get(0))
}

/// Deletes delivered events, a batch at a time.
#[derive(Default)]
pub struct Purge {
    /// In place of the table's retention.
    older_than_ms: Option<i64>,
    /// An operator waits for a relay that is purging; a relay leaves the work to it.
    waits: bool,
    pub deleted: u64,
    reached: Option<SystemTime>,
}

impl Purge {
    pub fn on_request(older_than_ms: Option<i64>) -> Self {
        Self { older_than_ms, waits: true, ..Self::default() }
    }

    /// Resolves to whether there may be more.
    pub async fn next_batch(&mut self, database: &Database) -> Result<bool> {
        let connection = database.connect(Profile::Queue).await?;
        // With no retention, the role needs no right to delete.
        let turn = "SELECT FROM {meta} WHERE retention IS NOT NULL OR $1 IS NOT NULL";

        // The table before its settings, as a TRUNCATE of both takes them, or the two could deadlock.
        let table = connection.script("SELECT FROM {outbox} WHERE false");
        let (_, (), wanted, locked) =
            try_join4(connection.begin(), table, connection.execute(turn, &[&self.older_than_ms]), async {
                if self.waits {
                    connection.lock(Lock::History).await.map(|()| true)
                } else {
                    connection.try_lock(Lock::History).await
                }
            })
            .await?;
        let mut deleted = 0i64;
        if wanted > 0 && locked {
            let row =
                connection.query_one(include_str!("purge.sql"), &[&self.reached, &BATCH, &self.older_than_ms]).await?;
            (deleted, self.reached) = (row.get(0), row.get(1));
        }
        connection.commit().await?;
        self.deleted += deleted.unsigned_abs();
        Ok(deleted == BATCH)
    }
}
