//! The schema's versions, as steps that `migrate` runs or prints, and the check that the code can run on it.

use futures_util::try_join;

use super::{Connection, Table};
use crate::error::{Code, Error, Result};

/// The schema that this code needs.
pub const VERSION: i32 = 1;

pub enum Step {
    /// Runs in a transaction. It may take a lock that stops writers, if only for a moment.
    Script(&'static str),
    /// On a table that is in use it is built concurrently, outside any transaction.
    Index { suffix: &'static str, definition: &'static str },
    /// Records that the schema is at this version, and the oldest version whose code can still run on it.
    Reached { version: i32, oldest_code: i32 },
}

/// Where a migration starts from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Nothing,
    ClassicTable,
    /// Version 0 is an adoption that was interrupted.
    Version(i32),
}

/// A new table is a classic one that is adopted at once, so there is one route to the schema.
/// Steps that have been released never change; a later version adds its own to the end.
pub fn steps(start: Start) -> Vec<Step> {
    use Step::{Index, Reached, Script};
    let mut steps = Vec::new();
    if start == Start::Nothing {
        steps.push(Script(include_str!("migrations/001_classic_table.sql")));
    }
    if !matches!(start, Start::Version(_)) {
        steps.push(Script(include_str!("migrations/001_columns.sql")));
    }
    if !matches!(start, Start::Version(1..)) {
        steps.extend([
            Script(match start {
                Start::Nothing => include_str!("migrations/001_retention.sql"),
                _ => include_str!("migrations/001_numbering.sql"),
            }),
            Script(include_str!("migrations/001_inbox.sql")),
            Script(include_str!("migrations/001_relays.sql")),
            Index { suffix: "relay_ready", definition: "(({lane}), seq) WHERE {ready}" },
            Index { suffix: "relay_parked", definition: "({key}, retry_at, seq) WHERE {parked}" },
            Index { suffix: "relay_failed", definition: "(retry_at) WHERE {failed}" },
            Index { suffix: "relay_later", definition: "(deliver_at, seq) WHERE {scheduled}" },
            Index { suffix: "relay_sent", definition: "(processed_at) WHERE processed_at IS NOT NULL" },
            Index { suffix: "relay_cause", definition: "(inbox_queue, inbox_message_id, seq) WHERE {caused}" },
            Reached { version: 1, oldest_code: 1 },
        ]);
    }
    steps
}

impl Step {
    /// Its SQL templates, each to be sent by itself.
    pub fn statements(&self, in_use: bool) -> Vec<String> {
        match self {
            Self::Script(script) => vec![(*script).into()],
            // An interrupted concurrent build leaves an invalid index behind.
            Self::Index { suffix, definition } if in_use => vec![
                format!("DROP INDEX CONCURRENTLY IF EXISTS {{qualified:{suffix}}};"),
                format!("CREATE INDEX CONCURRENTLY {{name:{suffix}}} ON {{outbox}} {definition};"),
            ],
            Self::Index { suffix, definition } => {
                vec![format!("CREATE INDEX {{name:{suffix}}} ON {{outbox}} {definition};")]
            }
            Self::Reached { version, oldest_code } => vec![format!(
                "ALTER TABLE {{meta}} ALTER version SET DEFAULT {version}, ALTER oldest_code SET DEFAULT {oldest_code};\n\
                 UPDATE {{meta}} SET version = DEFAULT, oldest_code = DEFAULT;"
            )],
        }
    }
}

/// The migration as a script for another tool.
pub fn script(table: &Table, adopt: bool) -> String {
    let (start, heading) = match adopt {
        true => {
            (Start::ClassicTable, "-- Run each statement by itself: these indexes cannot be built in a transaction.\n")
        }
        false => (Start::Nothing, "-- Run this in one transaction.\n"),
    };
    let mut script = heading.to_owned();
    if table.schema.is_some() && !adopt {
        script += &table.render("CREATE SCHEMA IF NOT EXISTS {schema};");
    }
    for step in steps(start) {
        let sql = step.statements(adopt).join("\n");
        script += &table.render(&match step {
            // Without a time-out, writers would queue behind the ALTER while it waits for a long transaction.
            Step::Script(_) if adopt => format!("\nBEGIN;\nSET LOCAL lock_timeout = '1s';\n{sql}COMMIT;"),
            _ => format!("\n{sql}"),
        });
    }
    script
}

pub fn check_versions(table: &Table, version: i32, oldest_code: i32) -> Result<()> {
    let name = table.qualified("");
    if oldest_code > VERSION {
        let what =
            format!("{name} is at schema version {version}, which needs code for {oldest_code}; this is for {VERSION}");
        return Err(Error::new(Code::SchemaTooNew, what));
    }
    if version < VERSION {
        return Err(Error::new(Code::SchemaOutdated, format!("{name} is at schema version {version}, not {VERSION}")));
    }
    Ok(())
}

/// The schema's version and the oldest code that it serves. It must run in a transaction.
pub async fn versions(connection: &Connection) -> Result<(i32, i32)> {
    const READ: &str = "SELECT version, oldest_code FROM {meta}";
    let row = match connection.query(READ, &[]).await?.pop() {
        Some(row) => row,
        None => {
            let restore = connection.script("INSERT INTO {meta} DEFAULT VALUES ON CONFLICT DO NOTHING");
            try_join!(restore, connection.query_one(READ, &[]))?.1
        }
    };
    Ok((row.get(0), row.get(1)))
}

/// Checks that the table is there and that this code can run on it. It must run in a transaction.
pub async fn verify(connection: &Connection, table: &Table) -> Result<()> {
    let names = [table.qualified(""), table.qualified("_meta")];
    let found = connection.query_one(include_str!("locate.sql"), &[&names[0], &names[1]]).await?;
    match (found.get::<_, Option<&str>>("schema"), found.get("ours")) {
        (None, _) => Err(Error::new(Code::SchemaMissing, format!("The table {} does not exist", names[0]))),
        (_, false) => Err(Error::new(Code::SchemaOutdated, format!("The table {} has not been adopted yet", names[0]))),
        (_, true) => versions(connection).await.and_then(|(version, oldest)| check_versions(table, version, oldest)),
    }
}
