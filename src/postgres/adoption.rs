//! Whether an existing table is a classic outbox that can be adopted.

use super::{Connection, Table};
use crate::error::{Code, Error, Result, printable};

const TEXT: &[&str] = &["text", "character varying"];
const TIME: &[&str] = &["timestamp with time zone"];
/// Name, acceptable types, and whether it must be NOT NULL.
const CLASSIC: [(&str, &[&str], bool); 7] = [
    ("id", &["uuid"], true),
    ("aggregate_type", TEXT, true),
    ("aggregate_id", TEXT, true),
    ("type", TEXT, true),
    ("payload", &["jsonb"], true),
    ("created_at", TIME, false),
    ("processed_at", TIME, false),
];

struct Column {
    name: String,
    sql_type: String,
    not_null: bool,
    has_default: bool,
    unique: bool,
}

pub async fn check_shape(connection: &Connection, table: &Table) -> Result<()> {
    let columns = connection.query(include_str!("columns.sql"), &[]).await?;
    let columns: Vec<_> = columns
        .iter()
        .map(|row| Column {
            name: row.get(0),
            sql_type: row.get(1),
            not_null: row.get(2),
            has_default: row.get(3),
            unique: row.get(4),
        })
        .collect();
    let mut differences = differences(&columns);

    let plain = "SELECT FROM pg_class WHERE oid = {regclass} AND relkind = 'r' AND NOT relhassubclass";
    if connection.execute(plain, &[]).await? == 0 {
        differences.push("it is partitioned, or not a plain table".into());
    }
    if differences.is_empty() {
        return Ok(());
    }
    let what = format!("{} exists, but is not a classic outbox table: {}", table.qualified(""), differences.join("; "));
    Err(Error::new(Code::TableMismatch, what))
}

fn differences(columns: &[Column]) -> Vec<String> {
    let mut found = Vec::new();
    for (name, types, required) in CLASSIC {
        found.extend(match columns.iter().find(|column| column.name == name) {
            None => Some(format!("{name} ({}) is missing", types[0])),
            Some(column) if !types.contains(&column.sql_type.as_str()) => {
                Some(format!("{name} is {}, not {}", column.sql_type, types[0]))
            }
            Some(column) if required && !column.not_null => Some(format!("{name} must be NOT NULL")),
            Some(column) if name == "id" && !column.unique => Some("id must be the primary key".into()),
            Some(column) if name == "processed_at" && (column.not_null || column.has_default) => {
                Some("processed_at must be null in a new row".into())
            }
            Some(column) if name == "created_at" && !column.has_default => {
                Some("created_at needs DEFAULT now()".into())
            }
            Some(_) => None,
        });
    }
    for column in columns.iter().filter(|column| CLASSIC.iter().all(|(name, ..)| *name != column.name)) {
        let name = printable(&column.name, 63);
        if include_str!("migrations/001_columns.sql").contains(&format!("ADD COLUMN {name} ")) {
            found.push(format!("{name} is the name of a column that the relay adds, so rename it"));
        } else if column.not_null && !column.has_default {
            found.push(format!("{name} is NOT NULL with no default, and enqueue does not fill it"));
        }
    }
    found
}
