//! Puts existing rows at the end of the order. They draw new numbers as an INSERT would, so no lane is needed.

use std::collections::HashMap;

use uuid::Uuid;

use crate::error::Result;
use crate::postgres::Connection;

/// `update` sets `seq = DEFAULT` on the rows `$1` and returns `id, seq`. They end up in the order of `ids`.
pub async fn requeue(connection: &Connection, update: &str, ids: Vec<Uuid>) -> Result<u64> {
    let rows = connection.query(update, &[&ids]).await?;
    let drawn: HashMap<Uuid, i64> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();

    // An UPDATE visits rows in any order, and nextval would need a grant on the sequence. So the numbers that it
    // drew are dealt out again, where they fell wrongly.
    let mut numbers: Vec<i64> = drawn.values().copied().collect();
    numbers.sort_unstable();
    let dealt = ids.into_iter().filter(|id| drawn.contains_key(id)).zip(numbers);
    let (ids, numbers): (Vec<Uuid>, Vec<i64>) = dealt.filter(|(id, seq)| drawn[id] != *seq).unzip();
    if !ids.is_empty() {
        let sql = "UPDATE {outbox} AS event SET seq = dealt.seq FROM unnest($1, $2) AS dealt (id, seq)
                   WHERE event.id = ANY($1) AND event.id = dealt.id";
        connection.execute(sql, &[&ids, &numbers]).await?;
    }
    Ok(drawn.len() as u64)
}
