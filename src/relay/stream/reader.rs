//! One replication connection, from the slot's position until it fails or the relay stops.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::Progress;
use super::sender::Sender;
use crate::config::Ordering;
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::net::silence;
use crate::relay::run::Run;
use crate::source::wal::backfill::Backfill;
use crate::source::wal::facts::{Facts, look};
use crate::source::wal::pgoutput::{Change, Lsn, decode};
use crate::source::wal::slot::Opened;
use crate::source::wal::{Domains, Layout, Replication, Streamed, lost};

/// How often to look for retries that have become due.
const TICK: Duration = Duration::from_millis(100);
const PING_INTERVAL: Duration = Duration::from_secs(2);

pub struct Reader<'a> {
    run: &'a Arc<Run>,
    source: &'a Streamed,
    connection: Replication,
    facts: Facts,
    sender: Sender,
    /// By oid: the table's columns as of the rows that follow. A table that has taken over its name counts too.
    layouts: HashMap<u32, Layout>,
    domains: Domains,
    committed_at_ms: i64,
    confirmed: (Lsn, Instant),
    heard_at: Instant,
    /// How many connections have gone silent since one last caught up.
    silences: &'a mut u32,
}

impl<'a> Reader<'a> {
    pub async fn read(
        run: &'a Arc<Run>,
        source: &'a Streamed,
        Opened { connection, facts, backfill, .. }: Opened,
        silences: &'a mut u32,
    ) -> Result<()> {
        let (sender, now) = (Sender::new(run.clone(), source.columns.aggregate_id.is_some()), Instant::now());
        let mut reader = Self {
            run,
            source,
            connection,
            facts,
            sender,
            layouts: HashMap::new(),
            domains: Domains::default(),
            committed_at_ms: 0,
            confirmed: (0, now),
            heard_at: now,
            silences,
        };
        if backfill {
            let Some(backfilled) = run.winding_down.run_until_cancelled(reader.backfill()).await else { return Ok(()) };
            backfilled?;
        }
        // A keepalive may give a position from before the slot's, and some minor versions move the slot back to it.
        reader.sender.window.commit(reader.facts.held.as_ref().map_or(0, |held| held.confirmed));
        let streamed = run.dispatcher.abandon.run_until_cancelled(reader.stream()).await.unwrap_or(Ok(()));
        let _ = reader.connection.confirm(reader.sender.window.safe(), false).await;
        if streamed.is_ok() {
            reader.report(false);
            reader.connection.close().await;
        }
        streamed
    }

    async fn backfill(&mut self) -> Result<()> {
        let mut backfill = Backfill::begin(&self.facts, self.source, &mut self.connection).await?;
        while backfill.has_more() || self.sender.window.len() > 0 {
            if backfill.has_more() && self.sender.window.has_room() {
                backfill.fetch(&mut self.connection).await?.into_iter().for_each(|event| self.push(event, 0));
            } else if let Ok(returned) = tokio::time::timeout(TICK, self.sender.returned()).await {
                self.sender.settle(returned);
            }
            // The server ends a session that is idle, so that a frozen relay does not keep the others out.
            if self.heard_at.elapsed() > PING_INTERVAL {
                self.connection.query("SELECT", Replication::SILENCE, |_| {}).await?;
                self.heard_at = Instant::now();
            }
            while let Some(returned) = self.sender.returned().now_or_never() {
                self.sender.settle(returned);
            }
            self.sender.send(false);
            self.report(!backfill.has_more() || !self.sender.window.has_room());
        }
        backfill.end(&self.facts, &mut self.connection).await
    }

    async fn stream(&mut self) -> Result<()> {
        let run = self.run;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.heard_at = Instant::now();
        // A stop reads up to what had committed by then. If that takes too long, it only finishes the transactions
        // that it has begun to send, so that its successor repeats nothing.
        let mut last_pass = std::pin::pin!(run.stopping.cancelled().then(|()| look(&run.database, self.source)).fuse());
        let mut until = None;
        loop {
            let window = &self.sender.window;
            let winding_down = run.winding_down.is_cancelled();
            let read_enough =
                !window.is_partly_sent() && (winding_down || until.is_some_and(|until| window.reached() >= until));
            let reading = window.has_room() && !read_enough;
            if !reading
                && run.stopping.is_cancelled()
                && (window.is_quiet(winding_down) || self.sender.outage.is_some())
            {
                return Ok(());
            }
            tokio::select! {
                returned = self.sender.returned() => self.sender.settle(returned),
                message = self.connection.next(), if reading => self.take_in(message?).await?,
                facts = &mut last_pass => {
                    until = Some(facts.map_or(0, |facts| facts.position));
                    self.confirm(true).await?;
                }
                _ = ticks.tick() => {
                    if !reading {
                        self.heard_at = Instant::now();
                    }
                    self.keep_in_touch().await?;
                }
            }
            self.sender.send(winding_down);
        }
    }

