//! Whether what was learnt of the table on other backends holds on this one.
//!
//! A floor holds for one table in one life of the server: a crash, a failover, a TRUNCATE or an operator can turn the
//! sequence back, or make delivered rows pending again. A pooler hides the reconnect that would tell us, but not the
//! new backend.

use std::collections::HashMap;
use std::time::SystemTime;

use tokio_postgres::Row;

use crate::error::Result;
use crate::postgres::Connection;

const MAX_BACKENDS: usize = 1000;

/// Its process id, and the port that it was reached from, which tells it from a later one with that id.
type Backend = (i32, Option<i32>);

#[derive(Default)]
pub struct Continuity {
    /// The server's start, and the files of the table and of its sequence.
    incarnation: String,
    /// With the server's time when each was first seen.
    backends: HashMap<Backend, SystemTime>,
}

impl Continuity {
    /// `locked` is the row of `lock_ready.sql`, and `highest_seen` is from before that.
    pub async fn holds(&mut self, connection: &Connection, locked: &Row, highest_seen: i64) -> Result<bool> {
        let (backend, now): (Backend, _) = ((locked.get(4), locked.get(5)), locked.get(6));
        let (incarnation, drawn): (&str, Option<i64>) = (locked.get(7), locked.get(8));
        let mut holds = self.incarnation == incarnation && drawn.is_none_or(|drawn| drawn >= highest_seen);
        if holds && !self.backends.contains_key(&backend) {
            let (pids, times): (Vec<i32>, Vec<SystemTime>) =
                self.backends.iter().map(|(&(pid, _), &seen_at)| (pid, seen_at)).unzip();
            holds = pids.len() < MAX_BACKENDS
                && connection.execute(include_str!("survivors.sql"), &[&pids, &times]).await? > 0;
        }
        if !holds {
            *self = Self { incarnation: incarnation.into(), ..Self::default() };
        }
        self.backends.entry(backend).or_insert(now);
        Ok(holds)
    }
}
