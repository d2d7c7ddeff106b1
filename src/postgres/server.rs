//! Reaching the server, with the settings that pg worked out for the app's own connections.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use openssl::ssl::SslConnector;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::errors::explain_login;
use crate::error::{Code, Error, Result};
use crate::net::{CONNECT_DEADLINE, dial, silence};
use crate::tls::{MaybeTls, TlsSettings, secure};

const HOOK_DEADLINE: Duration = Duration::from_secs(15);
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    host: String,
    port: u16,
    pub user: String,
    pub database: String,
    password: Option<String>,
    pub options: Option<String>,
    pub application_name: String,
    tls: Option<TlsSettings>,
    direct_tls: bool,
}

/// What only JavaScript can find out: a password that changes, and the settings that the pool's hooks make.
#[derive(Default, Deserialize)]
pub struct Login {
    pub password: Option<String>,
    pub settings: BTreeMap<String, String>,
}

pub type LoginHook = Box<dyn Fn() -> BoxFuture<'static, Result<Login>> + Send + Sync>;

#[cfg(unix)]
type Socket = Either<TcpStream, tokio::net::UnixStream>;
#[cfg(not(unix))]
type Socket = Either<TcpStream, TcpStream>;
pub type Stream = MaybeTls<Socket>;

pub struct Server {
    pub settings: Settings,
    tls: Option<SslConnector>,
    hook: Option<LoginHook>,
}

impl Server {
    pub fn new(settings: Settings, hook: Option<LoginHook>) -> Result<Self> {
        let tls = settings.tls.as_ref().map(|tls| tls.connector(b"\x0apostgresql")).transpose()?;
        Ok(Self { settings, tls, hook })
    }

    /// Opens a stream, encrypted if the settings say so, and lets `log_in` speak the protocol on it.
    pub async fn connect<T, F>(&self, log_in: impl FnOnce(Stream, Login) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let login = self.login().await?;
        let socket = self.socket().await.map_err(|cause| self.failure("", cause))?;
        let handshake = async {
            let stream = self.encrypt(socket).await.map_err(|cause| self.failure("", cause))?;
            log_in(stream, login).await
        };
        timeout(CONNECT_DEADLINE, handshake).await.map_err(|_| self.failure("", silence(CONNECT_DEADLINE)))?
    }

    /// A failure to connect, with the server's SQLSTATE if it gave one.
    pub fn failure(&self, state: &str, cause: impl Display) -> Error {
        explain_login(&format!("PostgreSQL at {}:{}", self.settings.host, self.settings.port), state, cause.to_string())
    }

    async fn login(&self) -> Result<Login> {
        let Some(hook) = &self.hook else {
            return Ok(Login { password: self.settings.password.clone(), ..Login::default() });
        };
        let late = |_| Error::caused(Code::DatabaseUnavailable, "No password for PostgreSQL", silence(HOOK_DEADLINE));
        timeout(HOOK_DEADLINE, hook()).await.map_err(late)?
    }

    async fn socket(&self) -> io::Result<Socket> {
        let Settings { host, port, .. } = &self.settings;
        #[cfg(unix)]
        if host.starts_with('/') {
            return tokio::net::UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await.map(Either::Right);
        }
        dial(host, *port).await.map(Either::Left)
    }

    async fn encrypt(&self, mut socket: Socket) -> io::Result<Stream> {
        let Settings { host, tls, direct_tls, .. } = &self.settings;
        if tls.is_some() && !direct_tls {
            socket.write_all(&SSL_REQUEST).await?;
            match socket.read_u8().await? {
                b'S' => {}
                b'N' => return Err(io::Error::other("the server does not support TLS")),
                _ => return Err(io::Error::other("the server did not take the connection")),
            }
        }
        // As in pg, `servername` counts only where the host is an address.
        let name = tls.as_ref().and_then(|tls| tls.servername.as_ref()).filter(|_| host.parse::<IpAddr>().is_ok());
        secure(socket, self.tls.as_ref(), name.unwrap_or(host)).await
    }
}
