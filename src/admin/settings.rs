//! The settings that all relays of a table share.

use futures_util::try_join;
use serde::Deserialize;

use crate::error::Result;
use crate::postgres::{Database, LANES, Lock, Param, Profile};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    retention_ms: Option<Retention>,
    inbox_retention_ms: Option<Retention>,
}

#[derive(Deserialize)]
struct Retention {
    /// None is for ever.
    ms: Option<i64>,
}

pub async fn configure(database: &Database, changes: Changes) -> Result<()> {
    for (column, change) in [("retention", changes.retention_ms), ("inbox_retention", changes.inbox_retention_ms)] {
        if let Some(Retention { ms }) = change {
            update(database, &format!("{column} = $1 * interval '1 ms'"), &ms).await?;
        }
    }
    Ok(())
}

/// A pass reads the flag after it has its lanes. So once each lane has been free, no pass that missed it is left.
pub async fn pause(database: &Database) -> Result<()> {
    update(database, "paused = $1", &true).await?;
    let connection = database.connect(Profile::Operator).await?;
    for lane in 0..LANES as i32 {
        connection.transaction(connection.lock(Lock::Lane(lane))).await?;
    }
    Ok(())
}

pub async fn resume(database: &Database) -> Result<()> {
    update(database, "paused = $1", &false).await
}

async fn update(database: &Database, assignment: &str, value: &dyn Param) -> Result<()> {
    let (connection, sql, params) =
        (super::open(database).await?, format!("UPDATE {{meta}} SET {assignment}"), [value]);
    try_join!(connection.execute(&sql, &params), connection.commit()).map(drop)
}
