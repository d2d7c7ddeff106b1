use std::fmt::Display;

use crate::error::{Code, Error, printable};
use crate::tls;

pub const ACCESS_REFUSED: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The broker closed the channel or the connection.
    Closed {
        code: u16,
        words: String,
    },
    Broken(String),
}

impl Failure {
    pub fn broken(cause: impl Display) -> Self {
        Self::Broken(cause.to_string())
    }

    pub fn reply(&self) -> Option<(u16, &str)> {
        match self {
            Self::Closed { code, words } => Some((*code, words)),
            Self::Broken(_) => None,
        }
    }

    /// A queue whose node is down is "not found" as well, but in other words.
    pub fn is_missing(&self) -> bool {
        self.reply().is_some_and(|(code, words)| code == NOT_FOUND && words.contains("- no "))
    }

    fn describe(&self) -> String {
        let (Self::Closed { words, .. } | Self::Broken(words)) = self;
        printable(words, 500)
    }
}

pub fn explain(broker: &str, failure: &Failure) -> Error {
    match failure.reply() {
        Some((ACCESS_REFUSED | PRECONDITION_FAILED, _)) => {
            Error::caused(Code::BrokerRefused, format_args!("{broker} refused"), failure.describe())
        }
        _ => {
            Error::caused(Code::BrokerUnavailable, format_args!("Lost the connection to {broker}"), failure.describe())
        }
    }
}

pub fn explain_setup(broker: &str, failure: &Failure) -> Error {
    match failure.is_missing() {
        true => Error::caused(Code::QueueMissing, broker, failure.describe()),
        false => explain(broker, failure),
    }
}

pub fn explain_login(broker: &str, failure: &Failure) -> Error {
    let cause = failure.describe();
    let refused = match failure.reply() {
        // A virtual host that is down or full may yet come back; one that is not found or forbidden will not.
        Some((NOT_ALLOWED, words)) => !words.contains("limit"),
        Some((code, _)) => code == ACCESS_REFUSED,
        None => tls::is_rejection(&cause),
    };
    if refused {
        Error::caused(Code::BrokerRefused, format_args!("Cannot log in to {broker}"), cause)
    } else {
        Error::caused(Code::BrokerUnavailable, format_args!("Cannot reach {broker}"), cause)
    }
}
