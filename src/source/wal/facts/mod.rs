//! What the catalogue says of a table, its publication and its slot.

mod checks;

use serde::Deserialize;

use super::pgoutput::{Column, Lsn};
use super::{Layout, Replication, Streamed};
use crate::error::{Code, Error, Result};
use crate::postgres::{Connection, Database, Profile, identifier};

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub oid: u32,
    pub schema: String,
    pub table: String,
    pub slot: String,
    pub publication: String,
    logged: bool,
    pub version: i32,
    wal_level: String,
    /// Whether `track_commit_timestamp` is on.
    pub commit_times: bool,
    role: String,
    pub readable: bool,
    row_security: bool,
    any_standby_counts: bool,
    /// That have the table in them, if its own is missing.
    other_publications: Vec<String>,
    /// With their types, and for a domain the type that it is over.
    pub columns: Vec<(String, u32)>,
    generated: Vec<String>,
    pub published: Option<Published>,
    pub held: Option<Held>,
    pub backfill_slot: String,
    backfilling: bool,
    /// The slot, or that of a backfill, is waiting for transactions to end before it begins.
    pub making: bool,
    /// How far the WAL has been flushed.
    pub position: Lsn,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    inserts: bool,
    via_root: bool,
    pub covers: bool,
    columns: Option<Vec<String>>,
    row_filter: Option<String>,
    /// The oids of what puts the table in the publication. They change when it leaves and comes back.
    memberships: Vec<u32>,
    pub owned: bool,
    pub comment: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    usable: bool,
    active: bool,
    two_phase: bool,
    pub invalid: bool,
    pub confirmed: Lsn,
    pub retained_bytes: Option<i64>,
    pub lag_bytes: Option<i64>,
}

pub async fn inspect(connection: &Connection, slot: &Option<String>, publication: &Option<String>) -> Result<Facts> {
    let row = connection.query_one(include_str!("inspect.sql"), &[slot, publication]).await?;
    serde_json::from_value(row.get(0)).map_err(|cause| Error::caused(Code::Internal, "The catalogue's answer", cause))
}

pub async fn look(database: &Database, source: &Streamed) -> Result<Facts> {
    let connection = database.connect(Profile::Catalogue).await?;
    connection.transaction(inspect(&connection, &source.slot, &source.publication)).await.map_err(|error| {
        match error.code {
            Code::SchemaMissing => Error::new(
                Code::InvalidOption,
                format!("source.table names {}, which does not exist", database.table.qualified("")),
            ),
            _ => error,
        }
    })
}

impl Facts {
    pub fn type_of(&self, name: &str) -> Option<u32> {
        self.columns.iter().find(|(column, _)| column == name).map(|&(_, oid)| oid)
    }

    pub fn membership(&self) -> Option<u32> {
        self.published.as_ref()?.memberships.first().copied()
    }

    /// Whether the table has been out of its publication since it had that membership.
    pub fn has_left(&self, membership: Option<u32>) -> bool {
        membership.zip(self.published.as_ref()).is_some_and(|(then, now)| !now.memberships.contains(&then))
    }

    /// The condition for a row that a backfill sends.
    pub fn unsent(&self, source: &Streamed) -> String {
        let filter = self.published.as_ref().and_then(|published| published.row_filter.as_deref());
        format!("{} AND ({})", source.columns.unprocessed(), filter.unwrap_or("true"))
    }

    /// How far whoever has the slot has sent all that there is.
    pub fn streamed_until(&self) -> Lsn {
        self.held.as_ref().filter(|_| !self.backfilling).map_or(0, |held| held.confirmed)
    }

    pub fn is_taken(&self) -> bool {
        self.backfilling || self.held.as_ref().is_some_and(|held| held.active)
    }

    pub fn qualified(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.table))
    }

    pub fn layout(&self, source: &Streamed) -> Result<Layout> {
        let columns: Vec<_> =
            self.columns.iter().map(|(name, type_oid)| Column { name, type_oid: *type_oid }).collect();
        Layout::new(&self.table, &source.columns, &columns)
    }

    /// `columns` narrows what is streamed.
    pub async fn publish(&self, connection: &mut Replication, columns: &str) -> Result<()> {
        // With updates or deletes in it, a table without a replica identity would refuse those.
        let options = "WITH (publish = 'insert', publish_via_partition_root = true)";
        let sql = format!(
            "CREATE PUBLICATION {} FOR TABLE {}{columns} {options}",
            identifier(&self.publication),
            self.qualified()
        );
        connection.execute(&sql).await.map_err(|error| match error.has_state("42501") {
            true => Error::new(
                Code::PermissionDenied,
                format!("This role may not create the publication. As the table's owner, run: {sql};"),
            ),
            false => error,
        })
    }
}
