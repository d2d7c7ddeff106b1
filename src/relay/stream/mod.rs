//! Streams an insert-only table from the WAL.
//!
//! The slot is the only state. It moves past a transaction once the broker has confirmed all of its events and all
//! before them, so after a crash the next relay reads from there, and repeats what had been sent since.

mod reader;
mod sender;
mod window;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::reader::Reader;
use super::run::Run;
use super::stopped_during_drain;
use crate::backoff::OUTAGE;
use crate::error::{Code, Error, Result};
use crate::source::wal::Streamed;
use crate::source::wal::facts::{Facts, look};
use crate::source::wal::pgoutput::Lsn;
use crate::source::wal::slot::{self, Memory, Opened};

/// How often a relay that is standing by looks whether the slot is free.
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);
/// How long a drain waits for the relay that has the slot: longer than a frozen one keeps it.
const STANDBY_PATIENCE: Duration = Duration::from_secs(30);
const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// What a drain waits for.
#[derive(Clone, Default)]
pub struct Progress {
    /// Every event before this has been delivered, or has failed, or waits behind one that has.
    settled_until: Lsn,
    remaining: usize,
    outage: Option<Error>,
    /// Another connection has the slot.
    standing_by: bool,
    stopped: bool,
}

/// The connection that `start` has opened, until the streaming task takes it.
pub type First = Arc<Mutex<Option<Opened>>>;

pub async fn stream(run: Arc<Run>, source: Arc<Streamed>, first: First) {
    let (mut memory, mut failures, mut silences) = (Memory::default(), 0, 0);
    loop {
        let first = first.lock().take();
        let opened = match first {
            Some(opened) => Some(Ok(Some(opened))),
            None => run.stopping.run_until_cancelled(slot::open(&run.database, &source, memory)).await,
        };
        let outcome = match opened {
            None => return run.progress.send_modify(|progress| progress.stopped = true),
            Some(Ok(Some(opened))) => {
                memory = Memory { membership: opened.facts.membership(), broken_before: None };
                opened.notice.as_ref().inspect(|notice| run.monitor.warn(notice));
                set_streaming(&run, true);
                let position = opened.facts.position;
                let read = tokio::select! {
                    read = Reader::read(&run, &source, opened, &mut silences) => match read {
                        // What to do about it is for the next `open` to decide.
                        Err(error) if error.code == Code::SlotLost => {
                            memory.broken_before = Some(position);
                            Ok(())
                        }
                        read => read,
                    },
                    failure = watch(&run, &source, memory, &mut failures) => Err(failure),
                };
                run.monitor.update_wal(|wal| (wal.streaming, wal.stuck) = (false, Vec::new()));
                read.map(|()| OUTAGE.first)
            }
            Some(Ok(None)) => {
                set_streaming(&run, false);
                observe(&run, &source).await.map(|facts| {
                    let settled_until = facts.streamed_until();
                    run.progress.send_replace(Progress { settled_until, standing_by: true, ..Progress::default() });
                    STANDBY_INTERVAL
                })
            }
            Some(Err(error)) => Err(error),
        };
        let rest = outcome.unwrap_or_else(|error| {
            run.monitor.outage(&error);
            run.progress.send_replace(Progress { outage: Some(error), ..Progress::default() });
            failures += 1;
            OUTAGE.after(failures)
        });
        run.stopping.run_until_cancelled(sleep(rest)).await;
    }
}

fn set_streaming(run: &Run, streaming: bool) {
    run.monitor.database_recovered();
    run.monitor.update_wal(|wal| wal.streaming = streaming);
}

/// Ends the stream over what the stream itself does not show. One whose publication has lost the table merely has no
/// more rows, and a server that is shutting down waits for us to confirm all that it has sent.
async fn watch(run: &Run, source: &Streamed, memory: Memory, failures: &mut u32) -> Error {
    let mut was_away = false;
    loop {
        let check = |facts: Facts| facts.check_server().and(facts.check_publication()).map(|()| facts);
        was_away = match observe(run, source).await.map(check) {
            Ok(Err(error)) => return error,
            Ok(Ok(facts)) if facts.has_left(memory.membership) => {
                return Error::new(Code::SlotLost, "The table has been out of its publication for a time");
            }
            Err(error) if error.code == Code::DatabaseUnavailable && was_away => return error,
            Err(error) => error.code == Code::DatabaseUnavailable,
            Ok(Ok(_)) => false,
        };
        sleep(WATCH_INTERVAL).await;
        *failures = 0;
    }
}

/// Brings the health up to date.
async fn observe(run: &Run, source: &Streamed) -> Result<Facts> {
    let facts = look(&run.database, source).await?;
    run.monitor.update_wal(|wal| {
        wal.slot = Some(facts.slot.clone());
        (wal.retained_bytes, wal.lag_bytes) =
            facts.held.as_ref().map(|held| (held.retained_bytes, held.lag_bytes)).unwrap_or_default();
    });
    match run.dispatcher.sink.ready().await {
        // Whether it also takes events is for the next batch to say.
        Ok(()) if run.progress.borrow().remaining == 0 => run.monitor.broker_recovered(),
        Ok(()) => {}
        Err(error) => run.monitor.outage(&error),
    }
    Ok(facts)
}

/// Waits until the streaming task has been through all that has committed by now. Resolves to what it still holds.
pub async fn catch_up(run: &Run, source: &Streamed) -> Result<usize> {
    let (until, mut progress) = (look(&run.database, source).await?.position, run.progress.subscribe());
    let began = Instant::now();
    loop {
        if !progress.borrow().stopped {
            progress.changed().await.expect("the run holds the sender");
        }
        match &*progress.borrow() {
            Progress { outage: Some(error), .. } => return Err(error.clone()),
            Progress { settled_until, remaining, .. } if *settled_until >= until => return Ok(*remaining),
            Progress { stopped: true, .. } => return Err(stopped_during_drain()),
            Progress { standing_by: true, .. } if began.elapsed() > STANDBY_PATIENCE => {
                return Err(Error::new(
                    Code::WalUnavailable,
                    "Another connection has the slot, and has not caught up. See its health",
                ));
            }
            Progress { .. } => {}
        }
    }
}
