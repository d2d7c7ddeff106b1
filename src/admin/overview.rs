//! The first glance: whether events flow, why some are stuck, and who is relaying.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::flow::{Verdict, headline};
use super::status::{EXACT_UP_TO, Status, status};
use crate::error::{Code, Error, Result};
use crate::postgres::Database;

const READ_UP_TO: i64 = 50_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureGroup {
    pub state: String,
    pub code: String,
    pub r#type: String,
    pub message: String,
    pub first_id: String,
    pub events: i64,
    pub waiting_behind: i64,
    pub estimated: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    verdict: Verdict,
    pub status: Status,
    pub relays: Vec<Value>,
    pub failures: Vec<FailureGroup>,
    exact_up_to: i64,
}

pub async fn overview(database: &Database) -> Result<Overview> {
    let (status, failures, relays) = tokio::try_join!(status(database), failures(database), relays(database))?;
    Ok(Overview { verdict: headline(&status, &relays, &failures), status, relays, failures, exact_up_to: EXACT_UP_TO })
}

pub async fn failures(database: &Database) -> Result<Vec<FailureGroup>> {
    let connection = super::open(database).await?;
    connection.script("SET LOCAL enable_seqscan = off").await?;
    let row = connection.query_one(include_str!("failures.sql"), &[&READ_UP_TO]).await?;
    connection.commit().await?;
    serde_json::from_value(row.get(0)).map_err(|cause| Error::caused(Code::Internal, "The groups of failures", cause))
}

/// The last report of each relay that is running, in any process.
pub async fn relays(database: &Database) -> Result<Vec<Value>> {
    let sql = "SELECT report || jsonb_build_object('id', id, 'startedAt', started_at, 'seenAt', seen_at)
               FROM {relays} WHERE seen_at > now() - interval '30 s' ORDER BY started_at";
    let connection = super::open(database).await?;
    let rows = connection.query(sql, &[]).await?;
    connection.commit().await.map(|()| rows.iter().map(|row| row.get(0)).collect())
}
