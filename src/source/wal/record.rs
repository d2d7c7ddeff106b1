//! One line in a publication's comment for each slot that streams it. It is all that we store for a streamed table.
//! This is a stored format.

use crate::postgres::{identifier, literal};

/// Tables may share a publication, so whoever rewrites a comment takes this first, and only then reads it.
pub const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('pg-outbox-relay: comments'))";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// A first start was about to make the slot, and may have been stopped before or after that.
    Starting,
    Streaming,
    /// The slot was made for a backfill that has not ended.
    Backfilling,
    Backfilled,
}

impl Stage {
    fn suffix(self) -> &'static str {
        match self {
            Self::Starting => " starting",
            Self::Streaming => "",
            Self::Backfilling => " backfilling",
            Self::Backfilled => " backfilled",
        }
    }
}

pub struct Record {
    pub membership: u32,
    pub stage: Stage,
}

impl Record {
    pub fn find(comment: &str, slot: &str) -> Option<Self> {
        let rest = comment.lines().find_map(|line| line.strip_prefix(&opening(slot)))?;
        let read = |stage: Stage| Some(Self { membership: rest.strip_suffix(stage.suffix())?.parse().ok()?, stage });
        [Stage::Starting, Stage::Streaming, Stage::Backfilling, Stage::Backfilled].into_iter().find_map(read)
    }
}

fn opening(slot: &str) -> String {
    format!("pg-outbox-relay: slot={slot} membership=")
}

/// The statement that replaces the slot's line, or removes it, and keeps the comment's other lines.
pub fn rewrite(publication: &str, comment: &str, slot: &str, record: Option<Record>) -> String {
    let own = record.map(|Record { membership, stage }| format!("{}{membership}{}", opening(slot), stage.suffix()));
    let lines: Vec<&str> =
        comment.lines().filter(|line| !line.starts_with(&opening(slot))).chain(own.as_deref()).collect();
    format!("COMMENT ON PUBLICATION {} IS {}", identifier(publication), literal(&lines.join("\n")))
}
