//! The first half of a pass: locking lanes and reading their events, in one round trip.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{try_join3, try_join4};
use tokio_postgres::Row;

use super::Lanes;
use super::floor::Floor;
use super::shares::Shares;
use crate::error::Result;
use crate::postgres::rows::{EVENT_COLUMNS, Page, Stored};
use crate::postgres::{Connection, Database, LANES, Profile};

/// The memory that one pass's events may take.
const PASS_BYTES: usize = 4 << 20;
/// Reading pg_locks briefly stops the server's lock manager.
const WRITERS_INTERVAL: Duration = Duration::from_millis(50);

pub struct Demand {
    pub lanes: Lanes,
    pub max_lanes: usize,
    pub max_events: usize,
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
    fn new(connection: Connection, locked: &Row, wanted: Lanes, page: Page) -> Self {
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
    fn find_full(&mut self, limit: i64, caps: &[i64]) -> Vec<(i32, i64)> {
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

/// Finds ready events, and remembers where not to look.
#[derive(Default)]
pub struct Scanner {
    floor: Floor,
    shares: Shares,
    asked_for_writers: Option<Instant>,
    /// The floor holds for one table in one life of the server. A crash, a failover or a TRUNCATE can turn the
    /// sequence back. A pooler hides the reconnect that would tell us, but not that the backend is a new one.
    incarnation: String,
    backends: HashSet<i32>,
    next_lane: i32,
}

impl Scanner {
    pub fn floors(&self) -> Vec<i64> {
        self.floor.lanes()
    }

    pub fn forget_floor(&mut self) {
        self.floor = Floor::default();
    }

    /// `None` means that the table's settings are missing, and nothing may be sent until they are back.
    pub async fn claim(&mut self, database: &Database, demand: &Demand, ordered: bool) -> Result<Option<Claim>> {
        let connection = database.connect(Profile::Queue).await?;
        let lanes = demand.lanes.from(self.next_lane);
        let ceiling = demand.until.map_or(i64::MAX, |(seq, _)| seq);
        let (max_lanes, limit) = (demand.max_lanes.min(demand.max_events), demand.max_events as i64);
        let caps = self.shares.caps(demand.max_events / max_lanes);
        loop {
            let (mut page, mut behind) = (Page::new(PASS_BYTES), Vec::new());
            let sort = |row: Row| match Stored::decode(&row) {
                stored if ordered && row.get::<_, Option<bool>>(EVENT_COLUMNS).is_some() => behind.push(stored.bare()),
                stored => page.push(stored),
            };
            let floors = self.floor.lanes();

            let (_, writers, mut locked, _) = try_join4(
                connection.begin(),
                self.writers(&connection),
                connection.query(include_str!("lock_ready.sql"), &[&lanes, &floors, &ceiling, &(max_lanes as i64)]),
                connection.for_each(include_str!("read_ready.sql"), &[&floors, &limit, &caps], sort),
            )
            .await?;
            let Some(locked) = locked.pop() else { return connection.commit().await.map(|()| None) };
            if !self.recognises(locked.get(4), locked.get(5)) {
                connection.commit().await?;
                continue;
            }

            if let Some(writers) = writers {
                self.floor.writers_are(writers);
            }
            let heads: Vec<(i32, Option<i64>)> = lanes.iter().copied().zip(locked.get::<_, Vec<_>>(0)).collect();
            heads.iter().for_each(|&(lane, seq)| self.floor.first_ready(lane, seq));
            let read = page.rows.iter().chain(&behind).map(|row| row.seq);
            heads.iter().filter_map(|&(_, seq)| seq).chain(read).for_each(|seq| self.floor.saw(seq));

            let wanted = heads.iter().filter(|(_, seq)| seq.is_some_and(|seq| seq <= ceiling)).map(|&(lane, _)| lane);
            let mut claim = Claim { behind, ..Claim::new(connection, &locked, wanted.collect(), page) };
            self.take_turns(&mut claim, &lanes, max_lanes);
            lanes.iter().filter(|&&lane| !claim.untried.contains(lane)).for_each(|&lane| self.shares.forget(lane));
            let full = claim.find_full(limit, &caps);
            if ordered && !full.is_empty() {
                self.shares.learn(claim.page.rows.iter().map(|row| row.key), full.into_iter());
            }
            return Ok(Some(claim));
        }
    }

    /// Works out which lanes were not tried, and which lane has the first turn next time.
    fn take_turns(&mut self, claim: &mut Claim, tried: &[i32], max_lanes: usize) {
        let taken: Vec<i32> = tried.iter().copied().filter(|&lane| claim.lanes.contains(lane)).collect();
        if let Some(&last) = taken.last().filter(|_| taken.len() == max_lanes) {
            claim.untried = tried.iter().copied().skip_while(|&lane| lane != last).collect::<Lanes>() & claim.contended;
            claim.contended -= claim.untried;
            self.next_lane = last + 1;
        }
        // The first lanes may use up the pass's memory, so the others must come first too.
        if let Some(&first) = taken.first().filter(|_| claim.untried.is_empty()) {
            self.next_lane = first + 1;
        }
    }

    async fn writers(&mut self, connection: &Connection) -> Result<Option<Vec<Option<String>>>> {
        if !self.floor.wants_writers() || self.asked_for_writers.is_some_and(|then| then.elapsed() < WRITERS_INTERVAL) {
            return Ok(None);
        }
        self.asked_for_writers = Some(Instant::now());
        Ok(Some(connection.query(include_str!("writers.sql"), &[]).await?.iter().map(|row| row.get(0)).collect()))
    }

    /// Whether a scan from the floor, on this backend, can be trusted. If not, the floor is forgotten.
    fn recognises(&mut self, backend: i32, incarnation: &str) -> bool {
        if self.incarnation != incarnation || self.backends.len() > 1000 {
            (self.incarnation, self.backends) = (incarnation.to_owned(), HashSet::new());
        }
        let trusted = self.floor.is_lowest();
        if self.backends.insert(backend) {
            self.forget_floor();
            return trusted;
        }
        true
    }
}
