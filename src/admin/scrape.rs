//! The gauges of a metrics scrape: the table's from the database, and the connections' from this process.

use std::sync::Arc;
use std::time::Duration;

use super::status::status;
use crate::metrics::Reading;
use crate::monitor::Monitor;
use crate::postgres::Database;

/// A scrape must answer during an outage too.
const DEADLINE: Duration = Duration::from_secs(3);

pub async fn readings(database: &Database, monitors: &[Arc<Monitor>]) -> Vec<Reading> {
    let mut readings = Vec::new();
    let mut gauge = |name, help, labels: &[(&'static str, &str)], value: f64| {
        readings.push((name, help, labels.iter().map(|&(label, value)| (label, value.to_owned())).collect(), value));
    };

    // A process that only streams other tables may have no outbox table.
    if monitors.is_empty() || monitors.iter().any(|monitor| !monitor.identity.streams) {
        let status = tokio::time::timeout(DEADLINE, status(database)).await.ok().and_then(Result::ok);
        gauge("outbox_database_up", "Whether this scrape could read the table.", &[], status.is_some().into());
        if let Some(status) = status {
            let age = status.oldest_pending_age_ms as f64 / 1000.0;
            gauge("outbox_oldest_pending_age_seconds", "How long the oldest pending event has been due.", &[], age);
            gauge("outbox_paused", "Whether the outbox is paused.", &[], status.paused.into());
            let ready = status.pending - status.retrying - status.waiting;
            let (scheduled, inbox) = (status.scheduled, &status.inbox);
            for (state, count) in [
                ("ready", ready),
                ("retrying", status.retrying),
                ("waiting", status.waiting),
                ("scheduled", scheduled),
                ("dead", status.dead),
            ] {
                gauge(
                    "outbox_events",
                    "Undelivered events. A large count is an estimate.",
                    &[("state", state)],
                    count as f64,
                );
            }
            for (state, count) in [("retrying", inbox.retrying), ("waiting", inbox.waiting), ("dead", inbox.dead)] {
                gauge(
                    "outbox_letters",
                    "Messages that consumers have stored instead of handling them.",
                    &[("state", state)],
                    count as f64,
                );
            }
        }
    }

    // The worst of several relays is the one that shows.
    let mut healths: Vec<_> =
        monitors.iter().map(|monitor| (monitor, monitor.health())).filter(|(_, health)| health.alive).collect();
    healths.sort_by_key(|(_, health)| !health.delivering);
    for (monitor, health) in healths {
        let name = monitor.identity.name.as_str();
        gauge(
            "outbox_delivering",
            "Whether a relay or consumer of this process can do its work.",
            &[("name", name)],
            health.delivering.into(),
        );
        for (server, broker) in [("database", false), ("broker", true)] {
            let up = monitor.outage_code().is_none_or(|code| code.is_brokers() != broker);
            gauge(
                "outbox_connected",
                "Whether it can use the server.",
                &[("name", name), ("server", server)],
                up.into(),
            );
        }
        let Some((wal, slot)) = health.wal.as_ref().and_then(|wal| Some((wal, wal.slot.as_deref()?))) else { continue };
        gauge(
            "outbox_slot_stuck_events",
            "Events that keep failing and hold the slot, up to 10.",
            &[("slot", slot)],
            wal.stuck.len() as f64,
        );
        if let (Some(lag), Some(retained)) = (wal.lag_bytes, wal.retained_bytes) {
            gauge("outbox_slot_lag_bytes", "WAL that the slot has not confirmed.", &[("slot", slot)], lag as f64);
            gauge(
                "outbox_slot_retained_bytes",
                "WAL that the server keeps for the slot.",
                &[("slot", slot)],
                retained as f64,
            );
        }
    }
    readings
}
