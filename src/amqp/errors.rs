use lapin::ErrorKind;

use crate::error::{Code, Error, chain, printable};
use crate::tls;

pub const ACCESS_REFUSED: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

/// The code and the words with which the broker closed a channel or the connection.
pub fn reply(error: &lapin::Error) -> Option<(u16, &str)> {
    match error.kind() {
        ErrorKind::ProtocolError(reply) => Some((reply.get_id(), reply.get_message().as_str())),
        _ => None,
    }
}

fn describe(error: &lapin::Error) -> String {
    printable(&reply(error).map_or_else(|| chain(error).replace("IO error: ", ""), |(_, words)| words.into()), 500)
}

pub fn explain(broker: &str, error: &lapin::Error) -> Error {
    match reply(error) {
        Some((ACCESS_REFUSED | PRECONDITION_FAILED, _)) => {
            Error::caused(Code::BrokerRefused, format_args!("{broker} refused"), describe(error))
        }
        _ => Error::caused(Code::BrokerUnavailable, format_args!("Lost the connection to {broker}"), describe(error)),
    }
}

pub fn explain_setup(broker: &str, error: &lapin::Error) -> Error {
    match super::topology::is_missing(error) {
        true => Error::caused(Code::QueueMissing, broker, describe(error)),
        false => explain(broker, error),
    }
}

pub fn explain_login(broker: &str, error: &lapin::Error) -> Error {
    let cause = describe(error);
    let refused = match reply(error) {
        // A virtual host that is down or full may yet come back; one that is not found or forbidden will not.
        Some((NOT_ALLOWED, words)) => !words.contains("limit"),
        Some((code, _)) => code == ACCESS_REFUSED,
        None => tls::is_rejection(&cause) || matches!(error.kind(), ErrorKind::InvalidProtocolVersion(_)),
    };
    if refused {
        Error::caused(Code::BrokerRefused, format_args!("Cannot log in to {broker}"), cause)
    } else {
        Error::caused(Code::BrokerUnavailable, format_args!("Cannot reach {broker}"), cause)
    }
}
