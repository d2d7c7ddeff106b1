//! Messages that the database keeps in the broker's place.
//!
//! The letters of one aggregate form a line, of which only the first is ever due. A line changes only under one
//! lock, so a letter cannot join it just as its last one leaves. Every change is durable before it returns, because
//! the broker is told next that it may forget the message.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::try_join;
use uuid::Uuid;

use crate::error::{Code, Error, Result};
use crate::message::Message;
use crate::postgres::{Connection, Database, Lock, Param, Profile};

/// How long other consumers keep off a letter that is being handled. It is renewed meanwhile.
pub const LEASE: Duration = Duration::from_secs(5);

/// Takes the letters' numbers, and gives their lines.
pub const CLOSE: &str = include_str!("close_letters.sql");

pub struct Letter {
    pub seq: i64,
    pub message: Message,
    pub attempts: u32,
}

/// Why a message is kept, and until when.
#[derive(Clone, Debug, Default)]
pub struct Keep {
    /// `None` is dead.
    pub delay: Option<Duration>,
    pub attempts: u32,
    pub error: Option<Error>,
    /// Whether its aggregate's later messages stay behind it.
    pub holds: bool,
    /// What the user's function made of it.
    pub message_id: Option<String>,
}

/// What the table knows of some messages that have arrived.
#[derive(Default)]
pub struct Known {
    /// Those of their lines that have letters.
    pub held: HashSet<i64>,
    /// The fingerprints of those that have been letters, and were handled or discarded as such.
    pub closed: HashSet<Vec<u8>>,
}

pub async fn look_up(database: &Database, lines: Vec<i64>, fingerprints: Vec<Vec<u8>>) -> Result<Known> {
    let row = database.query_one(Profile::Queue, include_str!("look_up.sql"), &[&lines, &fingerprints]).await?;
    Ok(Known { held: HashSet::from_iter(row.get::<_, Vec<_>>(0)), closed: HashSet::from_iter(row.get::<_, Vec<_>>(1)) })
}

/// Stores a message at the end of its aggregate's line. Resolves to false, and stores nothing, if there is no line.
pub async fn store_behind(database: &Database, queue: &str, message: &Message) -> Result<bool> {
    let (connection, line) = (database.connect(Profile::Queue).await?, message.line(queue));
    let exists = "SELECT FROM {letters} WHERE line = $1 ORDER BY seq LIMIT 1";
    let held = try_join(begin(&connection), connection.execute(exists, &[&line])).await?.1 > 0;
    if held {
        insert(&connection, queue, message, None).await?;
    }
    connection.commit().await.map(|()| held)
}

pub async fn store(database: &Database, queue: &str, message: &Message, keep: &Keep) -> Result<()> {
    let connection = database.connect(Profile::Queue).await?;
    begin(&connection).await?;
    insert(&connection, queue, message, Some(keep)).await?;
    connection.commit().await
}

/// Replaces what is known of a letter after another run, or with no `keep` deletes it. Its line then goes on.
pub async fn finish(database: &Database, queue: &str, letter: &Letter, keep: Option<&Keep>) -> Result<()> {
    let connection = database.connect(Profile::Queue).await?;
    begin(&connection).await?;
    match keep {
        None => connection.execute(CLOSE, &[&vec![letter.seq]]).await?,
        Some(keep) => {
            write(&connection, include_str!("update_letter.sql"), queue, &letter.message, Some(keep), &[&letter.seq])
                .await?
        }
    };
    revive(&connection, letter.message.line(queue).into_iter().collect()).await?;
    connection.commit().await
}

