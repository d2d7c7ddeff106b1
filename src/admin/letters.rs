//! The inbox's `list`, `retry` and `discard`, and its part of the status.

use std::time::SystemTime;

use futures_util::future::try_join3;
use serde::{Deserialize, Serialize};

use super::filter::State;
use super::list::{Failure, Listing, PAGE_BYTES};
use crate::clock::unix_ms;
use crate::error::{Code, Error, Result};
use crate::inbox::letters::{self, searchable};
use crate::message::Message;
use crate::postgres::{Connection, Database, Lock, Param, Profile};

const STATE: &str = "CASE WHEN retry_at = 'infinity' THEN 'dead' WHEN retry_at IS NOT NULL AND attempts > 0 THEN 'retrying' ELSE 'waiting' END";
const BATCH: i64 = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    id: Option<Vec<String>>,
    state: Option<String>,
    queue: Option<String>,
    r#type: Option<String>,
    aggregate_type: Option<String>,
    aggregate_id: Option<String>,
    #[serde(default)]
    dry_run: bool,
    limit: Option<i64>,
    after: Option<String>,
    #[serde(default)]
    bodies: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    message: Message,
    queue: String,
    state: State,
    attempts: i32,
    error: Option<Failure>,
    stored_at: i64,
    cursor: String,
}

#[derive(Serialize)]
pub struct Counts {
    pub dead: i64,
    pub retrying: i64,
    pub waiting: i64,
}

impl Request {
    /// The letters after `$7` that match `$1` to `$6`.
    fn condition() -> String {
        format!(
            "($1 IS NULL OR message_id = ANY($1)) AND ($2 IS NULL OR {STATE} = $2) AND ($3 IS NULL OR queue = $3)
             AND ($4 IS NULL OR type = $4) AND ($5 IS NULL OR aggregate_type = $5) AND ($6 IS NULL OR aggregate_id = $6)
             AND seq > $7"
        )
    }

    fn params<'a>(&'a self, after: &'a i64, limit: &'a i64) -> [&'a dyn Param; 8] {
        [&self.id, &self.state, &self.queue, &self.r#type, &self.aggregate_type, &self.aggregate_id, after, limit]
    }

    fn searchable(self) -> Self {
        Self { id: self.id.map(|ids| ids.iter().map(|id| searchable(id)).collect()), ..self }
    }
}

pub async fn counts(connection: &Connection) -> Result<Counts> {
    let count = |state| format!("count(*) FILTER (WHERE {STATE} = '{state}')");
    let sql = format!("SELECT {} FROM {{letters}}", ["dead", "retrying", "waiting"].map(count).join(", "));
    let row = connection.query_one(&sql, &[]).await?;
    Ok(Counts { dead: row.get(0), retrying: row.get(1), waiting: row.get(2) })
}

pub async fn list(database: &Database, request: Request) -> Result<Listing<Listed>> {
    let request = request.searchable();
    let after = request.after.as_deref().map_or(Ok(0), str::parse).map_err(|_| super::list::bad_cursor())?;
    let (limit, body) = (request.limit.unwrap_or(BATCH), if request.bodies { "body" } else { "''::bytea" });
    let sql = format!(
        "SELECT seq, envelope, {body}, message_id, queue, {STATE}, attempts, error_code, error_message, stored_at,
           bytes_before + octet_length({body}) >= {PAGE_BYTES}
         FROM (
           SELECT *, sum(octet_length({body})) OVER (ORDER BY seq) - octet_length({body}) AS bytes_before
           FROM {{letters}} WHERE {} ORDER BY seq LIMIT $8
         ) AS letter
         WHERE bytes_before < {PAGE_BYTES} ORDER BY seq",
        Request::condition()
    );
    let connection = super::open(database).await?;
    let rows = connection.query(&sql, &request.params(&after, &limit)).await?;
    connection.commit().await?;
    let listed = |row: &tokio_postgres::Row| {
        Ok(Listed {
            message: letters::decode(row, 1)?.with_id(row.get(3)),
            queue: row.get(4),
            state: State::named(row.get(5)),
            attempts: row.get(6),
            error: Failure::decode(row, 7),
            stored_at: unix_ms(row.get::<_, SystemTime>(9)),
            cursor: row.get::<_, i64>(0).to_string(),
        })
    };
    let more = rows.len() as i64 == limit || rows.last().is_some_and(|row| row.get(10));
    Ok(Listing { entries: rows.iter().map(listed).collect::<Result<_>>()?, more })
}

pub async fn retry(database: &Database, request: Request) -> Result<u64> {
    let eligible = format!("{STATE} <> 'waiting'");
    let retry = format!(
        "UPDATE {{letters}} SET retry_at = now(), attempts = 0 WHERE seq = ANY($1) AND {eligible} RETURNING line"
    );
    let found = find(database, &request.searchable(), &eligible).await?;
    apply(database, found, &retry).await
}

pub async fn discard(database: &Database, request: Request) -> Result<u64> {
    let request = request.searchable();
    let found = find(database, &request, "true").await?;
    // One event goes to many queues under one id, and may be healthy in the others.
    if request.id.is_some() && found.shared {
        let what = "Letters in several queues have this id, so none was discarded. Name the queue as well";
        return Err(Error::new(Code::InvalidOption, what));
    }
    apply(database, found, letters::CLOSE).await
}

struct Found {
    numbers: Vec<i64>,
    /// One id stands in several queues.
    shared: bool,
    dry_run: bool,
}

async fn find(database: &Database, request: &Request, eligible: &str) -> Result<Found> {
    if request.id.is_none() && request.state.is_none() {
        return Err(Error::new(Code::InvalidOption, "This needs an id or a state, such as state: 'dead'"));
    }
    let sql = format!(
        "SELECT coalesce(array_agg(seq ORDER BY seq), ARRAY[]::int8[]), count(DISTINCT (queue, message_id)) > count(DISTINCT message_id)
         FROM (SELECT seq, queue, message_id FROM {{letters}} WHERE {eligible} AND {} LIMIT $8) AS letter",
        Request::condition()
    );
    let connection = super::open(database).await?;
    let row = connection.query_one(&sql, &request.params(&0, &i64::MAX)).await?;
    connection.commit().await?;
    Ok(Found { numbers: row.get(0), shared: row.get(1), dry_run: request.dry_run })
}

/// Changes the letters from the back, so that none is set going that is about to be discarded.
async fn apply(database: &Database, found: Found, change: &str) -> Result<u64> {
    if found.dry_run {
        return Ok(found.numbers.len() as u64);
    }
    let mut count = 0;
    for batch in found.numbers.rchunks(BATCH as usize) {
        let connection = database.connect(Profile::Operator).await?;
        let (_, (), changed) =
            try_join3(connection.begin(), connection.lock(Lock::Letters), connection.query(change, &[&batch.to_vec()]))
                .await?;
        letters::revive(&connection, changed.iter().filter_map(|row| row.get(0)).collect()).await?;
        connection.commit().await?;
        count += changed.len() as u64;
    }
    Ok(count)
}
