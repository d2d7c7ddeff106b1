//! Whether events are flowing. `status`, the dashboard and the doctor all say what is decided here.

use serde::Serialize;
use serde_json::Value;

use super::overview::FailureGroup;
use super::status::{EXACT_UP_TO, Status};

/// Pending events that are this old are late, even if a relay is running.
const LATE_MS: i64 = 60_000;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Failure,
}

#[derive(Serialize)]
pub struct Verdict {
    pub level: Level,
    pub title: &'static str,
    pub detail: String,
}

/// What the relays make of the backlog, apart from single events that fail. Trouble is a host and its reason.
pub enum Flow {
    Paused,
    NoRelay,
    AllDown(String),
    SomeDown(String),
    Late,
    Idle,
    Flowing,
}

impl Flow {
    pub fn of(status: &Status, relays: &[Value]) -> Self {
        let troubles: Vec<String> = relays.iter().filter_map(trouble).collect();
        let only_failures_wait =
            status.retrying + status.dead > 0 && status.pending <= status.retrying + status.waiting;
        match troubles.first().cloned() {
            _ if status.paused => Self::Paused,
            _ if relays.is_empty() && status.pending > 0 => Self::NoRelay,
            _ if relays.is_empty() => Self::Idle,
            Some(trouble) if troubles.len() == relays.len() => Self::AllDown(trouble),
            Some(trouble) => Self::SomeDown(trouble),
            None if status.oldest_pending_age_ms > LATE_MS && !only_failures_wait => Self::Late,
            None => Self::Flowing,
        }
    }

    pub fn verdict(&self, status: &Status) -> Verdict {
        let backlog = match status.pending {
            0 => "Nothing is pending.".into(),
            pending => format!("{} pending.", are(pending, "event")),
        };
        let (level, title, detail) = match self {
            Self::Paused => {
                (Level::Warning, "Paused", format!("Nothing is sent until the outbox is resumed. {backlog}"))
            }
            Self::NoRelay => (Level::Failure, "No relay is running", backlog),
            Self::AllDown(trouble) => (Level::Failure, "Not delivering", trouble.clone()),
            Self::SomeDown(trouble) => (Level::Warning, "A relay is not delivering", trouble.clone()),
            Self::Late => (Level::Warning, "Events are late", backlog),
            Self::Idle => (Level::Warning, "No relay is running", backlog),
            Self::Flowing => (Level::Ok, "Events are flowing", backlog),
        };
        Verdict { level, title, detail }
    }

    pub fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::Paused => "Run `pg-outbox-relay resume`",
            Self::NoRelay | Self::Idle => "Call relay.start() in the service, or run `pg-outbox-relay relay`",
            Self::AllDown(_) | Self::SomeDown(_) => "Mend that. The relay reconnects by itself",
            Self::Late => "If the backlog does not shrink, the broker or the handler is too slow for the rate",
            Self::Flowing => return None,
        })
    }
}

/// A relay whose only work is one failing event reports FAILING, and the event says more than the relay does.
fn trouble(relay: &Value) -> Option<String> {
    let (code, message) = (relay["reason"]["code"].as_str()?, relay["reason"]["message"].as_str()?);
    (!matches!(code, "PAUSED" | "FAILING")).then(|| format!("{}: {message}", relay["host"].as_str().unwrap_or("?")))
}

/// The one thing to say first: what stops all events, then what stops some, then what only slows them.
pub fn headline(status: &Status, relays: &[Value], failures: &[FailureGroup]) -> Verdict {
    let events = |count, state: &str| {
        let groups = || failures.iter().filter(|group| group.state == state);
        let waiting = behind(groups().map(|group| group.waiting_behind).sum(), groups().any(|group| group.estimated));
        format!("{} {state}{waiting}", are(count, "event"))
    };
    let (level, title, detail) = match Flow::of(status, relays) {
        flow @ (Flow::Paused | Flow::NoRelay | Flow::AllDown(_)) => return flow.verdict(status),
        _ if status.dead > 0 => (Level::Failure, "Events are stuck", events(status.dead, "dead")),
        _ if status.inbox.dead > 0 => (Level::Failure, "Messages are stuck", dead_letters(status)),
        Flow::Late | Flow::Flowing if status.retrying > 0 => {
            (Level::Warning, "Events are failing", events(status.retrying, "retrying"))
        }
        flow => return flow.verdict(status),
    };
    Verdict { level, title, detail }
}

pub fn dead_letters(status: &Status) -> String {
    format!("{} dead{}", are(status.inbox.dead, "received message"), behind(status.inbox.waiting, false))
}

fn are(count: i64, noun: &str) -> String {
    let about = if count > EXACT_UP_TO { "About " } else { "" };
    format!("{about}{} {noun}{}", grouped(count), if count == 1 { " is" } else { "s are" })
}

fn behind(count: i64, is_lower_bound: bool) -> String {
    match count {
        0 => ".".into(),
        _ => format!(", with {}{} waiting behind.", if is_lower_bound { "at least " } else { "" }, grouped(count)),
    }
}

fn grouped(count: i64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}
