//! What the Kafka sink and the Kafka consumer share: settings, the state of the connection, and the wire format.

pub mod record;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use serde::Deserialize;

use crate::error::{Code, Error, Policy, Result, printable};
use crate::net::CONNECT_DEADLINE;
use crate::tls;

/// librdkafka's settings, complete: `lib/connection/kafka.ts` has merged the user's with those that the guarantees need.
#[derive(Clone, Deserialize)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn check(&self) -> Result<()> {
        self.client_config().create_native_config().map(drop).map_err(refused_setting)
    }

    pub fn client_config(&self) -> ClientConfig {
        self.0.clone().into_iter().collect()
    }
}

/// Without the setting's value, which may be a password.
pub fn refused_setting(error: KafkaError) -> Error {
    let cause = match error {
        KafkaError::ClientConfig(_, why, name, _) => format!("{name}: {why}"),
        other => other.to_string(),
    };
    Error::caused(Code::InvalidOption, "librdkafka refuses its settings", printable(&cause, 300))
}

/// librdkafka reconnects by itself, and reports failures on the side. This keeps the one that says most.
#[derive(Default)]
pub struct Contact {
    failure: Mutex<Option<Error>>,
}

impl Contact {
    pub fn note(&self, error: &KafkaError, reason: &str) {
        use RDKafkaErrorCode::{Authentication, SSL, SaslAuthenticationFailed};
        let refused = match error.rdkafka_error_code() {
            // It also reports a connection that breaks during the handshake as one of these.
            Some(Authentication | SaslAuthenticationFailed) => !reason.contains("Local: "),
            Some(SSL) => tls::is_rejection(reason),
            _ => false,
        };
        let mut failure = self.failure.lock();
        if refused {
            *failure = Some(Error::caused(Code::BrokerRefused, "Cannot log in to Kafka", printable(reason, 500)));
        } else if failure.is_none() {
            *failure = Some(Error::caused(Code::BrokerUnavailable, "Cannot reach Kafka", printable(reason, 500)));
        }
    }

    pub fn is_doubtful(&self) -> bool {
        self.failure.lock().is_some()
    }

    pub fn doubt(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
    }

    /// Asks the cluster for an answer. It blocks. `serve` must let librdkafka's reports reach `note`.
    pub fn probe<C: ClientContext>(&self, client: &Client<C>, topic: &str, serve: impl Fn()) -> Result<()> {
        const TRIES: u32 = 4;
        for _ in 0..TRIES {
            // Asking for one topic is cheap on any cluster, and an answer that it is missing will do.
            if client.fetch_metadata(Some(topic), CONNECT_DEADLINE / TRIES).is_ok() {
                *self.failure.lock() = None;
                return Ok(());
            }
            serve();
            if let Some(refusal) = self.failure.lock().take_if(|error| error.policy() == Policy::Setup) {
                return Err(refusal);
            }
        }
        let silent =
            || Error::caused(Code::BrokerUnavailable, "Cannot reach Kafka", crate::net::silence(CONNECT_DEADLINE));
        Err(self.failure.lock().get_or_insert_with(silent).clone())
    }
}

/// A librdkafka client, whose drop blocks until its threads have ended. That happens on a thread of its own.
pub struct Handle<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Handle<T> {
    pub fn new(client: T) -> Arc<Self> {
        Arc::new(Self(Some(client)))
    }
}

impl<T: Send + 'static> Deref for Handle<T> {
    type Target = T;
    fn deref(&self) -> &T {
        self.0.as_ref().expect("the client is taken only on drop")
    }
}

impl<T: Send + 'static> Drop for Handle<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        std::thread::spawn(move || drop(client));
    }
}
