//! Hears of commits to the outbox table from the WAL, whoever made them. It only wakes the relay: the rows stay the
//! truth, so its slot is temporary, and nothing is lost when it is.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::facts::inspect;
use super::pgoutput::{Change, decode};
use super::{Replication, lost};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::net::silence;
use crate::postgres::{Database, Lock, Profile, identifier};

const FEEDBACK_INTERVAL: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const VISIBILITY: Backoff = Backoff::from_millis(1, 50);
/// Under load, commits are gathered for this long, so that one snapshot serves them all.
const GATHERING: Duration = Duration::from_millis(5);

pub struct Listener {
    connection: Replication,
    publication: String,
}

impl Listener {
    /// Checks the server and the role, and makes the publication if it is missing.
    pub async fn connect(database: &Database) -> Result<Self> {
        let guard = database.connect(Profile::Operator).await?;
        let (_, (), facts) =
            futures_util::try_join!(guard.begin(), guard.lock(Lock::Slot), inspect(&guard, &None, &None))?;
        facts.check_server()?;
        let mut connection = Replication::connect(database.server()).await?;
        if facts.published.is_none() {
            // The payloads are of no use here, and from version 15 they can be left out.
            facts.publish(&mut connection, if facts.version >= 150_000 { " (id)" } else { "" }).await?;
        } else if facts.published.as_ref().is_some_and(|published| published.covers) {
            facts.check_publication()?;
        } else {
            // The table was dropped and made again.
            connection
                .execute(&format!(
                    "ALTER PUBLICATION {} ADD TABLE {}",
                    identifier(&facts.publication),
                    facts.qualified()
                ))
                .await?;
        }
        guard.commit().await.map(|()| Self { connection, publication: facts.publication })
    }

    /// Making the slot waits for the transactions that are running. Resolves to false if those took too long.
    pub async fn subscribe(&mut self) -> Result<bool> {
        // A session that waits for a lock does not notice that we have left, and would keep its slot.
        self.connection.execute("SET lock_timeout = '5s'").await?;
        let slot = format!("outbox_relay_wake_{}", Uuid::new_v4().simple());
        let create = format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT");
        match self.connection.execute(&create).await {
            Err(error) if error.has_state("55P03") => Ok(false),
            Err(error) => Err(error),
            Ok(()) => self.connection.start(&slot, &self.publication).await.map(|()| true),
        }
    }

    /// Calls `wake` for each commit once it can be seen. Ends only with a failure.
    pub async fn listen(mut self, database: &Database, wake: impl Fn()) -> Error {
        let (committed, commits) = mpsc::unbounded_channel();
        let ended = tokio::select! {
            ended = self.read(committed) => ended,
            ended = await_visibility(database, commits, wake) => ended,
            ended = watch_server(database) => ended,
        };
        ended.err().unwrap_or_else(|| lost("the stream ended"))
    }

    async fn read(&mut self, committed: mpsc::UnboundedSender<u32>) -> Result<()> {
        let (mut reached, mut writer, mut xid) = (0, None, 0);
        let (mut heard_at, mut confirmed_at) = (Instant::now(), Instant::now());
        loop {
            if let Ok(message) = timeout(FEEDBACK_INTERVAL, self.connection.next()).await {
                heard_at = Instant::now();
                match decode(&message?) {
                    Some(Change::Begin { xid: begun, .. }) => xid = begun,
                    Some(Change::Insert { .. }) => writer = Some(xid),
                    Some(Change::Commit { end }) => {
                        reached = end;
                        let _ = writer.take().map(|xid| committed.send(xid));
                    }
                    Some(Change::Keepalive { sent, reply_now }) => {
                        reached = sent;
                        if reply_now {
                            self.connection.confirm(reached, false).await?;
                        }
                    }
                    _ => {}
                }
            }
            if heard_at.elapsed() > Replication::SILENCE {
                return Err(lost(silence(Replication::SILENCE)));
            }
            if confirmed_at.elapsed() >= FEEDBACK_INTERVAL {
                confirmed_at = Instant::now();
                self.connection.confirm(reached, true).await?;
            }
        }
    }
}

/// A setting that rules listening out can be made at any time.
async fn watch_server(database: &Database) -> Result<()> {
    loop {
        sleep(WATCH_INTERVAL).await;
        let connection = database.connect(Profile::Catalogue).await?;
        connection.transaction(inspect(&connection, &None, &None)).await?.check_server()?;
    }
}

/// A commit is in the WAL before other sessions can see it: for a moment, or for as long as a synchronous standby
/// takes to answer.
async fn await_visibility(
    database: &Database,
    mut commits: mpsc::UnboundedReceiver<u32>,
    wake: impl Fn(),
) -> Result<()> {
    let (mut unseen, mut misses) = (Vec::new(), 0);
    loop {
        if unseen.is_empty() {
            commits.recv_many(&mut unseen, usize::MAX).await;
        } else {
            let _ = timeout(VISIBILITY.after(misses), commits.recv_many(&mut unseen, usize::MAX)).await;
        }
        let snapshot =
            database.connect(Profile::Queue).await?.query_one("SELECT pg_current_snapshot()::text", &[]).await?;
        let (snapshot, asked) = (Snapshot::parse(snapshot.get(0)), unseen.len());
        unseen.retain(|&xid| snapshot.hides(xid));
        (unseen.len()..asked).for_each(|_| wake());
        misses = if unseen.is_empty() { 0 } else { misses + 1 };
        if asked > 2 {
            sleep(GATHERING).await;
        }
    }
}

/// With its transaction ids cut to the 32 bits that the WAL has.
struct Snapshot {
    next: u32,
    running: Vec<u32>,
}

impl Snapshot {
    /// From `xmin:xmax:running,running`.
    fn parse(text: &str) -> Self {
        let mut ids = text.split([':', ',']).filter_map(|id| id.parse::<u64>().ok()).map(|id| id as u32).skip(1);
        Self { next: ids.next().unwrap_or_default(), running: ids.collect() }
    }

    fn hides(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.next) as i32 >= 0 || self.running.contains(&xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_hides_what_is_running_or_newer_across_a_wraparound() {
        let snapshot = Snapshot::parse("4294967290:4294967301:4294967290,4294967299");
        let hidden = [4_294_967_289, 4_294_967_290, 4_294_967_295, 3, 4, 5].map(|xid| snapshot.hides(xid));
        assert_eq!(hidden, [false, true, false, true, false, true]);
    }
}
