//! A message that a consumer has received. Any producer may have sent it, so any of its fields may be empty.

use std::sync::Arc;

use openssl::sha::Sha256;
use serde::{Deserialize, Serialize};

use crate::event::{Body, Event, Headers, JSON, OCTETS};

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    /// Its `destination` is the routing key or topic that it came by.
    pub event: Arc<Event>,
    /// In Kafka: `partition:offset`.
    pub position: Option<String>,
}

/// All of a message but its body, as the letters table keeps it. This is a stored format: fields may be added.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    id: String,
    r#type: String,
    aggregate_type: String,
    aggregate_id: String,
    headers: Headers,
    correlation_id: Option<String>,
    destination: Option<String>,
    content_type: String,
    created_at_ms: i64,
    position: Option<String>,
}

impl Message {
    /// Producers often send JSON without saying so, so a body is JSON if it parses, unless it says that it is bytes.
    pub fn body(bytes: Vec<u8>, content_type: Option<&str>) -> Body {
        match Body::from_bytes(bytes, Some(if content_type == Some(OCTETS) { OCTETS } else { JSON })) {
            Body::Bytes { bytes, .. } => Body::Bytes { bytes, content_type: content_type.unwrap_or(OCTETS).into() },
            json => json,
        }
    }

    /// Its aggregate in this queue, if it has one.
    pub fn line(&self, queue: &str) -> Option<i64> {
        let Event { aggregate_type, aggregate_id, .. } = &*self.event;
        let hash =
            (!aggregate_id.is_empty()).then(|| digest([queue, aggregate_type, aggregate_id].map(str::as_bytes)))?;
        hash.first_chunk().copied().map(i64::from_be_bytes)
    }

    /// Tells it from other messages without asking the user's code for its id, since that code may be what crashes.
    pub fn fingerprint(&self, queue: &str) -> Vec<u8> {
        let Event { id, kind, aggregate_type, aggregate_id, destination, correlation_id, body, headers, .. } =
            &*self.event;
        // The broker adds headers such as x-delivery-count as it hands a message out again.
        let counters = ["x-delivery-count", "x-acquired-count", "x-death"];
        let headers: Vec<_> = headers.iter().filter(|(name, _)| !counters.contains(&name.as_str())).collect();
        // A producer that sends a message twice gives it two positions.
        let position = self.position.as_ref().filter(|_| id.is_empty());
        let fields = (id, kind, aggregate_type, aggregate_id, destination, correlation_id, headers, position);
        digest([queue.as_bytes(), &serde_json::to_vec(&fields).unwrap_or_default(), body.bytes()]).into()
    }

    pub fn with_id(&self, id: String) -> Self {
        Self { event: Arc::new(Event { id, ..Event::clone(&self.event) }), position: self.position.clone() }
    }

    pub fn envelope(&self) -> String {
        let event = &self.event;
        let envelope = Envelope {
            id: event.id.clone(),
            r#type: event.kind.clone(),
            aggregate_type: event.aggregate_type.clone(),
            aggregate_id: event.aggregate_id.clone(),
            headers: event.headers.clone(),
            correlation_id: event.correlation_id.clone(),
            destination: event.destination.clone(),
            content_type: event.body.content_type().into(),
            created_at_ms: event.created_at_ms,
            position: self.position.clone(),
        };
        serde_json::to_string(&envelope).expect("an envelope has only string keys")
    }

    pub fn from_envelope(envelope: &str, body: Vec<u8>) -> serde_json::Result<Self> {
        let envelope: Envelope = serde_json::from_str(envelope)?;
        let event = Event {
            id: envelope.id,
            kind: envelope.r#type,
            aggregate_type: envelope.aggregate_type,
            aggregate_id: envelope.aggregate_id,
            headers: envelope.headers,
            correlation_id: envelope.correlation_id,
            destination: envelope.destination,
            body: Body::from_bytes(body, Some(&envelope.content_type)),
            created_at_ms: envelope.created_at_ms,
            ..Event::default()
        };
        Ok(Self { event: Arc::new(event), position: envelope.position })
    }
}

fn digest<const N: usize>(parts: [&[u8]; N]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finish()
}
