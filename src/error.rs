//! Every failure has a code, and the code alone decides what the relay does about it and what the user is told to do.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    InvalidOption,
    Closed,
    SchemaMissing,
    SchemaOutdated,
    SchemaTooNew,
    TableMismatch,
    PermissionDenied,
    DatabaseRefused,
    DatabaseUnavailable,
    DatabaseError,
    BrokerRefused,
    BrokerUnavailable,
    BrokerBlocked,
    Nacked,
    Unroutable,
    TopicUnavailable,
    HandlerFailed,
    PermanentError,
    Unsendable,
    EventDead,
    MissingId,
    Crashed,
    MessageDead,
    SessionsUnserved,
    QueueMissing,
    WalUnavailable,
    SlotLost,
    BackfillStarted,
    RowsNotSent,
    RelayEvicted,
    StopTimeout,
    Internal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Nobody's fault but the server's: back off and try again. No event is charged an attempt.
    Outage,
    /// Waiting cannot mend it, so `start` rejects. A running relay treats it as an outage, since a person can.
    Setup,
    /// One event is charged an attempt, and is tried again later.
    Retry,
    /// One event can never be sent as it is.
    Dead,
}

impl Code {
    /// The policy, and the advice that ends the message. Where there is none, it depends on the case.
    fn response(self) -> (Policy, &'static str) {
        use Policy::{Dead, Outage, Retry, Setup};
        match self {
            Self::InvalidOption | Self::Closed | Self::PermissionDenied | Self::WalUnavailable => (Setup, ""),
            Self::SchemaMissing => (Setup, "Run outbox.migrate() first, or check the schema and table options."),
            Self::SchemaOutdated => (Setup, "Run outbox.migrate()."),
            Self::SchemaTooNew => (Setup, "Upgrade pg-outbox-relay in this service."),
            Self::TableMismatch => (Setup, "Alter the table, or give the outbox another name with the table option."),
            Self::DatabaseRefused => (Setup, "Check the user, password, database name and TLS settings."),
            Self::BrokerRefused => (Setup, "Check the user, password, permissions and TLS settings."),
            Self::DatabaseUnavailable => (Outage, "Check that it is running and can be reached from here."),
            Self::BrokerUnavailable => (Outage, "Nothing is lost while it is away."),
            Self::BrokerBlocked => (Outage, "Free memory or disk on the broker; events stay in the outbox till then."),
            Self::DatabaseError | Self::RelayEvicted | Self::SessionsUnserved => (Outage, ""),
            Self::StopTimeout => (Outage, "What was not confirmed is kept, and will be tried again."),
            Self::Internal => (Outage, "This is a bug in pg-outbox-relay; please report it. No event is lost."),
            Self::Nacked | Self::HandlerFailed => (Retry, ""),
            Self::Unroutable => (
                Retry,
                "Bind a queue, or if the event needs no subscriber, set the sink's option \
                 unroutable: { drop: [types] } or unroutable: 'drop'.",
            ),
            Self::TopicUnavailable => (Retry, "Create the topic, or grant this user the right to it."),
            Self::SlotLost => (
                Setup,
                "Start with source.backfill: true to send the rows that are still in the table, or call relay.dropSlot() to go on without them.",
            ),
            Self::BackfillStarted => {
                (Outage, "The table's rows are being sent again; those that were deleted meanwhile cannot be.")
            }
            Self::RowsNotSent => (Outage, "They are not sent. To send them, start with source.backfill: true."),
            Self::QueueMissing => (Setup, "Check its name; to have it declared, give declare: true or bindings."),
            Self::PermanentError | Self::Unsendable | Self::MissingId | Self::Crashed => (Dead, ""),
            Self::MessageDead => (Dead, "See outbox.inbox.list(), and use its retry or discard."),
            Self::EventDead => (Dead, "Use outbox.retry({ id }), which can also change it, or outbox.discard({ id })."),
        }
    }

    pub fn advice(self) -> &'static str {
        self.response().1
    }

    pub fn is_brokers(self) -> bool {
        use Code::{BrokerBlocked, BrokerRefused, BrokerUnavailable, QueueMissing, TopicUnavailable};
        matches!(self, BrokerRefused | BrokerUnavailable | BrokerBlocked | TopicUnavailable | QueueMissing)
    }

    pub fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
    }
}

/// Cheap to clone, since one failure may be the fate of a whole batch.
#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    /// What happened, without the advice and without a full stop. It never holds a payload or a password.
    pub what: Arc<str>,
    /// The server's or the library's own words.
    pub cause: Option<Arc<str>>,
}

impl Error {
    pub fn new(code: Code, what: impl Display) -> Self {
        Self { code, what: what.to_string().into(), cause: None }
    }

    pub fn caused(code: Code, context: impl Display, cause: impl Display) -> Self {
        let cause = cause.to_string();
        Self { code, what: format!("{context}: {cause}").into(), cause: Some(cause.into()) }
    }

    /// What a user's handler threw.
    pub fn handler(message: &str, permanent: bool) -> Self {
        let code = if permanent { Code::PermanentError } else { Code::HandlerFailed };
        Self::caused(code, "the handler failed", printable(message, 1000))
    }

    /// What happened and what to do, apart. Where the code has no advice, it is the message's last part.
    pub fn split_advice(&self) -> (&str, &str) {
        match self.code.advice() {
            "" => self.what.split_once(". ").unwrap_or((&self.what, "See the server's log")),
            advice => (&self.what, advice),
        }
    }

    pub fn policy(&self) -> Policy {
        self.code.response().0
    }

    /// Whether the fault lies with one event, rather than with a server or the set-up.
    pub fn blames_event(&self) -> bool {
        matches!(self.policy(), Policy::Retry | Policy::Dead)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stop = if self.what.ends_with(['.', ';']) { "" } else { "." };
        match self.code.advice() {
            "" => write!(f, "{}{stop}", self.what),
            advice => write!(f, "{}{stop} {advice}", self.what),
        }
    }
}

/// An error and its sources on one line, since libraries often keep the useful part in a source.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = String::new();
    for text in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string) {
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
    }
    line
}

/// Somebody else's text, fit for one line of a log: cut short, with control characters spelt out.
pub fn printable(text: &str, max_chars: usize) -> String {
    let mut line = String::new();
    for (count, char) in text.chars().enumerate() {
        match char {
            _ if count == max_chars => return line + "…",
            _ if char.is_control() => line.extend(char.escape_default()),
            _ => line.push(char),
        }
    }
    line
}
