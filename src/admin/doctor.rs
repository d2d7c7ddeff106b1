//! Looks for what stops events from flowing, or soon will. It changes nothing.

use serde::{Deserialize, Serialize};

use super::overview::{self, FailureGroup};
use super::status::{Status, status};
use crate::error::{Code, Error, Result, printable};
use crate::postgres::{Database, Profile};
use crate::sink::SinkConfig;
use crate::source::polling::upkeep;

/// Pending events that are this old are late, even if a relay is running.
const LATE_MS: i64 = 60_000;

#[derive(Deserialize)]
pub struct Request {
    sink: Option<SinkConfig>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

fn ok(check: &'static str, message: impl Into<String>) -> Finding {
    Finding { check, level: Level::Ok, message: message.into(), remedy: None }
}

fn bad(check: &'static str, level: Level, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { check, level, message: message.into(), remedy: Some(remedy.into()) }
}

fn failed(check: &'static str, error: &Error) -> Finding {
    let (message, remedy) = error.split_advice();
    bad(check, Level::Failure, message, remedy)
}

pub async fn doctor(database: &Database, request: Request) -> Vec<Finding> {
    let (mut findings, broker) = tokio::join!(table(database), broker(request.sink));
    findings.extend(broker);
    findings
}

async fn table(database: &Database) -> Vec<Finding> {
    let name = database.table.qualified("");
    let mut findings = match upkeep::verify_inbox(database).await {
        Ok(()) => vec![ok("schema", format!("{name} is up to date")), ok("rights", "This role can relay and consume")],
        Err(error) if error.code == Code::PermissionDenied => vec![failed("rights", &error)],
        Err(error) if matches!(error.code, Code::DatabaseUnavailable | Code::DatabaseRefused) => {
            return vec![failed("database", &error)];
        }
        Err(error) if error.code == Code::SchemaMissing && streams_tables(database).await.unwrap_or(false) => {
            vec![ok("schema", format!("{name} does not exist, which a streamed table does not need"))]
        }
        Err(error) => vec![failed("schema", &error)],
    };
    if findings.len() > 1 {
        findings.extend(backlog(database).await.unwrap_or_else(|error| vec![failed("backlog", &error)]));
    }
    findings.extend(server(database).await.unwrap_or_else(|error| vec![failed("slots", &error)]));
    findings
}

async fn streams_tables(database: &Database) -> Result<bool> {
    let sql = "SELECT FROM pg_publication WHERE obj_description(oid, 'pg_publication') LIKE '%pg-outbox-relay: slot=%'";
    let connection = database.connect(Profile::Catalogue).await?;
    Ok(connection.transaction(connection.execute(sql, &[])).await? > 0)
}

async fn backlog(database: &Database) -> Result<Vec<Finding>> {
    let (status, groups, relays) =
        tokio::try_join!(status(database), overview::failures(database), overview::relays(database))?;
    let mut findings = vec![flow(&status, &relays)];
    findings.extend(groups.iter().take(10).map(stuck));
    if groups.is_empty() {
        findings.push(ok("events", "No event is dead, unroutable or retrying"));
    }
    if status.inbox.dead > 0 {
        let message =
            format!("Dead received messages: {}, with {} waiting behind", status.inbox.dead, status.inbox.waiting);
        findings.push(bad(
            "inbox",
            Level::Failure,
            message,
            "See why with `pg-outbox-relay list --inbox`, then retry or discard them",
        ));
    }
    Ok(findings)
}

fn flow(status: &Status, relays: &[serde_json::Value]) -> Finding {
    let backlog = format!("Pending: {}, the oldest for {} s", status.pending, status.oldest_pending_age_ms / 1000);
    let trouble =
        relays.iter().find_map(|relay| relay["reason"]["message"].as_str().map(|reason| (&relay["host"], reason)));
    match (relays.len(), status.pending, trouble) {
        _ if status.paused => {
            bad("relay", Level::Warning, format!("The outbox is paused. {backlog}"), "Run `pg-outbox-relay resume`")
        }
        (0, 0, _) => ok("relay", "Nothing is pending, and no relay is running"),
        (0, ..) => bad(
            "relay",
            Level::Failure,
            format!("No relay is running. {backlog}"),
            "Call relay.start() in the service, or run `pg-outbox-relay relay`",
        ),
        (_, _, Some((host, reason))) => {
            bad("relay", Level::Failure, format!("The relay on {host} is not delivering"), reason)
        }
        _ if status.oldest_pending_age_ms > LATE_MS && status.pending > status.retrying + status.waiting => bad(
            "relay",
            Level::Warning,
            backlog,
            "If the backlog does not shrink, the broker or the handler is too slow for the rate",
        ),
        (count, ..) => ok("relay", format!("Relays running: {count}")),
    }
}

fn stuck(group: &FailureGroup) -> Finding {
    let FailureGroup { state, events, waiting_behind, first_id, .. } = group;
    let (kind, why) = (printable(&group.r#type, 100), &group.message);
    let message = format!("{kind}: {events} {state}, with {waiting_behind} waiting behind, because {why}");
    let show = format!("See one with `pg-outbox-relay show {first_id}`");
    match (state.as_str(), group.code.as_str()) {
        ("dead", _) => bad("dead", Level::Failure, message, format!("{show}, then retry or discard it")),
        (_, "UNROUTABLE") => bad("unroutable", Level::Failure, message, Code::Unroutable.advice()),
        _ => bad("retrying", Level::Warning, message, format!("{show}. It is tried again by itself")),
    }
}

async fn server(database: &Database) -> Result<Vec<Finding>> {
    let connection = database.connect(Profile::Catalogue).await?;
    let both = futures_util::future::try_join(
        connection.query(include_str!("idle_slots.sql"), &[]),
        connection.query(include_str!("old_transactions.sql"), &[]),
    );
    let (slots, transactions) = connection.transaction(both).await?;
    let mut findings = Vec::new();
    for slot in &slots {
        let (name, level): (&str, _) = (slot.get(0), if slot.get(3) { Level::Failure } else { Level::Warning });
        let message = match slot.get(2) {
            true => format!("The slot {name} has been invalidated"),
            false => format!("Nobody reads the slot {name}, which keeps {} of WAL", slot.get::<_, &str>(1)),
        };
        findings.push(bad(
            "slots",
            level,
            message,
            format!("Start what reads it, or if it is abandoned, run `pg-outbox-relay slot drop {name}`"),
        ));
    }
    for transaction in &transactions {
        let message = format!(
            "{} has been open for {} minutes, which keeps vacuum from cleaning the table",
            transaction.get::<_, &str>(0),
            transaction.get::<_, i64>(1)
        );
        findings.push(bad(
            "vacuum",
            Level::Warning,
            printable(&message, 500),
            format!("Let it finish, or run: {}", transaction.get::<_, &str>(2)),
        ));
    }
    findings.extend(slots.is_empty().then(|| ok("slots", "No replication slot is abandoned")));
    findings.extend(transactions.is_empty().then(|| ok("vacuum", "No old transaction blocks vacuum")));
    Ok(findings)
}

async fn broker(sink: Option<SinkConfig>) -> Vec<Finding> {
    let Some(sink) = sink else {
        return vec![bad("broker", Level::Warning, "No broker was checked", "Set AMQP_URL, or give the sink")];
    };
    match sink.examine().await {
        Err(error) => vec![failed("broker", &error)],
        Ok(exchange) => {
            let exchange = exchange.map(|(name, exists)| match exists {
                true => ok("exchange", format!("The exchange {name:?} exists")),
                false => {
                    let remedy =
                        "Check its name. A relay declares it when it starts, and events wait until a queue is bound";
                    bad("exchange", Level::Warning, format!("The exchange {name:?} does not exist"), remedy)
                }
            });
            [ok("broker", "The broker can be reached and logged in to")].into_iter().chain(exchange).collect()
        }
    }
}
