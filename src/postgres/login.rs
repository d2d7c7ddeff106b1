//! Opens a connection with the settings that pg worked out for the app's own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use futures_util::future::BoxFuture;
use openssl::ssl::SslConnector;
use postgres_openssl::TlsConnector;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::TlsConnect;
use tokio_postgres::types::Type;
use tokio_postgres::{Config, NoTls};
use tokio_util::either::Either;

use super::errors::explain_login;
use crate::error::{Code, Error, Result};
use crate::net::{CONNECT_DEADLINE, dial, silence};
use crate::tls::TlsSettings;

const HOOK_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    host: String,
    port: u16,
    user: String,
    database: String,
    password: Option<String>,
    options: Option<String>,
    application_name: String,
    tls: Option<TlsSettings>,
    direct_tls: bool,
}

/// What only JavaScript can find out: a password that changes, and the settings that the pool's hooks make.
#[derive(Default, Deserialize)]
pub struct Login {
    password: Option<String>,
    settings: BTreeMap<String, String>,
}

pub type LoginHook = Box<dyn Fn() -> BoxFuture<'static, Result<Login>> + Send + Sync>;

#[cfg(unix)]
type Socket = Either<TcpStream, tokio::net::UnixStream>;
#[cfg(not(unix))]
type Socket = Either<TcpStream, TcpStream>;

pub struct Server {
    settings: Settings,
    tls: Option<SslConnector>,
    hook: Option<LoginHook>,
}

impl Server {
    pub fn new(settings: Settings, hook: Option<LoginHook>) -> Result<Self> {
        let mut tls = settings.tls.as_ref().map(TlsSettings::connector).transpose()?;
        if let Some(builder) = &mut tls {
            postgres_openssl::set_postgresql_alpn(builder).map_err(tls_failure)?;
        }
        Ok(Self { settings, tls: tls.map(|builder| builder.build()), hook })
    }

    async fn connect(&self) -> Result<ClientWrapper> {
        let login = self.login().await?;
        let socket = self.socket().await?;
        let handshake = async {
            match self.tls()? {
                Some(tls) => self.log_in(socket, tls, &login).await,
                None => self.log_in(socket, NoTls, &login).await,
            }
        };
        timeout(CONNECT_DEADLINE, handshake).await.map_err(|_| self.unreachable(silence(CONNECT_DEADLINE)))?
    }

    async fn login(&self) -> Result<Login> {
        let Some(hook) = &self.hook else {
            return Ok(Login { password: self.settings.password.clone(), ..Login::default() });
        };
        let late = |_| Error::caused(Code::DatabaseUnavailable, "No password for PostgreSQL", silence(HOOK_DEADLINE));
        timeout(HOOK_DEADLINE, hook()).await.map_err(late)?
    }

    async fn socket(&self) -> Result<Socket> {
        let Settings { host, port, .. } = &self.settings;
        #[cfg(unix)]
        if host.starts_with('/') {
            let socket = tokio::net::UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await;
            return Ok(Either::Right(socket.map_err(|cause| self.unreachable(cause))?));
        }
        Ok(Either::Left(dial(host, *port).await.map_err(|cause| self.unreachable(cause))?))
    }

    fn tls(&self) -> Result<Option<TlsConnector>> {
        let (Some(connector), Some(settings)) = (&self.tls, &self.settings.tls) else { return Ok(None) };
        // As in pg, `servername` counts only where the host is an address.
        let host = &self.settings.host;
        let name = settings.servername.as_ref().filter(|_| host.parse::<std::net::IpAddr>().is_ok()).unwrap_or(host);
        Ok(Some(TlsConnector::new(connector.configure().map_err(tls_failure)?, name)))
    }

    async fn log_in<T>(&self, socket: Socket, tls: T, login: &Login) -> Result<ClientWrapper>
    where
        T: TlsConnect<Socket, Stream: Send + 'static>,
    {
        let Settings { user, database, options, application_name, direct_tls, .. } = &self.settings;
        let mut config = Config::new();
        config.user(user).dbname(database).application_name(application_name);
        config.ssl_mode(if self.tls.is_some() { SslMode::Require } else { SslMode::Disable });
        config.ssl_negotiation(if *direct_tls { SslNegotiation::Direct } else { SslNegotiation::Postgres });
        if let Some(password) = &login.password {
            config.password(password);
        }
        if let Some(options) = options {
            config.options(options);
        }

        let explain = |error| explain_login(&self.describe(), &error);
        let (client, driver) = config.connect_raw(socket, tls).await.map_err(explain)?;
        // When the driver ends, the client reports it on its next use.
        let client = ClientWrapper::new(client, tokio::spawn(async move { drop(driver.await) }));
        for (name, value) in &login.settings {
            let sql = "SELECT set_config($1, $2, false)";
            client.execute_typed(sql, &[(name, Type::TEXT), (value, Type::TEXT)]).await.map_err(explain)?;
        }
        Ok(client)
    }

    fn describe(&self) -> String {
        format!("PostgreSQL at {}:{}", self.settings.host, self.settings.port)
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::caused(Code::DatabaseUnavailable, format_args!("Cannot reach {}", self.describe()), cause)
    }
}

fn tls_failure(cause: openssl::error::ErrorStack) -> Error {
    Error::caused(Code::Internal, "OpenSSL failed", cause)
}

/// deadpool-postgres's own manager has one password for ever, and no deadline on the login.
pub struct Manager(pub Arc<Server>);

impl managed::Manager for Manager {
    type Type = ClientWrapper;
    type Error = Error;

    async fn create(&self) -> Result<ClientWrapper> {
        self.0.connect().await
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<Error> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}
