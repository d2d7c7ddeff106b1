//! Gives PostgreSQL's errors their codes. Only the server's message is passed on: its detail can quote a row.

use super::Table;
use crate::error::{Code, Error, chain};
use crate::tls;

pub fn explain(error: &tokio_postgres::Error, table: &Table) -> Error {
    let Some(answer) = error.as_db_error() else {
        return Error::caused(Code::DatabaseUnavailable, "Lost the connection to PostgreSQL", chain(error));
    };
    match answer.code().code() {
        "42501" => table.permission_denied(answer.message()),
        state => explain_state(state, answer.message()),
    }
}

pub fn explain_state(state: &str, message: &str) -> Error {
    let code = match state {
        "42P01" | "3F000" => Code::SchemaMissing,
        "42703" => Code::SchemaOutdated,
        "42501" => Code::PermissionDenied,
        // A standby, a session that was ended, a server that is full, starting or stopping.
        "0A000" | "25006" | "25P03" => Code::DatabaseUnavailable,
        _ if ["08", "53", "57"].iter().any(|class| state.starts_with(class)) => Code::DatabaseUnavailable,
        _ => Code::DatabaseError,
    };
    Error::caused(code, "PostgreSQL", format_args!("{message} ({state})"))
}

impl Error {
    /// The SQLSTATE, if the server gave one.
    pub fn state(&self) -> Option<&str> {
        self.cause
            .as_ref()?
            .strip_suffix(')')?
            .rsplit_once('(')
            .map(|(_, state)| state)
            .filter(|state| state.len() == 5)
    }

    pub fn has_state(&self, state: &str) -> bool {
        self.state() == Some(state)
    }
}

pub fn explain_login(server: &str, state: &str, cause: String) -> Error {
    // PgBouncer gives every error one state, and the driver's own errors have none.
    const REFUSALS: [&str; 6] = [
        "authentication",
        "no such database",
        "no such user",
        "unsupported startup parameter",
        "password missing",
        "does not support TLS",
    ];
    let refused = refuses_login(state) || REFUSALS.iter().any(|sign| cause.contains(sign)) || tls::is_rejection(&cause);
    if refused {
        Error::caused(Code::DatabaseRefused, format_args!("Cannot log in to {server}"), cause)
    } else {
        Error::caused(Code::DatabaseUnavailable, format_args!("Cannot reach {server}"), cause)
    }
}

/// Whether an SQLSTATE at login means a wrong user, password, database or setting.
pub fn refuses_login(state: &str) -> bool {
    ["28", "3D", "42", "22"].iter().any(|class| state.starts_with(class))
}

/// Whether a statement gave up waiting for a lock, or lost a deadlock, and may simply be run again.
pub fn lost_lock_race(error: &Error) -> bool {
    error.has_state("55P03") || error.has_state("40P01")
}
