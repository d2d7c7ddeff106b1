//! An event as a Kafka record and back. The topic, the key and the `id` header are those of Debezium's outbox router.

use rdkafka::message::{BorrowedMessage, Header, Headers as _, Message as _, OwnedHeaders};

use crate::event::{Body, Event, HeaderValue, Headers};
use crate::message::Message;

const ID: &str = "id";
const TYPE: &str = "type";
const AGGREGATE_TYPE: &str = "aggregate_type";
const CORRELATION_ID: &str = "correlation_id";
const CONTENT_TYPE: &str = "content_type";

pub fn is_topic(name: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".."
}

/// A user's header gives way to one of ours with the same name, since clients disagree on which of two counts.
pub fn headers(event: &Event) -> OwnedHeaders {
    let own = [
        (ID, Some(event.id.as_str())),
        (TYPE, Some(event.kind.as_str())),
        (AGGREGATE_TYPE, Some(event.aggregate_type.as_str())),
        (CORRELATION_ID, event.correlation_id.as_deref()),
        (CONTENT_TYPE, matches!(event.body, Body::Bytes { .. }).then(|| event.body.content_type())),
    ];
    let own = own.into_iter().filter_map(|(key, value)| Some((key, value?)));
    let mut headers = OwnedHeaders::new_with_capacity(4 + event.headers.len());
    for (key, value) in own.clone() {
        headers = headers.insert(Header { key, value: Some(value) });
    }
    for (key, value) in event.headers.iter().filter(|(key, _)| own.clone().all(|(taken, _)| taken != *key)) {
        headers = headers.insert(Header { key, value: Some(value.text().as_bytes()) });
    }
    headers
}

pub fn message(record: &BorrowedMessage<'_>) -> Message {
    // rdkafka panics over a name that is not UTF-8, and the same record would come again for ever.
    let entries = record.headers().into_iter().flat_map(|all| {
        (0..all.count()).filter_map(move |index| std::panic::catch_unwind(|| all.try_get(index)).ok().flatten())
    });
    let mut headers: Headers =
        entries.filter_map(|header| Some((header.key.into(), HeaderValue::Text(text(header.value?))))).collect();
    let mut take = |name| headers.remove(name).map(|value| value.text().into_owned());
    let (topic, content_type) = (record.topic(), take(CONTENT_TYPE));
    let event = Event {
        id: take(ID).unwrap_or_default(),
        kind: take(TYPE).unwrap_or_else(|| topic.into()),
        aggregate_type: take(AGGREGATE_TYPE).unwrap_or_else(|| topic.trim_start_matches("outbox.event.").into()),
        aggregate_id: record.key().map(text).unwrap_or_default(),
        correlation_id: take(CORRELATION_ID),
        destination: Some(topic.into()),
        created_at_ms: record.timestamp().to_millis().unwrap_or_default(),
        // A tombstone is null.
        body: record.payload().map(|bytes| Message::body(bytes.into(), content_type.as_deref())).unwrap_or_default(),
        headers,
        ..Event::default()
    };
    Message { event: event.into(), position: Some(format!("{}:{}", record.partition(), record.offset())) }
}

/// Bytes that are not UTF-8 are given in hexadecimal. Replacing them would make two binary ids the same.
fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| hex::encode(bytes), Into::into)
}
