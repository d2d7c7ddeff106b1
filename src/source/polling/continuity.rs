//! Whether what was learnt of the table on other backends holds on this one.
//!
//! A floor holds for one table in one life of the server: a crash, a failover or a TRUNCATE can turn the sequence back,
//! or make delivered rows pending again. A pooler hides the reconnect that would tell us, but not the new backend.

use std::collections::HashMap;
use std::time::SystemTime;

use crate::error::Result;
use crate::postgres::Connection;

const MAX_BACKENDS: usize = 1000;

#[derive(Default)]
pub struct Continuity {
    incarnation: String,
    /// By process id, with the server's time when each was first seen.
    backends: HashMap<i32, SystemTime>,
}

impl Continuity {
    /// `incarnation` names the server's start and the table's file.
    pub async fn holds(
        &mut self,
        connection: &Connection,
        backend: i32,
        incarnation: &str,
        now: SystemTime,
    ) -> Result<bool> {
        let mut holds = self.incarnation == incarnation;
        if holds && !self.backends.contains_key(&backend) {
            let (pids, times): (Vec<i32>, Vec<SystemTime>) = self.backends.iter().unzip();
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
