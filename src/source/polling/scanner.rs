//! Finds ready events, and remembers where not to look.

use std::time::{Duration, Instant};

use futures_util::future::{try_join, try_join5};
use tokio_postgres::Row;

use super::claim::PASS_BYTES;
use super::continuity::Continuity;
use super::floor::{Floor, Writer};
use super::shares::Shares;
use super::{Claim, Demand, Lanes};
use crate::error::Result;
use crate::postgres::rows::{EVENT_COLUMNS, Page, Stored};
use crate::postgres::{Connection, Database, Profile, Tid};

/// Reading pg_locks briefly stops the server's lock manager.
const WRITERS_INTERVAL: Duration = Duration::from_millis(50);

/// Keeps a snapshot until the pass ends, so that no row that it reads is removed, and its place given to another.
const PIN: &str = "DECLARE pin CURSOR FOR SELECT";

/// The last number that had been drawn, if it was asked for, and who was writing after that.
type Writers = (Option<i64>, Vec<Writer>);

#[derive(Default)]
pub struct Scanner {
    floor: Floor,
    shares: Shares,
    asked_for_writers: Option<Instant>,
    continuity: Continuity,
    next_lane: i32,
    /// A scan has timed out among dead index entries, so these lanes are scanned alone, until each has been through one.
    slow: Lanes,
}

impl Scanner {
    pub fn floors(&self) -> Vec<i64> {
        self.floor.lanes()
    }

    pub fn forget_floor(&mut self) {
        (self.floor, self.asked_for_writers) = (Floor::default(), None);
    }

    /// `None` means that the table's settings are missing, and nothing may be sent until they are back.
    pub async fn claim(&mut self, database: &Database, demand: &Demand, ordered: bool) -> Result<Option<Claim>> {
        let one_slow: Lanes = (demand.lanes & self.slow).from(self.next_lane).into_iter().take(1).collect();
        let lanes = (demand.lanes - self.slow) | one_slow;
        match self.scan(database, &Demand { lanes, ..*demand }, ordered).await {
            Ok(claim) => {
                self.slow -= one_slow;
                Ok(claim.map(|claim| Claim { untried: claim.untried | (demand.lanes - lanes), ..claim }))
            }
            Err(error) => {
                if error.has_state("57014") {
                    self.slow |= lanes;
                    self.next_lane = one_slow.from(0).first().map_or(self.next_lane, |lane| lane + 1);
                    // The last number went with the answer, and without it no floor rises on an idle table.
                    self.asked_for_writers = None;
                }
                Err(error)
            }
        }
    }

    async fn scan(&mut self, database: &Database, demand: &Demand, ordered: bool) -> Result<Option<Claim>> {
        let connection = database.connect(Profile::Queue).await?;
        let lanes = demand.lanes.from(self.next_lane);
        let ceiling = demand.until.map_or(i64::MAX, |(seq, _)| seq);
        let (max_lanes, limit) = (demand.max_lanes.min(demand.max_events), demand.max_events as i64);
        let caps = self.shares.caps(demand.max_events / max_lanes);
        loop {
            let (mut page, mut behind) = (Page::new(PASS_BYTES), Vec::new());
            let sort = |row: Row| match Stored::decode(&row) {
                stored if ordered && row.get::<_, Option<bool>>(EVENT_COLUMNS).is_some() => behind.push(stored.bare()),
                mut stored => {
                    stored.place = row.get::<_, Option<Tid>>(EVENT_COLUMNS + 1).filter(|_| demand.backlog);
                    page.push(stored);
                }
            };
            let floors = self.floor.lanes();

            let (_, (), writers, mut locked, _) = try_join5(
                connection.begin(),
                async { if demand.backlog { connection.script(PIN).await } else { Ok(()) } },
                self.writers(&connection),
                connection.query(include_str!("lock_ready.sql"), &[&lanes, &floors, &ceiling, &(max_lanes as i64)]),
                connection.for_each(include_str!("read_ready.sql"), &[&floors, &limit, &caps], sort),
            )
            .await?;
            let Some(locked) = locked.pop() else { return connection.commit().await.map(|()| None) };
            if !self.continuity.holds(&connection, &locked, self.floor.highest_seen()).await? {
                let scanned_all = self.floor.is_lowest();
                self.forget_floor();
                if !scanned_all {
                    connection.commit().await?;
                    continue;
                }
            }

            let heads: Vec<(i32, Option<i64>)> = lanes.iter().copied().zip(locked.get::<_, Vec<_>>(0)).collect();
            self.raise_floor(writers, &heads, page.rows.iter().chain(&behind).map(|row| row.seq));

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

    /// `heads` has each lane's first ready event, by a scan that followed `writers`.
    fn raise_floor(&mut self, writers: Option<Writers>, heads: &[(i32, Option<i64>)], read: impl Iterator<Item = i64>) {
        if let Some((drawn, writers)) = writers {
            drawn.into_iter().for_each(|seq| self.floor.saw(seq));
            self.floor.writers_are(writers);
        }
        heads.iter().for_each(|&(lane, seq)| self.floor.first_ready(lane, seq));
        heads.iter().filter_map(|&(_, seq)| seq).chain(read).for_each(|seq| self.floor.saw(seq));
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

    /// Who is writing, if it is time to ask. A new floor also gets the last number that was drawn, so that it can rise
    /// before any event comes.
    async fn writers(&mut self, connection: &Connection) -> Result<Option<Writers>> {
        let first = self.asked_for_writers.is_none();
        let rested = self.asked_for_writers.is_none_or(|then| then.elapsed() >= WRITERS_INTERVAL);
        if !(first || (rested && self.floor.wants_writers())) {
            return Ok(None);
        }
        self.asked_for_writers = Some(Instant::now());
        let drawn =
            async { if first { connection.query(include_str!("last_number.sql"), &[]).await } else { Ok(Vec::new()) } };
        let (drawn, writers) = try_join(drawn, connection.query(include_str!("writers.sql"), &[])).await?;
        Ok(Some((drawn.first().and_then(|row| row.get(0)), writers.iter().map(|row| row.get(0)).collect())))
    }
}
