use futures_util::try_join;
use serde::Serialize;

use super::filter::State;
use super::letters;
use crate::error::Result;
use crate::postgres::{Connection, Database};
use crate::source::polling::Lanes;

/// Events are counted up to this many in each state, and estimated beyond it.
pub const EXACT_UP_TO: i64 = 250_000;
/// How many of the table's pages an estimate reads.
const SAMPLE_PAGES: i64 = 3000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pending: i64,
    pub retrying: i64,
    pub waiting: i64,
    pub scheduled: i64,
    pub dead: i64,
    pub estimated: bool,
    pub oldest_pending_age_ms: i64,
    pub paused: bool,
    pub retention_ms: Option<i64>,
    pub inbox_retention_ms: Option<i64>,
    pub inbox: letters::Counts,
}

#[derive(Default)]
struct Tally {
    count: i64,
    estimated: bool,
    oldest_ms: i64,
}

const AGE_MS: &str = "extract(epoch FROM now() - greatest(least(min(greatest(created_at, queued_at, deliver_at)), now()), 'epoch')) * 1000";

pub async fn status(database: &Database) -> Result<Status> {
    let connection = &super::open(database).await?;
    let heads = format!(
        "SELECT ({AGE_MS})::int8, bool_or(paused), (extract(epoch FROM max(retention)) * 1000)::int8,
           (extract(epoch FROM max(inbox_retention)) * 1000)::int8
         FROM {{meta}} LEFT JOIN (
           unnest($1) AS lane CROSS JOIN LATERAL (SELECT * FROM {{outbox}} WHERE {{ready}} AND {{lane}} = lane ORDER BY seq LIMIT 1) AS head
         ) ON true"
    );
    let lanes = Lanes::ALL.from(0);
    let (inbox, _, ready, overdue, retrying, waiting, scheduled, dead, table) = try_join!(
        letters::counts(connection),
        connection.script("SET LOCAL enable_seqscan = off"),
        tally(connection, State::Ready),
        tally(connection, State::Overdue),
        tally(connection, State::Retrying),
        tally(connection, State::Waiting),
        tally(connection, State::Scheduled),
        tally(connection, State::Dead),
        async { connection.query_one(&heads, &[&lanes]).await },
    )?;
    connection.commit().await?;
    let pending = [&ready, &overdue, &retrying, &waiting];
    Ok(Status {
        pending: pending.iter().map(|tally| tally.count).sum(),
        retrying: retrying.count,
        waiting: waiting.count,
        scheduled: scheduled.count,
        dead: dead.count,
        estimated: pending.into_iter().chain([&scheduled, &dead]).any(|tally| tally.estimated),
        oldest_pending_age_ms: pending.iter().map(|tally| tally.oldest_ms).fold(table.get(0), i64::max),
        paused: table.get(1),
        retention_ms: table.get(2),
        inbox_retention_ms: table.get(3),
        inbox,
    })
}

async fn tally(connection: &Connection, state: State) -> Result<Tally> {
    let condition = state.condition();
    let counted = format!(
        "SELECT count(*), ({AGE_MS})::int8 FROM (SELECT created_at, queued_at, deliver_at FROM {{outbox}} WHERE {condition} LIMIT $1) AS event"
    );
    let row = connection.query_one(&counted, &[&(EXACT_UP_TO + 1)]).await?;
    let mut tally = Tally { count: row.get(0), estimated: false, oldest_ms: row.get(1) };
    if tally.count > EXACT_UP_TO {
        let sampled = format!(
            "WITH sample AS (
               SELECT least(1, $1 * current_setting('block_size')::float8 / pg_relation_size({{regclass}})) AS share
             )
             SELECT (count(*) / (SELECT share FROM sample))::int8
             FROM {{outbox}} TABLESAMPLE SYSTEM ((SELECT share * 100 FROM sample)) WHERE {condition}"
        );
        tally.count = connection.query_one(&sampled, &[&SAMPLE_PAGES]).await?.get::<_, i64>(0).max(tally.count);
        tally.estimated = true;
    }
    Ok(tally)
}
