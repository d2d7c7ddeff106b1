//! What a relay or a consumer tells the outside: its health, its counts and its warnings.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::clock::now_ms;
use crate::error::{Code, Error, Policy, Result, printable};
use crate::event::Event;
use crate::metrics::Counters;
use crate::verdict::Verdict;
use crate::warnings::{Throttle, Warning};

/// Who is being monitored.
#[derive(Default, Deserialize)]
pub struct Identity {
    /// Its label in the metrics.
    pub name: String,
    pub host: String,
    pub sink: String,
    /// It streams a table of the user's, not the outbox table.
    pub streams: bool,
}

#[derive(Serialize)]
pub struct Health {
    pub alive: bool,
    pub delivering: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal: Option<Wal>,
}

#[derive(Serialize)]
pub struct Reason {
    code: String,
    message: String,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wal {
    pub streaming: bool,
    pub slot: Option<String>,
    pub retained_bytes: Option<i64>,
    pub lag_bytes: Option<i64>,
    pub stuck: Vec<String>,
}

#[derive(Default)]
struct Condition {
    started: bool,
    outage: Option<Error>,
    paused: bool,
    failing: bool,
    last_refusal: Option<Error>,
    wal: Option<Wal>,
}

pub struct Monitor {
    pub identity: Identity,
    pub delivered: AtomicU64,
    pub failed: AtomicU64,
    /// Summed over the delivered events.
    pub latency_ms: AtomicU64,
    pub settlements: tokio::sync::watch::Sender<()>,
    counters: Counters,
    condition: Mutex<Condition>,
    throttle: Mutex<Throttle>,
    emit: Box<dyn Fn(Warning) + Send + Sync>,
}

impl Monitor {
    pub fn new(identity: Identity, counters: Counters, emit: impl Fn(Warning) + Send + Sync + 'static) -> Self {
        let (delivered, failed, latency_ms, settlements, condition, throttle) = Default::default();
        Self {
            identity,
            delivered,
            failed,
            latency_ms,
            settlements,
            counters,
            condition,
            throttle,
            emit: Box::new(emit),
        }
    }

    pub fn health(&self) -> Health {
        let reason = |code: &str, message: &str| Some(Reason { code: code.into(), message: message.into() });
        let condition = self.condition.lock();
        let reason = match &*condition {
            Condition { started: false, .. } => reason("STOPPED", "It is not running. Call start()."),
            Condition { outage: Some(error), .. } => reason(&error.code.name(), &error.to_string()),
            Condition { paused: true, .. } => reason("PAUSED", "The outbox is paused. Call outbox.resume()."),
            Condition { failing: true, last_refusal: Some(error), .. } => {
                reason("FAILING", &format!("Every recent event has failed. The last one: {error}"))
            }
            Condition { wal: Some(Wal { stuck, .. }), last_refusal: Some(error), .. } if !stuck.is_empty() => {
                let ids = printable(&stuck.join(", "), 1000);
                reason(
                    "STUCK",
                    &format!(
                        "The slot is held by {ids}. Mend the cause, or name the id in source.skip. The last failure: {error}"
                    ),
                )
            }
            _ => None,
        };
        Health { alive: condition.started, delivering: reason.is_none(), reason, wal: condition.wal.clone() }
    }

    pub fn set_started(&self, started: bool) {
        self.condition.lock().started = started;
    }

    pub fn is_started(&self) -> bool {
        self.condition.lock().started
    }

    pub fn update_wal(&self, update: impl FnOnce(&mut Wal)) {
        update(self.condition.lock().wal.get_or_insert_default());
    }

    pub fn outage_code(&self) -> Option<Code> {
        self.condition.lock().outage.as_ref().map(|error| error.code)
    }

    pub fn outage(&self, error: &Error) {
        self.condition.lock().outage = Some(error.clone());
        self.warn(error);
    }

    /// For a start: passes on what waiting cannot mend, and takes the rest for an outage.
    pub fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.policy() != Policy::Setup => {
                self.outage(&error);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub fn broker_recovered(&self) {
        self.condition.lock().outage.take_if(|error| error.code.is_brokers());
    }

    pub fn database_recovered(&self) {
        self.condition.lock().outage.take_if(|error| !error.code.is_brokers());
    }

    pub fn recovered(&self) {
        self.condition.lock().outage = None;
    }

    pub fn set_paused(&self, paused: bool) {
        self.condition.lock().paused = paused;
    }

    pub fn set_failing(&self, failing: bool) {
        self.condition.lock().failing = failing;
    }

    pub fn warn(&self, error: &Error) {
        if self.throttle.lock().admit(error.code, "", Instant::now()).is_some() {
            (self.emit)(error.into());
        }
    }

    /// A verdict on an outgoing event has been committed.
    pub fn record(&self, event: &Event, verdict: &Verdict) {
        if matches!(verdict, Verdict::Delivered) {
            let latency_ms = (now_ms() - event.queued_at_ms).max(0).unsigned_abs();
            self.delivered.fetch_add(1, Relaxed);
            self.latency_ms.fetch_add(latency_ms, Relaxed);
            self.counters.succeeded.inc();
            self.counters.latency.iter().for_each(|latency| latency.observe(latency_ms as f64 / 1000.0));
        }
        self.record_failure("Event", Code::EventDead, &event.id, &event.kind, verdict);
    }

    /// A handler has failed on a message. `id` is what the user's function made of it.
    pub fn record_message(&self, message: &Event, id: Option<&str>, verdict: &Verdict) {
        self.record_failure("Message", Code::MessageDead, id.unwrap_or(&message.id), &message.kind, verdict);
    }

    pub fn record_handled(&self, new: bool) {
        self.counters.duplicates.as_ref().filter(|_| !new).unwrap_or(&self.counters.succeeded).inc();
        self.database_recovered();
    }

    fn record_failure(&self, noun: &str, dead: Code, id: &str, kind: &str, verdict: &Verdict) {
        let (error, code, subject, fate) = match verdict {
            Verdict::Delivered | Verdict::Wait | Verdict::Lease { .. } => return,
            Verdict::Retry { error, .. } => (error, error.code, kind, "will be tried again"),
            Verdict::Dead { error, parks: true } => (error, dead, id, "is dead, and its aggregate waits"),
            Verdict::Dead { error, parks: false } => (error, dead, id, "is dead"),
        };
        self.failed.fetch_add(1, Relaxed);
        self.counters.failed.inc();
        self.condition.lock().last_refusal = Some(error.clone());

        let Some(held_back) = self.throttle.lock().admit(code, subject, Instant::now()) else { return };
        let others =
            if held_back > 0 { format!(" ({held_back} more like it were not reported)") } else { String::new() };
        let what = format!("{noun} {} ({}) {fate}: {}{others}", printable(id, 100), printable(kind, 100), error.what);
        let warning = Warning::from(&Error { code, what: what.into(), cause: error.cause.clone() });
        (self.emit)(Warning { event_id: Some(id.into()), ..warning });
    }
}