/// Takes up to `limit` letters that are due under a lease, and renews the leases of those that are `running`.
pub async fn lease_due(
    database: &Database,
    queue: &str,
    topics: Option<Vec<String>>,
    running: Vec<i64>,
    limit: usize,
) -> Result<Vec<Letter>> {
    let connection = database.connect(Profile::Queue).await?;
    let (queue, lease) = (queue.to_owned(), LEASE.as_millis() as i64);
    let renew = "UPDATE {letters} SET retry_at = now() + $2 * interval '1 ms' WHERE seq = ANY(ARRAY(
                 SELECT seq FROM {letters} WHERE seq = ANY($1) AND retry_at < 'infinity' FOR UPDATE SKIP LOCKED))";
    let (_, rows) = connection
        .transaction(try_join(
            connection.execute(renew, &[&running, &lease]),
            connection.query(include_str!("lease_letters.sql"), &[&queue, &running, &(limit as i64), &lease, &topics]),
        ))
        .await?;
    let letter = |row: &tokio_postgres::Row| {
        Ok(Letter { seq: row.get(0), attempts: row.get::<_, i32>(1).unsigned_abs(), message: decode(row, 2)? })
    };
    rows.iter().map(letter).collect()
}

/// From two columns: the envelope and the body.
pub fn decode(row: &tokio_postgres::Row, first: usize) -> Result<Message> {
    Message::from_envelope(row.get(first), row.get(first + 1))
        .map_err(|_| Error::new(Code::DatabaseError, "A stored letter's envelope is not the JSON that was written"))
}

/// Makes the first letter of each line due, unless it has a time of its own or is dead. The caller holds the lock.
pub async fn revive(connection: &Connection, lines: Vec<i64>) -> Result<()> {
    let sql = "UPDATE {letters} SET retry_at = now() WHERE retry_at IS NULL AND seq = ANY(ARRAY(
               SELECT (SELECT seq FROM {letters} WHERE line = asked ORDER BY seq LIMIT 1) FROM unnest($1) AS asked))";
    connection.execute(sql, &[&lines]).await.map(drop)
}

async fn begin(connection: &Connection) -> Result<()> {
    let durable = connection.script("SET LOCAL synchronous_commit TO DEFAULT");
    futures_util::try_join!(connection.begin(), durable, connection.lock(Lock::Letters)).map(drop)
}

async fn insert(connection: &Connection, queue: &str, message: &Message, keep: Option<&Keep>) -> Result<u64> {
    let event = &message.event;
    // Two messages with neither id nor position may be alike and still be two.
    let fingerprint = (!event.id.is_empty() || message.position.is_some()).then(|| message.fingerprint(queue));
    let [queue_name, kind, aggregate_type, aggregate_id] =
        [queue, &event.kind, &event.aggregate_type, &event.aggregate_id].map(searchable);
    let rest: [&dyn Param; 6] =
        [&queue_name, &kind, &aggregate_type, &aggregate_id, &event.body.bytes().to_vec(), &fingerprint];
    write(connection, include_str!("insert_letter.sql"), queue, message, keep, &rest).await
}

/// Runs a statement whose first eight parameters describe the letter's state.
async fn write(
    connection: &Connection,
    sql: &str,
    queue: &str,
    message: &Message,
    keep: Option<&Keep>,
    rest: &[&dyn Param],
) -> Result<u64> {
    let Keep { delay, attempts, error, holds, message_id } =
        keep.cloned().unwrap_or(Keep { holds: true, ..Keep::default() });
    let id = message_id.or(Some(message.event.id.clone())).filter(|id| !id.is_empty());
    let id = id.unwrap_or_else(|| Uuid::new_v4().to_string());
    // A message that died for want of an id gets this one, so that an operator's retry can succeed.
    let unnamed = error.as_ref().is_some_and(|error| error.code == Code::MissingId);
    let envelope = if unnamed { message.with_id(id.clone()).envelope() } else { message.envelope() };
    let state: [&dyn Param; 8] = [
        &searchable(&id),
        &envelope,
        &message.line(queue).filter(|_| holds),
        &keep.is_some(),
        &delay.map(|delay| delay.as_millis() as i64),
        &(attempts as i32),
        &error.as_ref().map(|error| error.code.name()),
        &error.as_ref().map(|error| error.what.to_string()),
    ];
    connection.execute(sql, &[&state[..], rest].concat()).await
}

pub fn searchable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
