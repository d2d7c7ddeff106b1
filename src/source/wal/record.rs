//! One line in a publication's comment for each slot that streams it. It is all that we store for a streamed table.
//! This is a stored format.

use crate::postgres::{identifier, literal};

const BACKFILLED: &str = " backfilled";

pub struct Record {
    pub membership: u32,
    pub backfilled: bool,
}

impl Record {
    pub fn find(comment: &str, slot: &str) -> Option<Self> {
        let rest = comment.lines().find_map(|line| line.strip_prefix(&opening(slot)))?;
        Some(Self {
            membership: rest.trim_end_matches(BACKFILLED).parse().ok()?,
            backfilled: rest.ends_with(BACKFILLED),
        })
    }
}

fn opening(slot: &str) -> String {
    format!("pg-outbox-relay: slot={slot} membership=")
}

/// The statement that replaces the slot's line, or removes it, and keeps the comment's other lines.
pub fn rewrite(publication: &str, comment: &str, slot: &str, record: Option<Record>) -> String {
    let own = record.map(|Record { membership, backfilled }| {
        format!("{}{membership}{}", opening(slot), if backfilled { BACKFILLED } else { "" })
    });
    let lines: Vec<&str> =
        comment.lines().filter(|line| !line.starts_with(&opening(slot))).chain(own.as_deref()).collect();
    format!("COMMENT ON PUBLICATION {} IS {}", identifier(publication), literal(&lines.join("\n")))
}
