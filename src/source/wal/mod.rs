//! Logical replication, with pgoutput.

pub mod backfill;
pub mod facts;
mod layout;
pub mod pgoutput;
pub mod record;
mod replication;
pub mod slot;
pub mod wake;

use serde::Deserialize;

pub use layout::{Columns, Domains, Layout};
pub use replication::{Replication, lost};

use crate::postgres::{Database, Table};

/// An insert-only table whose rows are streamed as events.
#[derive(Clone, Deserialize)]
pub struct Streamed {
    pub schema: Option<String>,
    pub table: String,
    pub columns: Columns,
    pub slot: Option<String>,
    pub publication: Option<String>,
    pub backfill: bool,
    /// The ids of events that are never sent.
    pub skip: std::collections::HashSet<String>,
}

impl Streamed {
    /// The streamed table, on the server of `outbox`.
    pub fn database(&self, outbox: &Database, max_connections: usize) -> Database {
        let table = Table { schema: self.schema.clone(), name: self.table.clone() };
        Database::new(outbox.server().clone(), table.into(), max_connections)
    }
}
