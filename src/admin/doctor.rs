//! Looks for what stops events from flowing, or soon will. It changes nothing.

use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use super::flow::{Flow, Level, Verdict, dead_letters};
use super::overview::{FailureGroup, Overview, overview};
use super::status::Status;
use crate::error::{Code, Error, Result, printable};
use crate::postgres::{Database, Profile};
use crate::sink::SinkConfig;
use crate::source::polling::upkeep;

#[derive(Deserialize)]
pub struct Request {
    sink: Option<SinkConfig>,
}

#[derive(Serialize)]
pub struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slot: Option<String>,
}

fn ok(check: &'static str, message: impl Into<String>) -> Finding {
    Finding { check, level: Level::Ok, message: message.into(), remedy: None, slot: None }
}

fn bad(check: &'static str, level: Level, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { check, level, message: message.into(), remedy: Some(remedy.into()), slot: None }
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
        Ok(()) => {
            let sound =
                [ok("schema", format!("{name} is up to date")), ok("rights", "This role can relay and consume")];
            let backlog = backlog(database).await.unwrap_or_else(|error| vec![failed("backlog", &error)]);
            sound.into_iter().chain(backlog).collect()
        }
        Err(error) if error.code == Code::PermissionDenied => vec![failed("rights", &error)],
        Err(error) if matches!(error.code, Code::DatabaseUnavailable | Code::DatabaseRefused) => {
            return vec![failed("database", &error)];
        }
        Err(error) if error.code == Code::SchemaMissing && streams_tables(database).await.unwrap_or(false) => {
            vec![ok("schema", format!("{name} does not exist, which a streamed table does not need"))]
        }
        Err(error) => vec![failed("schema", &error)],
    };
    findings.extend(slots(database).await.unwrap_or_else(|error| vec![failed("slots", &error)]));
    findings.extend(vacuum(database).await.unwrap_or_else(|error| vec![failed("vacuum", &error)]));
    findings
}

async fn streams_tables(database: &Database) -> Result<bool> {
    let sql = "SELECT FROM pg_publication WHERE obj_description(oid, 'pg_publication') LIKE '%pg-outbox-relay: slot=%'";
    Ok(!database.query(Profile::Catalogue, sql, &[]).await?.is_empty())
}

async fn backlog(database: &Database) -> Result<Vec<Finding>> {
    let Overview { status, failures: groups, relays, .. } = overview(database).await?;
    let mut findings = vec![flow(&status, &relays)];
    if relays.iter().any(|relay| relay["sink"] != relays[0]["sink"]) {
        findings.push(bad(
            "sink",
            Level::Failure,
            "The table's relays have different kinds of sink, and each event goes to only one".to_owned(),
            "Give every relay and consumer of this table the same sink",
        ));
    }
    findings.extend(groups.iter().take(10).map(stuck));
    if groups.is_empty() {
        findings.push(ok("events", "No event is dead, unroutable or retrying"));
    }
    if status.inbox.dead > 0 {
        findings.push(bad(
            "inbox",
            Level::Failure,
            dead_letters(&status),
            "See why with `pg-outbox-relay list --inbox`, then retry or discard them",
        ));
    }
    let overdue = "SELECT FROM {letters} WHERE retry_at < now() - interval '5 min' LIMIT 1";
    if !database.query(Profile::Operator, overdue, &[]).await?.is_empty() {
        findings.push(bad(
            "inbox",
            Level::Failure,
            "A letter has been due for over five minutes, and no consumer has taken it up".to_owned(),
            "Find it with `pg-outbox-relay list --inbox`, then start a consumer of its queue or topic, or discard it",
        ));
    }
    Ok(findings)
}

fn flow(status: &Status, relays: &[serde_json::Value]) -> Finding {
    let flow = Flow::of(status, relays);
    let Verdict { level, title, detail } = flow.verdict(status);
    Finding { level, remedy: flow.remedy().map(Into::into), ..ok("relay", format!("{title}. {detail}")) }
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

pub async fn slots(database: &Database) -> Result<Vec<Finding>> {
    let idle = |slot: &Row| {
        let (name, level): (&str, _) = (slot.get(0), if slot.get(3) { Level::Failure } else { Level::Warning });
        let message = match slot.get(2) {
            true => format!("The slot {name} has been invalidated"),
            false => format!("Nobody reads the slot {name}, which keeps {} of WAL", slot.get::<_, &str>(1)),
        };
        let remedy = format!("Start what reads it, or if it is abandoned, run `pg-outbox-relay slot drop {name}`");
        Finding { slot: Some(name.into()), ..bad("slots", level, message, remedy) }
    };
    let rows = database.query(Profile::Catalogue, include_str!("idle_slots.sql"), &[]).await?;
    Ok(rows.iter().map(idle).chain(rows.is_empty().then(|| ok("slots", "No replication slot is abandoned"))).collect())
}

async fn vacuum(database: &Database) -> Result<Vec<Finding>> {
    let old = |transaction: &Row| {
        let (who, minutes, ending): (&str, i64, &str) = (transaction.get(0), transaction.get(1), transaction.get(2));
        let message = format!("{who} has been open for {minutes} minutes, which keeps vacuum from cleaning the table");
        bad("vacuum", Level::Warning, printable(&message, 500), format!("Let it finish, or run: {ending}"))
    };
    let rows = database.query(Profile::Catalogue, include_str!("old_transactions.sql"), &[]).await?;
    Ok(rows.iter().map(old).chain(rows.is_empty().then(|| ok("vacuum", "No old transaction blocks vacuum"))).collect())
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
