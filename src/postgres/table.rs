//! The names that SQL templates refer to, always quoted.

use crate::error::{Code, Error};

/// Aggregates are hashed into this many lanes. An index holds the number, so only a migration can change it.
pub const LANES: usize = 16;

/// An aggregate's identity. Two aggregates with one key would merely share their order.
const KEY: &str = "hashtextextended(aggregate_id, hashtext(aggregate_type))";
/// Our advisory locks are (the table's oid, this plus a number), which keeps clear of the app's own.
const LOCK_BASE: i32 = 0x6f62_7800;

/// What `{lane}` makes of a `{key}`.
pub fn lane_of(key: i64) -> i32 {
    (key & (LANES as i64 - 1)) as i32
}

#[derive(Clone, Copy)]
pub enum Lock {
    /// Held by whoever sends, parks or changes the events of a lane.
    Lane(i32),
    /// Held by whoever moves scheduled events into the order.
    Schedule,
    /// Held by whoever deletes or replays delivered events.
    History,
    /// Held by whoever changes a line of letters.
    Letters,
    /// Held by whoever sets up the table's publication and slot.
    Slot,
}

impl Lock {
    pub(super) fn number(self) -> i32 {
        match self {
            Self::Lane(lane) => lane,
            Self::Schedule => 100,
            Self::History => 101,
            Self::Letters => 102,
            Self::Slot => 103,
        }
    }
}

pub struct Table {
    pub schema: Option<String>,
    pub name: String,
}

impl Table {
    /// Fills in the `{placeholders}` and drops the comments. What is filled in is not read again, so no name can
    /// be taken for either.
    pub fn render(&self, template: &str) -> String {
        let mut sql = String::with_capacity(template.len() * 2);
        for mut line in template.lines().filter(|line| !line.trim_start().starts_with("--")) {
            while let Some((before, (name, after))) =
                line.split_once('{').and_then(|(a, b)| Some((a, b.split_once('}')?)))
            {
                sql += before;
                sql += &self.placeholder(name);
                line = after;
            }
            sql += line;
            sql += "\n";
        }
        sql
    }

    fn placeholder(&self, name: &str) -> String {
        match name {
            "outbox" => self.qualified(""),
            "meta" | "inbox" | "letters" | "crashes" | "relays" => self.qualified(&format!("_{name}")),
            "schema" => self.schema.as_deref().map(identifier).unwrap_or_default(),
            "regclass" => format!("{}::regclass", literal(&self.qualified(""))),
            "lock" => format!("{}::oid::int4, {LOCK_BASE}", self.placeholder("regclass")),
            "lock_base" => LOCK_BASE.to_string(),
            "brace" => "{".into(),
            "newline" => "\n".into(),
            "key" => KEY.into(),
            "lane" => format!("({KEY} & {})::int4", LANES - 1),
            // The predicates of the partial indexes. A query must repeat one to use its index.
            "ready" => "(processed_at IS NULL AND NOT parked AND retry_at IS NULL AND deliver_at IS NULL)".into(),
            "parked" => "(processed_at IS NULL AND parked)".into(),
            "failed" => "(processed_at IS NULL AND retry_at IS NOT NULL)".into(),
            "scheduled" => "(processed_at IS NULL AND deliver_at IS NOT NULL)".into(),
            "caused" => "(processed_at IS NULL AND inbox_queue IS NOT NULL)".into(),
            "delivered" => "processed_at = statement_timestamp(), parked = false, retry_at = NULL".into(),
            "event" => self.render(include_str!("event_columns.sql")),
            _ => match name.split_once(':') {
                Some(("name", suffix)) => identifier(&format!("{}_{suffix}", self.name)),
                Some(("literal", suffix)) => literal(&self.qualified(&format!("_{suffix}"))),
                Some(("qualified", suffix)) => self.qualified(&format!("_{suffix}")),
                _ => unreachable!("no SQL placeholder is called {name}"),
            },
        }
    }

    pub fn qualified(&self, suffix: &str) -> String {
        let name = identifier(&format!("{}{suffix}", self.name));
        self.schema.as_ref().map_or_else(|| name.clone(), |schema| format!("{}.{name}", identifier(schema)))
    }

    pub fn permission_denied(&self, cause: &str) -> Error {
        let usage = self.schema.as_ref().map(|_| "GRANT USAGE ON SCHEMA {schema} TO <this role>; ").unwrap_or_default();
        let grant = self
            .render(&format!("{usage}GRANT SELECT, INSERT, UPDATE, DELETE ON {{outbox}}, {{meta}}, {{inbox}}, {{letters}}, {{crashes}}, {{relays}} TO <this role>;"));
        let what = format!("PostgreSQL: {cause}. As the table's owner, run: {}", grant.trim_end());
        Error { cause: Some(format!("{cause} (42501)").into()), ..Error::new(Code::PermissionDenied, what) }
    }
}

/// A template that renders as this text, whatever it holds.
pub fn verbatim(sql: &str) -> String {
    sql.replace('{', "{brace}").replace('\n', "{newline}")
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Means the same whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_names() {
        let table = Table { schema: Some("a'\\".into()), name: "{meta}\"\n--".into() };
        let sql = table.render("-- {nothing}\nSELECT {regclass} FROM {outbox}");
        assert_eq!(sql, "SELECT E'\"a''\\\\\".\"{meta}\"\"\n--\"'::regclass FROM \"a'\\\".\"{meta}\"\"\n--\"\n");
    }
}
