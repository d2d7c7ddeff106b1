//! The publication and the slot of a streamed table.
//!
//! The publication comes first, because a slot looks publications up as of each row. Its comment has a note that the
//! slot has existed, and whether it was backfilled: that is how a lost slot is told from a first start.

use std::time::Duration;

use tokio::time::sleep;

use super::backfill::Backfill;
use super::facts::{Facts, Held, inspect, look};
use super::pgoutput::Lsn;
use super::record::{self, Record, Stage};
use super::{Replication, Streamed};
use crate::error::{Code, Error, Result};
use crate::postgres::{Connection, Database, Lock, Profile, identifier, literal, verbatim};

const MAKING_INTERVAL: Duration = Duration::from_millis(200);

/// What a relay remembers from one connection to the next.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    /// If it has had the slot: the table's membership of the publication then.
    pub membership: Option<u32>,
    /// A stream has shown that the slot reaches back to before its publication: where the WAL ended when that stream
    /// began. A slot that is past this has replaced the broken one, or will show its gap again.
    pub broken_before: Option<Lsn>,
}

pub struct Opened {
    pub connection: Replication,
    pub facts: Facts,
    /// The connection has a snapshot open, whose rows are to be sent first.
    pub backfill: bool,
    pub notice: Option<Error>,
}

/// Resolves to nothing while another relay has the slot.
pub async fn open(database: &Database, source: &Streamed, memory: Memory) -> Result<Option<Opened>> {
    let facts = look(database, source).await?.check(source)?;
    if facts.is_taken() && !facts.making {
        return Ok(None);
    }
    let guard = database.connect(Profile::Operator).await?;
    futures_util::try_join!(guard.begin(), guard.lock(Lock::Slot))?;
    let mut facts = inspect(&guard, &source.slot, &source.publication).await?;
    // Whoever began to make it has let go of the lock, so it may come to nothing, and is no reason to stand by.
    while facts.making {
        sleep(MAKING_INTERVAL).await;
        facts = inspect(&guard, &source.slot, &source.publication).await?;
    }
    if facts.is_taken() {
        return guard.commit().await.map(|()| None);
    }
    let mut connection = Replication::connect(database.server()).await?;

    let loss = facts.loss(memory);
    if loss.is_none() && facts.stage() == Some(Stage::Backfilling) && !(source.backfill && facts.can_record()) {
        let what =
            format!("The slot {} was made for a backfill, which the publication's owner has yet to end", facts.slot);
        return Err(Error::new(Code::SlotLost, what));
    }
    if source.backfill && (loss.is_some() || facts.lacks_backfill()) {
        facts.check_backfill()?;
    }
    match (&loss, &facts.held) {
        (Some(loss), _) if !source.backfill => return Err(loss.clone()),
        (Some(_), Some(_)) => connection.execute(&format!("DROP_REPLICATION_SLOT {}", identifier(&facts.slot))).await?,
        _ => {}
    }
    if facts.published.is_none() {
        facts.publish(&mut connection, "").await?;
    }
    facts = inspect(&guard, &source.slot, &source.publication).await?;
    facts.check_publication()?;

    if facts.held.is_none() {
        facts.record(&mut connection, if loss.is_some() { Stage::Backfilling } else { Stage::Starting }).await?;
    }
    let backfill = source.backfill && facts.lacks_backfill();
    let mut notice = loss.map(|loss| Error::new(Code::BackfillStarted, loss.what));
    if backfill {
        Backfill::prepare(&facts, &mut connection).await?;
    } else {
        if facts.held.is_none() {
            connection.execute_while_connected(&[&facts.create_slot()]).await?;
        }
        if facts.is_new() {
            notice = facts.older_rows(&guard, source).await?;
        }
        if source.backfill && !facts.can_record() {
            let what = "This role does not own the publication, so it can backfill only with a new slot. If that has not been done, drop the slot";
            notice = Some(Error::new(Code::WalUnavailable, what));
        }
        match facts.recorded().filter(|_| !facts.is_new()) {
            Some(record) if Some(record.membership) == facts.membership() => {}
            record => facts.record(&mut connection, record.map_or(Stage::Streaming, |record| record.stage)).await?,
        }
        connection.start(&facts.slot, &facts.publication).await?;
    }
    guard.commit().await?;
    Ok(Some(Opened { connection, facts, backfill, notice }))
}

impl Facts {
    fn loss(&self, memory: Memory) -> Option<Error> {
        let (slot, has_existed) = (&self.slot, self.stage().is_some_and(|stage| stage != Stage::Starting));
        let what = match (&self.held, &self.published) {
            (Some(Held { invalid: true, .. }), _) => {
                format!("PostgreSQL has invalidated the slot {slot}, and removed WAL that it had not sent")
            }
            (Some(_), None) => format!("The slot {slot} has no publication {}", self.publication),
            (Some(held), Some(_)) if memory.broken_before.is_some_and(|end| held.confirmed < end) => {
                format!("The slot {slot} reaches back to when its publication did not exist")
            }
            (Some(_), Some(_))
                if self.has_left(self.recorded().map(|record| record.membership).or(memory.membership)) =>
            {
                format!(
                    "The table has been out of the publication {} for a time, and the slot {slot} lacks its rows of then",
                    self.publication
                )
            }
            (None, published) if has_existed || (memory.membership.is_some() && published.is_none()) => {
                format!("The slot {slot} is gone, and with it what it had not sent")
            }
            (None, Some(_)) if !self.can_record() => format!(
                "The slot {slot} does not exist, and may have been lost. If this is the first start, create it: {};",
                self.create_slot()
            ),
            _ => return None,
        };
        Some(Error::new(Code::SlotLost, what))
    }

    fn create_slot(&self) -> String {
        let failover = if self.version >= 170_000 { ", failover => true" } else { "" };
        format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput'{failover})", self.slot)
    }

    async fn older_rows(&self, connection: &Connection, source: &Streamed) -> Result<Option<Error>> {
        let sql = format!("SELECT FROM {{outbox}} WHERE {} LIMIT 1", verbatim(&self.unsent(source)));
        let found = self.readable && connection.execute(&sql, &[]).await? > 0;
        Ok(found.then(|| Error::new(Code::RowsNotSent, format!("{} has rows from before its slot", self.qualified()))))
    }

    /// No start has got as far as sending from the slot.
    pub(super) fn is_new(&self) -> bool {
        self.held.is_none() || self.stage() == Some(Stage::Starting)
    }

    fn lacks_backfill(&self) -> bool {
        self.held.is_none() || (self.can_record() && self.stage() != Some(Stage::Backfilled))
    }

    pub(super) fn can_record(&self) -> bool {
        self.published.as_ref().is_some_and(|published| published.owned)
    }

    fn recorded(&self) -> Option<Record> {
        Record::find(&self.published.as_ref()?.comment, &self.slot)
    }

    fn stage(&self) -> Option<Stage> {
        self.recorded().map(|record| record.stage)
    }

    pub(super) async fn record(&self, connection: &mut Replication, stage: Stage) -> Result<()> {
        let Some(membership) = self.membership().filter(|_| self.can_record()) else { return Ok(()) };
        connection.execute(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", record::LOCK)).await?;
        let (name, mut comment) = (literal(&self.publication), String::new());
        let read = format!("SELECT obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = {name}");
        connection.query(&read, Replication::SILENCE, |row| comment.extend(row[0])).await?;
        let record = Record { membership, stage };
        connection
            .execute(&format!("{}; COMMIT", record::rewrite(&self.publication, &comment, &self.slot, Some(record))))
            .await
    }
}
