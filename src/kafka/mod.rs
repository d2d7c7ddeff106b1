//! What the Kafka sink and the Kafka consumer share: settings, the state of the connection, and the wire format.

pub mod record;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use serde::Deserialize;

use crate::error::{Code, Error, Policy, Result, printable};
use crate::net::{CONNECT_DEADLINE, silence};
use crate::tls;

const FIRST_PROBE: Duration = Duration::from_millis(250);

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
pub struct Contact(Mutex<Reports>);

#[derive(Default)]
struct Reports {
    /// The cluster has answered, and nothing has gone wrong since.
    sure: bool,
    all_down: bool,
    failure: Option<Error>,
}

impl Contact {
    pub fn note(&self, error: &KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, SSL, SaslAuthenticationFailed};
        let (mut reports, reason) = (self.0.lock(), printable(reason, 500));
        reports.sure = false;
        let refused = match error.rdkafka_error_code() {
            // It also reports a connection that breaks during the handshake as one of these.
            Some(Authentication | SaslAuthenticationFailed) => !reason.contains("Local: "),
            Some(SSL) => tls::is_rejection(&reason),
            Some(AllBrokersDown) => return reports.all_down = true,
            _ => false,
        };
        if refused {
            reports.failure = Some(Error::caused(Code::BrokerRefused, "Cannot log in to Kafka", reason));
        } else if reports.failure.as_ref().is_none_or(|earlier| earlier.policy() != Policy::Setup) {
            reports.failure = Some(Error::caused(Code::BrokerUnavailable, "Cannot reach Kafka", reason));
        }
    }

    pub fn is_doubtful(&self) -> bool {
        !self.0.lock().sure
    }

    pub fn doubt(&self) {
        self.0.lock().sure = false;
    }

    /// Asks the cluster for an answer. It blocks. `serve` must let librdkafka's reports reach `note`.
    pub fn probe<C: ClientContext>(&self, client: &Client<C>, topic: &str, serve: impl Fn()) -> Result<()> {
        let (began, mut patience) = (Instant::now(), FIRST_PROBE);
        while let Some(left) = CONNECT_DEADLINE.checked_sub(began.elapsed()) {
            // Asking for one topic is cheap on any cluster, and an answer that it is missing will do.
            if client.fetch_metadata(Some(topic), patience.min(left)).is_ok() {
                *self.0.lock() = Reports { sure: true, ..Reports::default() };
                return Ok(());
            }
            serve();
            // A report is acted on once. If the cluster has come back since, the next probe waits for it.
            let mut reports = self.0.lock();
            let all_down = std::mem::take(&mut reports.all_down);
            if let Some(failure) = reports.failure.take_if(|error| all_down || error.policy() == Policy::Setup) {
                return Err(failure);
            }
            patience *= 2;
        }
        let silent = || Error::caused(Code::BrokerUnavailable, "Cannot reach Kafka", silence(CONNECT_DEADLINE));
        Err(self.0.lock().failure.clone().unwrap_or_else(silent))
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
