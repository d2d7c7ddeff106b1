//! A logged-in client, and the pool's way of making one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, NoTls, Statement};

use super::server::{Login, Server, Settings, Stream};
use crate::error::{Error, Result, chain};

pub struct Session {
    pub client: ClientWrapper,
    /// By template. There are none behind a pooler, where the next transaction may run on another backend.
    pub prepared: Option<Mutex<HashMap<String, Statement>>>,
    /// It has the settings of `begin_queue.sql` for good.
    pub tuned: AtomicBool,
}

impl Session {
    async fn open(settings: &Settings, stream: Stream, login: Login) -> Result<Self, tokio_postgres::Error> {
        let mut config = Config::new();
        config.user(&settings.user).dbname(&settings.database).application_name(&settings.application_name);
        // The stream is as encrypted as it is going to be.
        config.ssl_mode(SslMode::Disable);
        if let Some(password) = &login.password {
            config.password(password);
        }
        if let Some(options) = &settings.options {
            config.options(options);
        }
        let (client, driver) = config.connect_raw(stream, NoTls).await?;
        // When the driver ends, the client reports it on its next use.
        let client = ClientWrapper::new(client, tokio::spawn(async move { drop(driver.await) }));

        let (names, values): (Vec<_>, Vec<_>) = login.settings.into_iter().unzip();
        let sql = "SELECT pg_backend_pid(), ARRAY(SELECT set_config(name, value, false) FROM unnest($1, $2) AS s (name, value))";
        let rows = client.query_typed(sql, &[(&names, Type::TEXT_ARRAY), (&values, Type::TEXT_ARRAY)]).await?;
        let direct = rows.first().map(|row| row.get(0)) == Some(announced_backend(&client).await?);
        Ok(Self { client, prepared: direct.then(Mutex::default), tuned: AtomicBool::new(false) })
    }
}

/// The process id that the peer gave at login. A pooler makes one up, since no backend is the client's own.
/// The driver shows it only in a cancel request, so one is written to memory.
async fn announced_backend(client: &Client) -> Result<i32, tokio_postgres::Error> {
    let mut request = [0; 16];
    client.cancel_token().cancel_query_raw(std::io::Cursor::new(&mut request[..]), NoTls).await?;
    Ok(i32::from_be_bytes([request[8], request[9], request[10], request[11]]))
}

/// deadpool-postgres's own manager has one password for ever, and no deadline on the login.
pub struct Manager(pub Arc<Server>);

impl managed::Manager for Manager {
    type Type = Session;
    type Error = Error;

    async fn create(&self) -> Result<Session> {
        let server = &self.0;
        let explain = |error: tokio_postgres::Error| match error.as_db_error() {
            Some(answer) => server.failure(answer.code().code(), answer.message()),
            None => server.failure("", chain(&error)),
        };
        server.connect(|stream, login| Session::open(&server.settings, stream, login).map_err(explain)).await
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Error> {
        if session.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}
