//! Connections to RabbitMQ.
//!
//! Every frame is written and read by amq-protocol, the codec under lapin. lapin's own client is not used: its thread
//! and its two promises for each message cost more than all the rest of the relay.

mod channel;
mod errors;
mod format;
pub mod incoming;
mod link;
mod login;
mod repair;
mod topology;
mod wire;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use openssl::ssl::SslConnector;
use serde::Deserialize;

pub use channel::{Channel, Received, Sender};
pub use errors::{ACCESS_REFUSED, Failure, NOT_FOUND, PRECONDITION_FAILED, explain, explain_setup};
pub use format::Format;
pub use link::Link;
pub use topology::{Queue, short};

use crate::error::{Code, Error, Policy, Result};
use crate::tls::TlsSettings;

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
