//! The relay's background chores. None of them holds a lane or delays a pass.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Ring;
use super::run::Run;
use crate::error::{Code, Result};
use crate::postgres::Profile;
use crate::source::polling::upkeep::{self, Purge};
use crate::source::polling::{LEASE, renew_leases};

const CHORE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a drain, which may be all that ever runs, spends on purging.
const DRAIN_PURGE_TIME: Duration = Duration::from_secs(2);

pub async fn keep_leases(run: &Run) {
    loop {
        sleep(LEASE / 4).await;
        let leased = run.stragglers.leased();
        if !leased.is_empty() {
            report(run, async { renew_leases(&run.database.connect(Profile::Queue).await?, &leased).await }.await);
        }
    }
}

pub async fn keep_sweeping(run: &Run) {
    let mut rest = CHORE_INTERVAL;
    loop {
        sleep(rest).await;
        let began = Instant::now();
        report(run, sweep(run).await);
        // It steps over all that the floor spares the passes, so it gets a hundredth of the time.
        rest = (began.elapsed() * 100).clamp(CHORE_INTERVAL, CHORE_INTERVAL * 12);
    }
}

pub async fn sweep(run: &Run) -> Result<()> {
    let floors = run.scanner.lock().await.floors();
    if upkeep::sweep(&run.database, floors).await? {
        run.scanner.lock().await.forget_floor();
        run.alarm.ring(Ring::LOOK);
    }
    Ok(())
}

pub async fn keep_purging(run: &Run) {
    loop {
        report(run, purge(run, None).await);
        sleep(CHORE_INTERVAL).await;
    }
}

pub async fn purge_after_drain(run: &Run) {
    report(run, purge(run, Some(Instant::now() + DRAIN_PURGE_TIME)).await);
}

async fn purge(run: &Run, until: Option<Instant>) -> Result<()> {
    let mut purge = Purge::default();
    loop {
        let began = Instant::now();
        if !purge.next_batch(&run.database).await? || until.is_some_and(|until| began > until) {
            return Ok(());
        }
        // A third of one connection's time deletes faster than any broker takes events.
        sleep(began.elapsed() * 2).await;
    }
}

/// The poller reports what is wrong with the database as a whole.
fn report(run: &Run, outcome: Result<()>) {
    if let Some(error) = outcome.err().filter(|error| matches!(error.code, Code::DatabaseError | Code::Internal)) {
        run.monitor.warn(&error);
    }
}
