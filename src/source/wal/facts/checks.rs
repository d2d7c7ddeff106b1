//! What keeps a table from being streamed, and the statement that mends it.

use std::collections::BTreeSet;

use tokio_postgres::types::Type;

use super::{Facts, Held, Published};
use crate::error::{Code, Error, Result};
use crate::postgres::identifier;
use crate::source::wal::{Columns, Streamed};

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
}
