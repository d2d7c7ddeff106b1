//! Keeps a long outage, or a million failing events, down to a handful of warnings.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::error::{Code, Error};

const WINDOW: Duration = Duration::from_secs(30);
const SUBJECTS_PER_WINDOW: usize = 10;

/// The `WireError` of `lib/native.ts`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Warning {
    pub code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
}

impl From<&Error> for Warning {
    fn from(error: &Error) -> Self {
        Self {
            code: error.code,
            message: error.to_string(),
            cause: error.cause.as_deref().map(Into::into),
            event_id: None,
        }
    }
}

#[derive(Default)]
pub struct Throttle(HashMap<Code, Window>);

struct Window {
    opened: Instant,
    subjects: Vec<String>,
    held_back: u64,
}

impl Throttle {
    /// Lets one warning through for each subject of a code in a window, up to a few subjects.
    /// It answers with how many of that code were held back since the last one.
    pub fn admit(&mut self, code: Code, subject: &str, now: Instant) -> Option<u64> {
        let window = self.0.entry(code).or_insert(Window { opened: now, subjects: Vec::new(), held_back: 0 });
        if now >= window.opened + WINDOW {
            (window.opened, window.subjects) = (now, Vec::new());
        }
        if window.subjects.len() >= SUBJECTS_PER_WINDOW || window.subjects.iter().any(|seen| seen == subject) {
            window.held_back += 1;
            return None;
        }
        window.subjects.push(subject.into());
        Some(std::mem::take(&mut window.held_back))
    }
}
