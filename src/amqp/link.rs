//! One connection. It is never recovered: a lost one is dropped, and a new one is made.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, channel, connection};
use openssl::ssl::SslConnector;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::errors::explain_login;
use super::login::log_in;
use super::wire::{GOODBYE, Wire};
use super::{Channel, Failure, Node};
use crate::error::Error;
use crate::net::{CONNECT_DEADLINE, dial, silence};
use crate::tls;

const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// The slowest link that is given the time to carry what has been published.
const BYTES_PER_SECOND: usize = 1 << 20;

pub struct Link {
    wire: Arc<Wire>,
    /// Channel 0, until it is used to say goodbye.
    connection: Mutex<Option<Channel>>,
    limits: connection::TuneOk,
    pub name: String,
    /// Of all its channels. An answer may have to wait until they have reached the broker.
    pub unconfirmed_bytes: AtomicUsize,
}

impl Link {
    pub(super) async fn open(node: &Node, connector: Option<&SslConnector>) -> Result<Self, Error> {
        let name = format!("RabbitMQ at {}:{}", node.host, node.port);
        let explain = |failure| explain_login(&name, &failure);
        let socket = dial(&node.host, node.port).await.map_err(Failure::broken).map_err(explain)?;
        let handshake = async {
            let host = node.tls.as_ref().and_then(|tls| tls.servername.as_ref()).unwrap_or(&node.host);
            let (wire, incoming) = Wire::start(tls::secure(socket, connector, host).await.map_err(Failure::broken)?);
            let mut connection = Channel::new(wire.clone(), 0, incoming);
            // Made first, so that the socket is closed however this ends.
            let mut link = Self {
                wire,
                connection: Mutex::default(),
                limits: Default::default(),
                name: name.clone(),
                unconfirmed_bytes: AtomicUsize::new(0),
            };
            link.limits = log_in(&link.wire, &mut connection, node).await?;
            link.connection = Mutex::new(Some(connection));
            Ok(link)
        };
        let late = |_| Err(Failure::broken(silence(CONNECT_DEADLINE)));
        timeout(CONNECT_DEADLINE, handshake).await.unwrap_or_else(late).map_err(explain)
    }

    pub fn is_alive(&self) -> bool {
        self.wire.is_alive()
    }

    /// Under a resource alarm the broker stops reading from a connection that publishes.
    pub fn is_blocked(&self) -> bool {
        self.wire.is_blocked()
    }

    pub fn frame_max(&self) -> usize {
        self.limits.frame_max as usize
    }

    pub fn channel_max(&self) -> usize {
        self.limits.channel_max.into()
    }

    /// Ends the connection at once. Whatever is waiting on it fails.
    pub fn sever(&self) {
        self.wire.end(Failure::broken("it was given up"));
    }

    /// Says goodbye if the broker is listening, and does not wait long for its answer.
    pub async fn close(&self) {
        let connection = self.connection.lock().take();
        if let Some(mut connection) = connection.filter(|_| !self.is_blocked()) {
            let close = connection::AMQPMethod::Close(connection::Close { reply_code: 200, ..Default::default() });
            let _ = timeout(GOODBYE, connection.ask(AMQPClass::Connection(close))).await;
        }
        self.sever();
    }

    /// Waits for the broker's answer, and gives the connection up if none comes. The time in which the broker says
    /// that it is blocked does not count: it will answer in the end, and sending again would only make duplicates.
    pub async fn within<T>(
        &self,
        deadline: Duration,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let deadline = deadline + Duration::from_secs((self.unconfirmed_bytes.load(Relaxed) / BYTES_PER_SECOND) as u64);
        let mut call = std::pin::pin!(call);
        let mut silent = Duration::ZERO;
        while silent < deadline {
            const TICK: Duration = Duration::from_secs(1);
            match timeout(TICK, &mut call).await {
                Ok(answer) => return answer,
                Err(_) if self.is_blocked() => silent = Duration::ZERO,
                Err(_) => silent += TICK,
            }
        }
        let failure = Failure::broken(silence(deadline));
        self.wire.end(failure.clone());
        Err(failure)
    }

    /// Opens a channel, and has the broker carry out these methods on it.
    pub async fn channel(
        &self,
        methods: impl IntoIterator<Item = AMQPClass, IntoIter: Send>,
    ) -> Result<Channel, Failure> {
        let (id, incoming) = self.wire.route(self.limits.channel_max)?;
        let mut channel = Channel::new(self.wire.clone(), id, incoming);
        for method in [AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))].into_iter().chain(methods) {
            self.within(CALL_DEADLINE, channel.ask(method)).await?;
        }
        Ok(channel)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.sever();
    }
}
