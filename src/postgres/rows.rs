//! Rows of the outbox table, read within a budget of bytes whatever their size.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::try_join;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{Connection, Tid, lane_of};
use crate::clock::unix_ms;
use crate::error::{Code, Error, Result};
use crate::event::{Body, Event};

/// Four times what `enqueue` takes, for rows that plain SQL wrote.
const MAX_BODY_BYTES: i32 = 64 << 20;
/// How many columns `{event}` stands for. A query's own columns follow them.
pub const EVENT_COLUMNS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub id: Uuid,
    pub seq: i64,
    /// The aggregate.
    pub key: i64,
    pub parked: bool,
    /// Known only while a snapshot keeps any other row from taking the place.
    pub place: Option<Tid>,
    pub event: Arc<Event>,
    has_body: bool,
}

impl Stored {
    /// Reads the columns of `{event}`.
    pub fn decode(row: &Row) -> Self {
        let id: Uuid = row.get(0);
        let body = decode_body(row, 12);
        let has_body = body.is_some();
        let created_at_ms = row.get::<_, Option<SystemTime>>(11).map_or(0, unix_ms);
        let mut event = Event {
            id: id.as_hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned(),
            attempts: row.get::<_, i32>(4).max(0).unsigned_abs(),
            aggregate_type: row.get(5),
            aggregate_id: row.get(6),
            kind: row.get(7),
            correlation_id: row.get(9),
            destination: row.get(10),
            created_at_ms,
            queued_at_ms: row.get::<_, Option<SystemTime>>(15).map_or(created_at_ms, unix_ms),
            body: body.unwrap_or_default(),
            headers: Default::default(),
            defect: None,
        };
        if let Some(headers) = row.get(8) {
            event.set_headers(headers);
        }
        Self { id, seq: row.get(1), key: row.get(2), parked: row.get(3), place: None, event: Arc::new(event), has_body }
    }

    /// The row without its event, for when only its id and its key matter.
    pub fn bare(self) -> Self {
        Self { event: Arc::default(), ..self }
    }

    /// The row as a later transaction will find it.
    pub fn parked_if(&self, parked: bool) -> Self {
        Self { parked, place: None, ..self.clone() }
    }

    pub fn lane(&self) -> i32 {
        lane_of(self.key)
    }
}

/// From three columns: the content type, the bytes and the printed jsonb.
fn decode_body(row: &Row, first: usize) -> Option<Body> {
    let bytes = row.get::<_, Option<Vec<u8>>>(first + 1).map(|bytes| Body::from_bytes(bytes, row.get(first)));
    bytes.or_else(|| row.get::<_, Option<&str>>(first + 2).map(Body::from_jsonb))
}

/// The first rows of a result, as many as fit a budget, and always at least one. Since it is a prefix, no row that
/// is kept comes after one that is not.
pub struct Page {
    pub rows: Vec<Stored>,
    /// Whether rows were left out.
    pub overflowed: bool,
    budget: usize,
    used: usize,
}

impl Page {
    pub fn new(budget: usize) -> Self {
        Self { rows: Vec::new(), overflowed: false, budget, used: 0 }
    }

    pub fn push(&mut self, row: Stored) {
        self.overflowed |= self.used >= self.budget;
        if !self.overflowed {
            self.used += row.event.size();
            self.rows.push(row);
        }
    }

    /// Fetches the bodies that were too large to come with their rows, and ends the page where the budget runs out.
    pub async fn load_bodies(&mut self, connection: &Connection) -> Result<()> {
        let ids: Vec<Uuid> = self.rows.iter().filter(|row| !row.has_body).map(|row| row.id).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let mut wanting = self.rows.iter_mut().filter(|row| !row.has_body);
        let fill = |loaded: Row| {
            let (Some(row), Some(size)) = (wanting.next(), loaded.get::<_, Option<i32>>(0)) else { return };
            let event = Arc::make_mut(&mut row.event);
            match decode_body(&loaded, 1) {
                Some(body) => event.body = body,
                None => event.defect = Some(Error::new(Code::Unsendable, format!("its {size} bytes are over 64 MiB"))),
            }
            row.has_body = true;
        };
        let budget = self.budget as i64;
        try_join(
            connection.script("SET LOCAL work_mem = '32MB'"),
            connection.for_each(include_str!("load_bodies.sql"), &[&ids, &budget, &MAX_BODY_BYTES], fill),
        )
        .await?;
        if let Some(end) = self.rows.iter().position(|row| !row.has_body) {
            self.rows.truncate(end);
            self.overflowed = true;
        }
        Ok(())
    }
}
