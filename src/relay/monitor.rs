//! What a relay tells the outside: its health, its counts and its warnings.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::warnings::{Throttle, Warning};
use crate::error::{Code, Error, printable};
use crate::event::Event;
use crate::source::polling::Verdict;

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
    condition: Mutex<Condition>,
    throttle: Mutex<Throttle>,
    emit: Box<dyn Fn(Warning) + Send + Sync>,
}

impl Monitor {
    pub fn new(emit: impl Fn(Warning) + Send + Sync + 'static) -> Self {
        let (condition, throttle) = Default::default();
        Self { delivered: AtomicU64::new(0), failed: AtomicU64::new(0), condition, throttle, emit: Box::new(emit) }
    }

    pub fn health(&self, started: bool) -> Health {
        let reason = |code: &str, message: &str| Some(Reason { code: code.into(), message: message.into() });
        let reason = match &*self.condition.lock() {
            _ if !started => reason("STOPPED", "The relay is not running. Call relay.start()."),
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

    /// A verdict has been committed.
    pub fn record(&self, event: &Event, verdict: &Verdict) {
        let (error, code, subject, fate) = match verdict {
            Verdict::Delivered => {
                self.delivered.fetch_add(1, Relaxed);
                return;
            }
            Verdict::Wait | Verdict::Lease { .. } => return,
            Verdict::Retry { error, .. } => (error, error.code, &event.kind, "will be tried again"),
            Verdict::Dead { error, parks: true } => {
                (error, Code::EventDead, &event.id, "is dead, and its aggregate waits")
            }
            Verdict::Dead { error, parks: false } => (error, Code::EventDead, &event.id, "is dead"),
        };
        self.failed.fetch_add(1, Relaxed);
        self.condition.lock().last_refusal = Some(error.clone());

        let Some(held_back) = self.throttle.lock().admit(code, subject, Instant::now()) else { return };
        let others = if held_back > 0 {
            format!(" ({held_back} more failures like it were not reported)")
        } else {
            String::new()
        };
        let what = format!(
            "Event {} ({}) {fate}: {}{others}",
            printable(&event.id, 100),
            printable(&event.kind, 100),
            error.what
        );
        let warning = Warning::from(&Error { code, what: what.into(), cause: error.cause.clone() });
        (self.emit)(Warning { event_id: Some(event.id.clone()), ..warning });
    }
}
