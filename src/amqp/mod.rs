//! Connections to RabbitMQ. lapin's own recovery stays off: a lost connection is dropped, and a new one is made.

mod errors;
mod format;
pub mod incoming;
mod repair;
mod topology;
mod wire;

use std::net::{Shutdown, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use lapin::uri::{AMQPAuthority, AMQPQueryString, AMQPUri, AMQPUserInfo};
use lapin::{Channel, Connection};
use openssl::ssl::SslConnector;
use serde::Deserialize;
use tokio::time::timeout;

pub use errors::{ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, explain, explain_setup, reply};
pub use format::Format;
pub use topology::{Queue, short};

use crate::error::{Code, Error, Policy, Result};
use crate::net::{CONNECT_DEADLINE, dial, silence};
use crate::tls::{self, TlsSettings};

/// A peer that is silent for two of these is gone. The heartbeat runs on a thread of its own, so it can be short.
const HEARTBEAT_SECONDS: u16 = 5;
const CALL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Deserialize)]
pub struct Node {
    host: String,
    port: u16,
    username: String,
    password: String,
    vhost: String,
    heartbeat: Option<u16>,
    tls: Option<TlsSettings>,
}

pub struct Cluster {
    nodes: Vec<(Node, Option<SslConnector>)>,
    next: AtomicUsize,
}

impl Cluster {
    pub fn new(nodes: &[Node]) -> Result<Self> {
        let secured = |node: &Node| Ok((node.clone(), node.tls.as_ref().map(|tls| tls.connector(b"")).transpose()?));
        Ok(Self { nodes: nodes.iter().map(secured).collect::<Result<_>>()?, next: AtomicUsize::new(0) })
    }

    /// Tries each node once, beginning after the one that was last in use.
    pub async fn connect(&self) -> Result<Link> {
        let mut failure: Option<Error> = None;
        for _ in &self.nodes {
            let (node, tls) = &self.nodes[self.next.fetch_add(1, Relaxed) % self.nodes.len()];
            match Link::open(node, tls.as_ref()).await {
                Ok(link) => return Ok(link),
                // A refusal says more than a node that is down.
                Err(error) => failure = failure.filter(|earlier| earlier.policy() == Policy::Setup).or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| Error::new(Code::InvalidOption, "No RabbitMQ URL was given")))
    }
}

/// A second handle on the socket. lapin cannot close a connection whose peer is silent or has blocked it, and its
/// thread would stay for ever; shutting the socket down ends it.
struct Plug(TcpStream);

impl Plug {
    fn pull(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Drop for Plug {
    fn drop(&mut self) {
        self.pull();
    }
}

pub struct Link {
    connection: Connection,
    plug: Plug,
    severed: AtomicBool,
    pub name: String,
}

impl Link {
    async fn open(node: &Node, connector: Option<&SslConnector>) -> Result<Self> {
        let name = format!("RabbitMQ at {}:{}", node.host, node.port);
        let socket = async {
            let socket = dial(&node.host, node.port).await?.into_std()?;
            Ok::<_, std::io::Error>((Plug(socket.try_clone()?), tokio::net::TcpStream::from_std(socket)?))
        };
        let (plug, socket) = socket.await.map_err(|cause| errors::explain_login(&name, &cause.into()))?;

        let handshake = async {
            let name = node.tls.as_ref().and_then(|tls| tls.servername.as_ref()).unwrap_or(&node.host);
            wire::handshake(tls::secure(socket, connector, name).await?, node.uri()).await
        };
        let connection = match timeout(CONNECT_DEADLINE, handshake).await {
            Ok(answer) => answer,
            Err(_) => Err(std::io::Error::other(silence(CONNECT_DEADLINE)).into()),
        };
        let connection = connection.map_err(|error| errors::explain_login(&name, &error))?;
        Ok(Self { connection, plug, severed: false.into(), name })
    }

    pub fn is_alive(&self) -> bool {
        self.connection.status().connected() && !self.severed.load(Relaxed)
    }

    /// Under a resource alarm the broker stops reading from a connection that publishes.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    pub fn frame_max(&self) -> usize {
        self.connection.configuration().frame_max() as usize
    }

    /// Ends the connection at once. Whatever is waiting on it fails.
    pub fn sever(&self) {
        self.severed.store(true, Relaxed);
        self.plug.pull();
    }

    /// Says goodbye if the broker is listening, and does not wait long for its answer.
    pub async fn close(&self) {
        if self.is_alive() && !self.is_blocked() {
            let _ = timeout(Duration::from_millis(250), self.connection.close(200, "stopping".into())).await;
        }
        self.sever();
    }

    /// Waits for the broker's answer, and gives the connection up if none comes. The time in which the broker says
    /// that it is blocked does not count: it will answer in the end, and sending again would only make duplicates.
    pub async fn within<T>(&self, deadline: Duration, call: impl Future<Output = T>) -> lapin::Result<T> {
        let mut call = std::pin::pin!(call);
        let mut silent = Duration::ZERO;
        while silent < deadline {
            const TICK: Duration = Duration::from_secs(1);
            match timeout(TICK, &mut call).await {
                Ok(answer) => return Ok(answer),
                Err(_) if self.is_blocked() && self.is_alive() => silent = Duration::ZERO,
                Err(_) => silent += TICK,
            }
        }
        self.sever();
        Err(std::io::Error::other(silence(deadline)).into())
    }

    pub async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> lapin::Result<T> {
        self.within(CALL_DEADLINE, call).await?
    }

    pub async fn channel(&self) -> lapin::Result<Channel> {
        self.call(self.connection.create_channel()).await
    }
}

impl Node {
    fn uri(&self) -> AMQPUri {
        let userinfo = AMQPUserInfo { username: self.username.clone(), password: self.password.clone() };
        AMQPUri {
            authority: AMQPAuthority { userinfo, host: self.host.clone(), port: self.port },
            vhost: self.vhost.clone(),
            query: AMQPQueryString { heartbeat: self.heartbeat.or(Some(HEARTBEAT_SECONDS)), ..Default::default() },
            ..Default::default()
        }
    }
}
