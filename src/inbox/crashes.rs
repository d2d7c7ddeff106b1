//! Counts the runs of a handler that never ended. A record is written before the run and removed after it, so one
//! that is found is left over from a process that died.

use crate::error::Result;
use crate::postgres::{Database, Profile};

pub async fn begin_run(database: &Database, fingerprint: &Vec<u8>) -> Result<()> {
    let sql = "INSERT INTO {crashes} AS crash (fingerprint) VALUES ($1)
               ON CONFLICT (fingerprint) DO UPDATE SET runs = crash.runs + 1";
    database.query(Profile::Queue, sql, &[fingerprint]).await.map(drop)
}

pub async fn count(database: &Database, fingerprint: &Vec<u8>) -> Result<u32> {
    let sql = "SELECT coalesce((SELECT runs FROM {crashes} WHERE fingerprint = $1), 0)";
    Ok(database.query_one(Profile::Queue, sql, &[fingerprint]).await?.get::<_, i32>(0).unsigned_abs())
}

/// Takes one run back from each, and with `for_good` the earlier ones too.
pub async fn end_runs(database: &Database, fingerprints: Vec<Vec<u8>>, for_good: bool) -> Result<()> {
    let sql = "WITH ended AS (DELETE FROM {crashes} WHERE fingerprint = ANY($1) AND (runs <= 1 OR $2))
               UPDATE {crashes} SET runs = runs - 1 WHERE fingerprint = ANY($1) AND NOT (runs <= 1 OR $2)";
    database.query(Profile::Queue, sql, &[&fingerprints, &for_good]).await.map(drop)
}

/// A record stays behind if its message was removed from the queue by other means.
pub async fn purge(database: &Database) -> Result<()> {
    database
        .query(Profile::Queue, "DELETE FROM {crashes} WHERE first_run_at < now() - interval '7 days'", &[])
        .await
        .map(drop)
}
