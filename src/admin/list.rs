use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use uuid::Uuid;

use super::filter::{Filter, State};
use crate::clock::unix_ms;
use crate::error::{Code, Error, Result};
use crate::event::{Body, Event};
use crate::postgres::rows::{EVENT_COLUMNS, Page, Stored};
use crate::postgres::{Database, LANES};

/// A page ends early when its payloads reach this size.
pub const PAGE_BYTES: usize = 32 << 20;
const PROGRESS: &str = "error_code, error_message,
    CASE WHEN coalesce(deliver_at, retry_at) < 'infinity' THEN greatest(coalesce(deliver_at, retry_at), 'epoch') END,
    CASE WHEN isfinite(processed_at) THEN processed_at END, (extract(epoch FROM least(greatest(processed_at, 'epoch'), '9999-01-01')) * 1e6)::int8";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    #[serde(flatten)]
    filter: Filter,
    limit: usize,
    after: Option<String>,
    /// How many events of each state are searched.
    scan_limit: Option<i64>,
    /// Without them every payload is given as null.
    bodies: bool,
}

#[derive(Serialize)]
pub struct Listing<T> {
    pub entries: Vec<T>,
    /// It ended at its limit or at `PAGE_BYTES`. To be certain of a further match could take a scan of the table.
    pub more: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    event: Arc<Event>,
    state: State,
    attempts: u32,
    error: Option<Failure>,
    due_at: Option<i64>,
    delivered_at: Option<i64>,
    cursor: String,
}

#[derive(Serialize)]
pub struct Failure {
    code: String,
    message: Option<String>,
}

impl Failure {
    /// From two columns: the code and the message.
    pub fn decode(row: &Row, first: usize) -> Option<Self> {
        row.get::<_, Option<String>>(first).map(|code| Self { code, message: row.get(first + 1) })
    }
}

pub fn bad_cursor() -> Error {
    Error::new(Code::InvalidOption, "filter.after must be a cursor that list gave")
}

/// Where an event stands in a listing: the undelivered by their order, and then the delivered, latest first.
enum Cursor {
    Undelivered { seq: i64 },
    Delivered { micros: i64, seq: i64, id: Uuid },
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        Some(match text.split(':').collect::<Vec<_>>()[..] {
            [seq] => Self::Undelivered { seq: seq.parse().ok()? },
            [micros, seq, id] => {
                Self::Delivered { micros: micros.parse().ok()?, seq: seq.parse().ok()?, id: id.parse().ok()? }
            }
            _ => return None,
        })
    }
}

pub async fn list(database: &Database, request: Request) -> Result<Listing<Listed>> {
    let Request { filter, limit, after, scan_limit, bodies } = request;
    let after =
        after.map_or(Ok(Cursor::Undelivered { seq: i64::MIN }), |text| Cursor::parse(&text).ok_or_else(bad_cursor))?;
    let connection = super::open(database).await?;
    let scan_limit = scan_limit.filter(|_| filter.id.is_none());
    if scan_limit.is_some() {
        connection.script("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off").await?;
    }
    let (mut page, mut listed) = (Page::new(PAGE_BYTES), Vec::new());
    let mut take = |row: Row| {
        let mut stored = Stored::decode(&row);
        if !bodies {
            Arc::make_mut(&mut stored.event).body = Body::default();
        }
        listed.push(Listed::new(&stored, &row));
        page.push(stored);
    };

    let mut room = limit as i64;
    let states = filter.states(State::UNDELIVERED);
    if let (Cursor::Undelivered { seq }, false) = (&after, states.is_empty()) {
        let each: Vec<String> = states.into_iter().map(|state| first_in_state(state, scan_limit)).collect();
        let sql = format!(
            "SELECT {{event}}, {PROGRESS}, state FROM (SELECT * FROM ({}) AS each ORDER BY seq LIMIT $8) AS found JOIN {{outbox}} USING (id, seq) ORDER BY seq",
            each.join(" UNION ALL ")
        );
        room -= connection.for_each(&sql, &filter.params(&[seq, &room]), &mut take).await? as i64;
    }
    if room > 0 && !filter.states(&[State::Delivered]).is_empty() {
        let (micros, seq, id) = match after {
            Cursor::Delivered { micros, seq, id } => (Some(micros), seq, id),
            Cursor::Undelivered { .. } => (None, 0, Uuid::nil()),
        };
        let sql = format!(
            "SELECT {{event}}, {PROGRESS}, 'delivered' FROM {}
             WHERE {}
               AND ($7 IS NULL OR (processed_at, seq, id) < (timestamptz 'epoch' + $7 * interval '1 microsecond', $8, $9))
             ORDER BY processed_at DESC, seq DESC, id DESC LIMIT $10",
            searched("processed_at IS NOT NULL", "ORDER BY processed_at DESC", scan_limit),
            Filter::CONDITION
        );
        connection.for_each(&sql, &filter.params(&[&micros, &seq, &id, &room]), &mut take).await?;
    }

    if bodies {
        page.load_bodies(&connection).await?;
    }
    connection.commit().await?;
    let more = page.overflowed || page.rows.len() == limit;
    let entries = listed.into_iter().zip(page.rows).map(|(listed, row)| Listed { event: row.event, ..listed });
    Ok(Listing { entries: entries.collect(), more })
}

/// The events that meet a condition, or only the first of them.
fn searched(condition: &str, order: &str, scan_limit: Option<i64>) -> String {
    let first = scan_limit.map(|limit| format!("{order} LIMIT {limit}")).unwrap_or_default();
    format!("(SELECT * FROM {{outbox}} WHERE {condition} {first}) AS event")
}

/// The first `$8` events in a state after `$7`. The ready ones are many, but each lane has them in order.
fn first_in_state(state: State, scan_limit: Option<i64>) -> String {
    let name = serde_json::to_string(&state).unwrap_or_default().replace('"', "'");
    let select = |events| {
        format!("(SELECT id, seq, {name} AS state FROM {events} WHERE {} ORDER BY seq LIMIT $8)", Filter::CONDITION)
    };
    let condition = format!("{} AND seq > $7", state.condition());
    if state != State::Ready {
        return select(searched(&condition, "", scan_limit));
    }
    let in_lane = searched(
        &format!("{condition} AND {{lane}} = lane"),
        "ORDER BY seq",
        scan_limit.map(|limit| limit / LANES as i64 + 1),
    );
    format!("(SELECT event.* FROM generate_series(0, {}) AS lane, LATERAL {} AS event)", LANES - 1, select(in_lane))
}

impl Listed {
    fn new(stored: &Stored, row: &Row) -> Self {
        let column = |offset| EVENT_COLUMNS + offset;
        let time = |offset| row.get::<_, Option<SystemTime>>(column(offset)).map(unix_ms);
        let state = State::named(row.get(column(5)));
        Self {
            event: Arc::default(),
            state,
            attempts: stored.event.attempts,
            error: Failure::decode(row, column(0)),
            due_at: time(2).filter(|_| matches!(state, State::Scheduled | State::Retrying)),
            delivered_at: time(3),
            cursor: match state {
                State::Delivered => format!("{}:{}:{}", row.get::<_, i64>(column(4)), stored.seq, stored.id),
                _ => stored.seq.to_string(),
            },
        }
    }
}
