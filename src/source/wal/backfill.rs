//! The rows that are in a table already, which are sent before its stream.
//!
//! They are read as of the point where a temporary slot begins, so the two meet with no gap. That slot also tells other
//! relays to stand by. A lasting copy is made at once, which keeps what is inserted meanwhile; after a crash the note
//! still says that the backfill is not done, so it begins again, and then overlaps that copy. A role that cannot keep
//! the note makes the copy last instead: to it, only a missing slot can say so.

use tokio_postgres::types::Type;

use super::facts::Facts;
use super::record::Stage;
use super::{Columns, Layout, Replication, Streamed};
use crate::error::Result;
use crate::event::Event;
use crate::postgres::identifier;

/// What a fetch aims at, going by the size of the last one's rows.
const FETCH_BYTES: usize = 1 << 20;
/// When the rows turn out larger, those beyond this are let go and fetched again.
const MAX_BYTES: usize = 4 << 20;
const MAX_ROWS: usize = 1000;

pub struct Backfill {
    layout: Layout,
    position: usize,
    /// How many to ask for next. It is 0 after the last.
    rows: usize,
}

impl Backfill {
    /// Makes the slot, and leaves the connection in its snapshot.
    pub async fn prepare(facts: &Facts, connection: &mut Replication) -> Result<()> {
        let temporary = identifier(&facts.backfill_slot);
        let create = format!("CREATE_REPLICATION_SLOT {temporary} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT");
        connection.execute_while_connected(&["BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ", &create]).await?;
        if facts.can_record() { keep_slot(facts, connection).await } else { Ok(()) }
    }

    /// The server sets the rows aside, so that no transaction stays open for as long as a broker takes.
    pub async fn begin(facts: &Facts, source: &Streamed, connection: &mut Replication) -> Result<Self> {
        let columns: Vec<_> = facts.columns.iter().map(|(name, _)| identifier(name)).collect();
        let time = source.columns.created_at.as_deref().map_or_else(|| "now()".into(), identifier);
        let (columns, table, unsent, order) =
            (columns.join(", "), facts.qualified(), facts.unsent(source), order(facts, source));
        // The time-outs free the slot of a relay that is frozen. A stream would trip the last by not reading.
        let script = format!(
            "DECLARE backfill SCROLL CURSOR WITH HOLD FOR SELECT {columns}, round(extract(epoch FROM {time}) * 1000)
             FROM {table} WHERE {unsent} ORDER BY {order};
             COMMIT; SET idle_session_timeout = '20s'; SET tcp_user_timeout = '20s'"
        );
        connection.execute(&script).await?;
        // No sooner, since the snapshot's transaction cannot write.
        if facts.is_new() {
            facts.record(connection, Stage::Backfilling).await?;
        }
        Ok(Self { layout: facts.layout(source)?, position: 0, rows: 1 })
    }

    pub fn has_more(&self) -> bool {
        self.rows > 0
    }

    pub async fn fetch(&mut self, connection: &mut Replication) -> Result<Vec<Event>> {
        let (mut events, mut bytes) = (Vec::new(), 1);
        let sql = format!("MOVE ABSOLUTE {} IN backfill; FETCH {} FROM backfill", self.position, self.rows);
        let take = |row: &[Option<&str>]| {
            if bytes < MAX_BYTES {
                let time = row.last().and_then(|time| time.and_then(|time| time.parse().ok()));
                bytes += row.iter().flatten().map(|value| value.len()).sum::<usize>();
                events.push(self.layout.event(row, time.unwrap_or_default()));
            }
        };
        connection.query(&sql, Replication::SILENCE, take).await?;
        self.position += events.len();
        self.rows = (events.len() * FETCH_BYTES).div_ceil(bytes).min(self.rows * 4).min(MAX_ROWS);
        Ok(events)
    }

    /// For when the broker has every row. Starts the stream.
    pub async fn end(self, facts: &Facts, connection: &mut Replication) -> Result<()> {
        connection.execute("CLOSE backfill; RESET idle_session_timeout; RESET tcp_user_timeout").await?;
        if facts.can_record() {
            facts.record(connection, Stage::Backfilled).await?
        } else {
            keep_slot(facts, connection).await?
        }
        connection.execute(&format!("DROP_REPLICATION_SLOT {}", identifier(&facts.backfill_slot))).await?;
        connection.start(&facts.slot, &facts.publication).await
    }
}

/// A table does not record the order of commits, so this goes from the best evidence of it to the worst. Where a row
/// lies says least, since each connection fills a page of its own, and a small row goes into any gap.
fn order(facts: &Facts, source: &Streamed) -> String {
    const COMMIT: &str = "pg_xact_commit_timestamp(xmin)";
    const TRANSACTION: &str = "age(xmin) DESC";
    const STATEMENT: &str = "cmin::text::int8";
    let Columns { id, created_at, .. } = &source.columns;
    let is = |name: &str, kinds: &[Type]| kinds.iter().any(|kind| facts.type_of(name) == Some(kind.oid()));

    let mut keys = Vec::new();
    if facts.commit_times {
        // A commit whose time is not known is older than all whose time is.
        keys.push(format!("{COMMIT} NULLS FIRST, CASE WHEN {COMMIT} IS NOT NULL THEN {STATEMENT} END"));
    }
    keys.extend(created_at.as_deref().map(identifier));
    keys.extend(is(id, &[Type::INT2, Type::INT4, Type::INT8]).then(|| identifier(id)));
    // Rows with one timestamp are of one transaction, in which each savepoint has an xmin of its own.
    let timed = created_at.as_ref().is_some_and(|name| is(name, &[Type::TIMESTAMPTZ, Type::TIMESTAMP]));
    keys.extend(if timed { [STATEMENT, TRANSACTION] } else { [TRANSACTION, STATEMENT] }.map(String::from));
    keys.join(", ") + ", tableoid, ctid"
}

/// Copies the temporary slot to the lasting one, unless that is there already.
async fn keep_slot(facts: &Facts, connection: &mut Replication) -> Result<()> {
    let Facts { slot, backfill_slot, .. } = facts;
    if facts.held.is_some() {
        return Ok(());
    }
    connection.execute(&format!("SELECT pg_copy_logical_replication_slot('{backfill_slot}', '{slot}', false)")).await?;
    if facts.version >= 170_000 {
        connection.execute(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", identifier(slot))).await?;
    }
    Ok(())
}
