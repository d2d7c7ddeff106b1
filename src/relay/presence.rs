//! Tells the database that this relay is running, and how it is doing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::run::Run;
use crate::error::Result;
use crate::postgres::{Param, Profile};

const BUSY_INTERVAL: Duration = Duration::from_secs(2);
/// A relay that has not reported for three of these is taken for gone.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);

pub async fn keep_reporting(run: Arc<Run>) {
    let (id, monitor) = (Uuid::new_v4(), &run.monitor);
    let totals = || [&monitor.delivered, &monitor.failed, &monitor.latency_ms].map(|total| total.load(Relaxed));
    let (mut before, mut written) = ((Instant::now(), totals()), None);
    while !run.stopping.is_cancelled() {
        let now = (Instant::now(), totals());
        let [delivered, failed, latency_ms] = [0, 1, 2].map(|index| (now.1[index] - before.1[index]) as f64);
        let seconds = (now.0 - before.0).max(BUSY_INTERVAL).as_secs_f64();
        let report = json!({
            "host": monitor.identity.host,
            "pid": std::process::id(),
            "sink": monitor.identity.sink,
            "reason": monitor.health().reason,
            "deliveredPerSecond": delivered / seconds,
            "failedPerSecond": failed / seconds,
            "latencyMs": (delivered > 0.0).then(|| latency_ms / delivered),
        });
        let report = report.to_string();
        if written
            .as_ref()
            .is_none_or(|(at, last): &(Instant, String)| *last != report || at.elapsed() >= IDLE_INTERVAL)
        {
            // The poller reports an outage, and a role without the right to this table can still deliver.
            let _ = write(&run, include_str!("report_presence.sql"), &[&id, &report]).await;
            written = Some((now.0, report));
        }
        before = now;
        run.stopping.run_until_cancelled(sleep(BUSY_INTERVAL)).await;
    }
    let _ = write(&run, "DELETE FROM {relays} WHERE id = $1", &[&id]).await;
}

async fn write(run: &Run, sql: &str, params: &[&dyn Param]) -> Option<Result<u64>> {
    let write = async {
        let connection = run.database.connect(Profile::Queue).await?;
        connection.transaction(connection.execute(sql, params)).await
    };
    tokio::select! {
        written = write => Some(written),
        // It must not hold up a stop.
        () = run.stopping.cancelled().then(|()| sleep(Duration::from_millis(250))) => None,
    }
}
