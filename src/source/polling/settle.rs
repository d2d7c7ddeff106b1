//! The second half of a pass: writing down what became of each event.

use std::time::Duration;

use futures_util::future::{try_join, try_join3, try_join5};
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::postgres::rows::Stored;
use crate::postgres::{Connection, Param};
use crate::verdict::Verdict;

/// How long other relays keep off an event that was still in flight when its pass ended. It is renewed while it is.
pub const LEASE: Duration = Duration::from_secs(4);

/// The columns of `mark_failed.sql`.
#[derive(Default)]
struct Failures {
    ids: Vec<Uuid>,
    attempts: Vec<i32>,
    parks: Vec<bool>,
    delays: Vec<Option<i64>>,
    codes: Vec<Option<String>>,
    messages: Vec<Option<String>>,
}

impl Failures {
    fn push(&mut self, row: &Stored, parks: bool, delay: Option<Duration>, error: Option<&Error>) {
        self.ids.push(row.id);
        self.attempts.push(row.event.attempts as i32);
        self.parks.push(parks);
        self.delays.push(delay.map(|delay| delay.as_millis() as i64));
        self.codes.push(error.map(|error| error.code.name()));
        self.messages.push(error.map(|error| error.what.to_string()));
    }

    async fn write(&self, connection: &Connection) -> Result<()> {
        let Self { ids, attempts, parks, delays, codes, messages } = self;
        if ids.is_empty() {
            return Ok(());
        }
        try_join(
            // A planner that thinks the table is empty would compare every row with every verdict.
            connection.script("SET LOCAL enable_nestloop = off"),
            connection.execute(include_str!("mark_failed.sql"), &[ids, attempts, parks, delays, codes, messages]),
        )
        .await
        .map(drop)
    }
}

/// Applies the verdicts and commits. The caller holds the rows' lanes.
pub async fn settle(connection: &Connection, verdicts: &[(&Stored, Verdict)], delete_delivered: bool) -> Result<()> {
    let (mut delivered, mut waiting, mut failures) = (Vec::new(), Vec::new(), Failures::default());
    for (row, verdict) in verdicts {
        match verdict {
            Verdict::Delivered => delivered.push(*row),
            Verdict::Wait => waiting.push(row.id),
            Verdict::Retry { after, error, parks } => failures.push(row, *parks, Some(*after), Some(error)),
            Verdict::Dead { error, parks } => failures.push(row, *parks, None, Some(error)),
            Verdict::Lease { parks } => failures.push(row, *parks, Some(LEASE), None),
        }
    }
    let delivered = mark_in_place(connection, &delivered, delete_delivered).await?;
    let mut lines: Vec<i64> = verdicts.iter().filter(|(row, _)| row.parked).map(|(row, _)| row.key).collect();
    lines.sort_unstable();
    lines.dedup();

    let mark =
        async |sql: &str, ids: Vec<Uuid>| if ids.is_empty() { Ok(0) } else { connection.execute(sql, &[&ids]).await };
    try_join5(
        mark(by_id(delete_delivered), delivered),
        mark("UPDATE {outbox} SET parked = true WHERE id = ANY($1)", waiting),
        failures.write(connection),
        revive(connection, lines),
        connection.commit(),
    )
    .await
    .map(drop)
}

/// Marks the rows as delivered and takes that back, to learn whether the table would let us.
pub async fn rehearse(connection: &Connection, rows: &[Stored], delete_delivered: bool) -> Result<()> {
    let ids: Vec<Uuid> = rows.iter().map(|row| row.id).collect();
    try_join3(
        connection.script("SAVEPOINT rehearsal; SET CONSTRAINTS ALL IMMEDIATE"),
        connection.execute(by_id(delete_delivered), &[&ids]),
        connection.script("ROLLBACK TO rehearsal"),
    )
    .await
    .map(drop)
}

/// Spares PostgreSQL a search of the primary key for each row, at the price of a round trip. Resolves to the ids that
/// may still need marking: a row that somebody has changed since it was read has moved.
async fn mark_in_place(connection: &Connection, rows: &[&Stored], delete: bool) -> Result<Vec<Uuid>> {
    let mut places: Vec<_> = rows.iter().filter_map(|row| row.place).collect();
    places.sort_unstable();
    let sql = match delete {
        true => "DELETE FROM ONLY {outbox} WHERE ctid = ANY($1)",
        false => "UPDATE ONLY {outbox} SET {delivered} WHERE ctid = ANY($1)",
    };
    let marked = if places.is_empty() { 0 } else { connection.execute(sql, &[&places]).await? };
    Ok(if marked == rows.len() as u64 { Vec::new() } else { rows.iter().map(|row| row.id).collect() })
}

fn by_id(delete: bool) -> &'static str {
    match delete {
        true => "DELETE FROM {outbox} WHERE id = ANY($1)",
        // No row is marked twice. A plain IS NULL could draw the planner to an index of an adopted table's.
        false => "UPDATE {outbox} SET {delivered} WHERE id = ANY($1) AND num_nulls(processed_at) = 1",
    }
}

/// Lets each of these aggregates' waiting lines go on, if nothing holds it up any more.
pub async fn revive(connection: &Connection, keys: Vec<i64>) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    connection.execute(include_str!("revive.sql"), &[&keys]).await.map(drop)
}

pub async fn renew_leases(connection: &Connection, rows: &[Stored]) -> Result<()> {
    let (ids, attempts): (Vec<Uuid>, Vec<i32>) = rows.iter().map(|row| (row.id, row.event.attempts as i32)).unzip();
    let params: [&dyn Param; 3] = [&ids, &attempts, &(LEASE.as_millis() as i64)];
    connection.transaction(connection.execute(include_str!("renew_leases.sql"), &params)).await.map(drop)
}
