//! What a relay or a consumer tells the outside: its health, its counts and its warnings.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use crate::error::{Code, Error, Policy, Result, printable};
use crate::event::Event;
use crate::verdict::Verdict;
use crate::warnings::{Throttle, Warning};

#[derive(Serialize)]
pub struct Health {
    alive: bool,
    delivering: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
}

#[derive(Serialize)]
struct Reason {
    code: String,
    message: String,
}

#[derive(Default)]
struct Condition {
    outage: Option<Error>,
    paused: bool,
    failing: bool,
    last_refusal: Option<Error>,
}

pub struct Monitor {
    pub delivered: AtomicU64,
    pub failed: AtomicU64,
    pub duplicates: AtomicU64,
    pub settlements: tokio::sync::watch::Sender<()>,
    condition: Mutex<Condition>,
    throttle: Mutex<Throttle>,
    emit: Box<dyn Fn(Warning) + Send + Sync>,
}

impl Monitor {
    pub fn new(emit: impl Fn(Warning) + Send + Sync + 'static) -> Self {
        let (delivered, failed, duplicates, settlements, condition, throttle) = Default::default();
        Self { delivered, failed, duplicates, settlements, condition, throttle, emit: Box::new(emit) }
    }

    pub fn health(&self, started: bool) -> Health {
        let reason = |code: &str, message: &str| Some(Reason { code: code.into(), message: message.into() });
        let reason = match &*self.condition.lock() {
            _ if !started => reason("STOPPED", "It is not running. Call start()."),
            Condition { outage: Some(error), .. } => reason(&error.code.name(), &error.to_string()),
            Condition { paused: true, .. } => reason("PAUSED", "The outbox is paused. Call outbox.resume()."),
            Condition { failing: true, last_refusal: Some(error), .. } => {
                reason("FAILING", &format!("Every recent event has failed. The last one: {error}"))
            }
            _ => None,
        };
        Health { alive: started, delivering: reason.is_none(), reason }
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
            self.delivered.fetch_add(1, Relaxed);
        }
        self.record_failure("Event", Code::EventDead, &event.id, &event.kind, verdict);
    }

    /// A handler has failed on a message. `id` is what the user's function made of it.
    pub fn record_message(&self, message: &Event, id: Option<&str>, verdict: &Verdict) {
        self.record_failure("Message", Code::MessageDead, id.unwrap_or(&message.id), &message.kind, verdict);
    }

    pub fn record_handled(&self, new: bool) {
        (if new { &self.delivered } else { &self.duplicates }).fetch_add(1, Relaxed);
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
        self.condition.lock().last_refusal = Some(error.clone());

        let Some(held_back) = self.throttle.lock().admit(code, subject, Instant::now()) else { return };
        let others =
            if held_back > 0 { format!(" ({held_back} more like it were not reported)") } else { String::new() };
        let what = format!("{noun} {} ({}) {fate}: {}{others}", printable(id, 100), printable(kind, 100), error.what);
        let warning = Warning::from(&Error { code, what: what.into(), cause: error.cause.clone() });
        (self.emit)(Warning { event_id: Some(id.into()), ..warning });
    }
}
