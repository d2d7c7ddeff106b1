//! What the catalogue says of a table, its publication and its slot.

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
    pub columns: Vec<(String, u32)>,
    pub published: Option<Published>,
    pub held: Option<Held>,
    backfilling: bool,
    /// How far the WAL has been flushed.
    pub position: Lsn,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    inserts: bool,
    via_root: bool,
    covers: bool,
    /// It changes when the table leaves the publication and comes back.
    pub membership: u32,
    pub owned: bool,
    pub comment: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    usable: bool,
    active: bool,
    pub invalid: bool,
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
    pub fn check_server(&self) -> Result<()> {
        // From version 19 a logical slot raises the level by itself.
        if self.wal_level != "logical" && !(self.version >= 190_000 && self.wal_level == "replica") {
            let remedy = "As a superuser, run: ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL";
            return Err(Error::new(Code::WalUnavailable, format!("wal_level is {}. {remedy}", self.wal_level)));
        }
        match self.logged {
            true => Ok(()),
            false => Err(Error::new(
                Code::WalUnavailable,
                format!(
                    "{} is not a plain logged table, or has a partition or a child that is not, so the WAL would miss rows",
                    self.qualified()
                ),
            )),
        }
    }

    pub fn check(self, source: &Streamed) -> Result<Self> {
        self.check_server()?;
        self.layout(source)?;
        let mut unstreamed = [&source.columns.created_at, &source.columns.processed_at].into_iter().flatten();
        if let Some(name) = unstreamed.find(|name| self.columns.iter().all(|(column, _)| column != *name)) {
            return Err(Error::new(
                Code::InvalidOption,
                format!("source.columns names {name:?}, which {} does not have", self.qualified()),
            ));
        }
        match self.held.as_ref().is_none_or(|held| held.usable) {
            true => Ok(self),
            false => Err(Error::new(
                Code::InvalidOption,
                format!("The slot {} is not a pgoutput slot of this database", self.slot),
            )),
        }
    }

    pub fn check_publication(&self) -> Result<()> {
        let name = identifier(&self.publication);
        let mend = match &self.published {
            None => return Err(Error::new(Code::SlotLost, format!("The publication {name} has been dropped"))),
            Some(Published { inserts: false, .. }) => "SET (publish = 'insert')".into(),
            Some(Published { via_root: false, .. }) => "SET (publish_via_partition_root = true)".into(),
            Some(Published { covers: false, .. }) => format!("ADD TABLE {}", self.qualified()),
            Some(_) => return Ok(()),
        };
        let gap = "Rows inserted meanwhile are not in the stream; source.backfill sends them";
        Err(Error::new(
            Code::WalUnavailable,
            format!("The publication leaves out this table's inserts. Run: ALTER PUBLICATION {name} {mend}; {gap}"),
        ))
    }

    pub fn membership(&self) -> Option<u32> {
        self.published.as_ref().map(|published| published.membership)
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
