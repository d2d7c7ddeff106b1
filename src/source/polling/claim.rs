//! The first half of a pass: locking lanes and reading their events, in one round trip.

use std::time::SystemTime;

use futures_util::future::try_join3;
use tokio_postgres::Row;

use super::Lanes;
use crate::error::Result;
use crate::postgres::rows::{Page, Stored};
use crate::postgres::{Connection, Database, LANES, Profile};

/// The memory that one pass's events may take.
pub(super) const PASS_BYTES: usize = 4 << 20;

pub struct Demand {
    pub lanes: Lanes,
    pub max_lanes: usize,
    pub max_events: usize,
    /// Whether a full batch is likely.
    pub backlog: bool,
    /// For a drain: what is numbered above this, or due after this, is not its concern.
    pub until: Option<(i64, SystemTime)>,
}

/// An open transaction with its lanes locked.
pub struct Claim {
    pub connection: Connection,
    pub lanes: Lanes,
    /// Each aggregate's events are in order.
    pub page: Page,
    /// New events whose aggregate has a waiting line.
    pub behind: Vec<Stored>,
    /// Locked lanes that may have more events than were read.
    pub full: Lanes,
    /// Lanes with work that were not tried.
    pub untried: Lanes,
    /// Lanes with work that somebody else holds.
    pub contended: Lanes,
    pub paused: bool,
    pub delete_delivered: bool,
}

impl Claim {
    /// From the first four columns of either locking statement.
    pub(super) fn new(connection: Connection, locked: &Row, wanted: Lanes, page: Page) -> Self {
        let lanes = locked.get::<_, Vec<i32>>(1).into_iter().collect();
        Self {
            connection,
            lanes,
            page,
            behind: Vec::new(),
            full: Lanes::NONE,
            untried: Lanes::NONE,
            contended: wanted - lanes,
            paused: locked.get(2),
            delete_delivered: locked.get::<_, Option<bool>>(3) == Some(true),
        }
    }

    /// Notes the lanes that gave all that was asked of them, and returns each with its count.
    pub(super) fn find_full(&mut self, limit: i64, caps: &[i64]) -> Vec<(i32, i64)> {
        let (taken, mut counts) = (self.lanes.from(0), [0; LANES]);
        self.page.rows.iter().chain(&self.behind).for_each(|row| counts[row.lane() as usize] += 1);
        let is_full = |&(lane, count): &(i32, i64)| count >= caps[lane as usize].min(limit / taken.len() as i64);
        let full: Vec<_> = taken.iter().map(|&lane| (lane, counts[lane as usize])).filter(is_full).collect();
        self.full = full.iter().map(|&(lane, _)| lane).collect();
        full
    }

    /// Retries that are due, with the lines behind those that have not failed themselves. `also` is locked too.
    pub async fn due(database: &Database, demand: &Demand, also: Lanes) -> Result<Option<Self>> {
        let connection = database.connect(Profile::Queue).await?;
        let (due_by, limit) = (demand.until.map(|(_, time)| time), demand.max_events as i64);
        let mut page = Page::new(PASS_BYTES);

        let (_, mut locked, heads) = try_join3(
            connection.begin(),
            connection.query(include_str!("lock_due.sql"), &[&demand.lanes.from(0), &due_by, &limit, &also.from(0)]),
            connection
                .for_each(include_str!("read_due.sql"), &[&due_by, &limit], |row| page.push(Stored::decode(&row))),
        )
        .await?;
        let Some(locked) = locked.pop() else { return connection.commit().await.map(|()| None) };

        // A head that has failed will most likely fail again, so its line is not worth reading yet.
        let hopeful = page.rows.iter().filter(|head| head.parked && head.event.attempts == 0);
        let keys: Vec<i64> = hopeful.map(|head| head.key).collect();
        let each = (limit - heads as i64).checked_div(keys.len() as i64).unwrap_or(0);
        if each > 0 {
            let push = |row| page.push(Stored::decode(&row));
            connection.for_each(include_str!("read_lines.sql"), &[&keys, &each], push).await?;
        }
        let wanted = locked.get::<_, Vec<i32>>(0).into_iter().collect();
        Ok(Some(Self::new(connection, &locked, wanted, page)))
    }
}