    /// Takes in a message, and whatever else has arrived with it.
    async fn take_in(&mut self, first: bytes::BytesMut) -> Result<()> {
        self.heard_at = Instant::now();
        let mut next = Some(Ok(first));
        for count in 1.. {
            let Some(message) = next else { break };
            let (message, window) = (message?, &mut self.sender.window);
            match decode(&message)
                .ok_or_else(|| Error::new(Code::Internal, "The WAL stream has a malformed message"))?
            {
                Change::Begin { committed_at_ms, .. } => {
                    self.committed_at_ms = committed_at_ms;
                    window.begin();
                }
                Change::Commit { end } => window.commit(end),
                Change::Keepalive { sent, reply_now } => {
                    window.idle_until(sent);
                    if reply_now {
                        self.confirm(false).await?;
                    }
                }
                Change::Type { oid, schema, name } => self.domains.learn(oid, schema, name),
                Change::Relation { oid, schema, name, mut columns } => {
                    self.domains.resolve(&mut columns);
                    if oid == self.facts.oid || (schema, name) == (&self.facts.schema, &self.facts.table) {
                        self.layouts.insert(oid, Layout::new(&self.facts.table, &self.source.columns, &columns)?);
                    }
                }
                Change::Insert { at, oid, values } => {
                    if let Some(layout) = self.layouts.get(&oid) {
                        self.push(layout.event(&values, self.committed_at_ms), at);
                    }
                }
                Change::Other => {}
            }
            let more = count < self.run.batch_size && self.sender.window.has_room();
            next = more.then(|| self.connection.next().now_or_never()).flatten();
        }
        Ok(())
    }

    fn push(&mut self, mut event: Event, at: Lsn) {
        if event.id.is_empty() {
            event.defect = Some(Error::new(Code::Unsendable, "its id is null"));
            event.id = format!("null@{at:X}");
        }
        if !self.source.skip.contains(&event.id) {
            self.sender.window.push(event, self.run.rules.ordering == Ordering::Aggregate);
        }
    }

    /// It goes on while the window is full and nothing is read, or the server would give us up.
    async fn keep_in_touch(&mut self) -> Result<()> {
        if self.sender.window.reached() >= self.facts.position {
            *self.silences = 0;
        }
        // Before version 16 the server says nothing while it steps over the rewrite of a large table, however long
        // that takes, and each new connection starts on it again.
        let patience = Replication::SILENCE * 2u32.pow((*self.silences).min(8));
        if self.heard_at.elapsed() > patience {
            *self.silences += 1;
            return Err(lost(silence(patience)));
        }
        let awaited = self.run.stopping.is_cancelled() || self.run.progress.receiver_count() > 0;
        let ping = awaited || self.confirmed.1.elapsed() >= PING_INTERVAL;
        if ping || self.sender.window.safe() > self.confirmed.0 {
            self.confirm(ping).await?;
        }
        self.report(!self.sender.window.has_room());
        Ok(())
    }

    async fn confirm(&mut self, ping: bool) -> Result<()> {
        self.confirmed = (self.sender.window.safe(), if ping { Instant::now() } else { self.confirmed.1 });
        self.connection.confirm(self.confirmed.0, ping).await
    }

    /// `stalled` says that nothing more is read until something has been delivered.
    fn report(&self, stalled: bool) {
        let window = &self.sender.window;
        let stuck = window.stuck();
        let blocked = stalled && !stuck.is_empty() && window.is_quiet(false);
        let settled_until = if blocked { Lsn::MAX } else { window.settled() };
        self.run.monitor.update_wal(|wal| wal.stuck = stuck);
        self.run.progress.send_replace(Progress {
            settled_until,
            remaining: window.len(),
            outage: self.sender.outage.clone(),
            ..Progress::default()
        });
    }
}
