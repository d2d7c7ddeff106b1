//! What the catalogue says of a table, its publication and its slot.

use std::collections::BTreeSet;

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::pgoutput::{Column, Lsn};
use super::{Columns, Layout, Replication, Streamed};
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
    pub fn check_server(&self) -> Result<()> {
        // From version 19 a logical slot raises the level by itself.
        if self.wal_level != "logical" && !(self.version >= 190_000 && self.wal_level == "replica") {
            let remedy = "As a superuser, run: ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL";
            return Err(Error::new(Code::WalUnavailable, format!("wal_level is {}. {remedy}", self.wal_level)));
        }
        if self.any_standby_counts {
            let what = "synchronous_standby_names has a *, so PostgreSQL would take the relay for a standby, and release \
                        commits that no standby has. Name the standbys in it instead";
            return Err(Error::new(Code::WalUnavailable, what));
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

    /// Finds what is wrong without changing anything, so that a relay that is standing by shows it too.
    pub fn check(self, source: &Streamed) -> Result<Self> {
        self.check_server()?;
        self.check_columns(source)?;
        let Self { slot, publication, other_publications: others, .. } = &self;
        let what = match (&self.held, &self.published) {
            (Some(Held { usable: false, .. }), _) => format!("The slot {slot} is not a pgoutput slot of this database"),
            (Some(Held { two_phase: true, invalid: false, .. }), _) => format!(
                "The slot {slot} has two_phase, so it streams transactions that may yet be rolled back. For a copy \
                 without it, run: SELECT pg_copy_logical_replication_slot('{slot}', '{slot:.58}_copy'); then name \
                 the copy in source.slot, and drop the original"
            ),
            // What the slot holds can still be read, so this must not be taken for a loss.
            (Some(Held { invalid: false, .. }), None) if source.slot.is_some() && !others.is_empty() => format!(
                "The slot {slot} exists, but the publication {publication} does not. The table is in {others:?}: name the \
                 slot's in source.publication, or if that has been dropped, call relay.dropSlot()"
            ),
            (_, Some(published)) => {
                return self.check_publication().and(self.check_column_list(published, source)).map(|()| self);
            }
            (_, None) => return Ok(self),
        };
        Err(Error::new(Code::InvalidOption, what))
    }

    pub fn type_of(&self, name: &str) -> Option<u32> {
        self.columns.iter().find(|(column, _)| column == name).map(|&(_, oid)| oid)
    }

    fn check_columns(&self, source: &Streamed) -> Result<()> {
        let Columns { created_at, processed_at, .. } = &source.columns;
        let mut mapped = source.columns.streamed().into_iter().flatten().chain(created_at).chain(processed_at);
        if let Some(name) = mapped.find(|name| self.generated.contains(name)) {
            let what = format!("source.columns names {name:?}, but generated columns are not streamed");
            return Err(Error::new(Code::InvalidOption, what));
        }
        self.layout(source)?;
        let is_time = |oid| [Type::TIMESTAMPTZ, Type::TIMESTAMP, Type::DATE].iter().any(|time| time.oid() == oid);
        let (name, why) = match (created_at, processed_at) {
            (Some(name), _) | (_, Some(name)) if self.type_of(name).is_none() => (name, "does not have"),
            (Some(name), _) if !self.type_of(name).is_some_and(is_time) => {
                (name, "has, but not as a date or a timestamp")
            }
            _ => return Ok(()),
        };
        Err(Error::new(Code::InvalidOption, format!("source.columns names {name:?}, which {} {why}", self.qualified())))
    }

    fn check_column_list(&self, published: &Published, source: &Streamed) -> Result<()> {
        let Some(listed) = &published.columns else { return Ok(()) };
        let mapped = source.columns.streamed().into_iter().flatten();
        let missing: BTreeSet<_> = mapped.filter(|name| !listed.contains(name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let columns = listed.iter().chain(missing.clone()).map(|name| identifier(name)).collect::<Vec<_>>().join(", ");
        let filter = published.row_filter.as_ref().map(|filter| format!(" WHERE ({filter})")).unwrap_or_default();
        // SET TABLE would take the publication's other tables out of it.
        let (alter, table) = (format!("ALTER PUBLICATION {}", identifier(&self.publication)), self.qualified());
        let mend = format!("BEGIN; {alter} DROP TABLE {table}; {alter} ADD TABLE {table} ({columns}){filter}; COMMIT;");
        Err(Error::new(
            Code::WalUnavailable,
            format!("The publication leaves out the columns {missing:?}. Run: {mend}"),
        ))
    }

    pub fn check_backfill(&self) -> Result<()> {
        let (table, role) = (self.qualified(), identifier(&self.role));
        let what = if !self.readable {
            format!("A backfill reads the whole table. As its owner, run: GRANT SELECT ON {table} TO {role};")
        } else if self.row_security {
            format!(
                "A backfill would miss rows that row-level security hides. As a superuser, run: ALTER ROLE {role} BYPASSRLS;"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(Code::PermissionDenied, what))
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
