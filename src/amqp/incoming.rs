//! An AMQP message from any producer, as an event.

use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::{AMQPValue, ShortString};
use serde_json::{Value, json};

use crate::clock::now_ms;
use crate::event::{Event, HeaderValue, Headers};
use crate::message::Message;

pub fn event(routing_key: &str, properties: &BasicProperties, body: Vec<u8>) -> Event {
    let text = |property: &Option<ShortString>| property.as_ref().map(ToString::to_string);
    let entries = properties.headers().iter().flat_map(|table| table.inner());
    let mut headers: Headers = entries.filter_map(|(name, value)| Some((name.to_string(), header(value)?))).collect();
    let mut take = |name| headers.remove(name).map(|value| value.text().into_owned()).unwrap_or_default();
    Event {
        id: text(properties.message_id()).unwrap_or_default(),
        kind: text(properties.kind()).unwrap_or_else(|| routing_key.into()),
        aggregate_type: take("aggregate_type"),
        aggregate_id: take("aggregate_id"),
        correlation_id: text(properties.correlation_id()),
        destination: Some(routing_key.into()),
        created_at_ms: properties.timestamp().map_or_else(now_ms, milliseconds),
        body: Message::body(body, properties.content_type().as_ref().map(ShortString::as_str)),
        headers,
        ..Event::default()
    }
}

/// AMQP says seconds, but producers also write thousandths, millionths or billionths of them.
fn milliseconds(timestamp: u64) -> i64 {
    (match timestamp.checked_ilog10().unwrap_or(0) {
        ..11 => timestamp * 1000,
        11..14 => timestamp,
        14..17 => timestamp / 1000,
        17.. => timestamp / 1_000_000,
    }) as i64
}

/// Tables and arrays, such as `x-death`, become JSON text.
fn header(value: &AMQPValue) -> Option<HeaderValue> {
    match to_json(value) {
        Value::Null => None,
        nested @ (Value::Array(_) | Value::Object(_)) => Some(HeaderValue::Text(nested.to_string())),
        scalar => serde_json::from_value(scalar).ok(),
    }
}

fn to_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Boolean(value) => json!(value),
        AMQPValue::ShortShortInt(value) => json!(value),
        AMQPValue::ShortShortUInt(value) => json!(value),
        AMQPValue::ShortInt(value) => json!(value),
        AMQPValue::ShortUInt(value) => json!(value),
        AMQPValue::LongInt(value) => json!(value),
        AMQPValue::LongUInt(value) => json!(value),
        AMQPValue::LongLongInt(value) => json!(value),
        AMQPValue::Timestamp(value) => json!(value),
        AMQPValue::Float(value) => json!(value),
        AMQPValue::Double(value) => json!(value),
        AMQPValue::DecimalValue(decimal) => json!(f64::from(decimal.value) / 10f64.powi(decimal.scale.into())),
        AMQPValue::ShortString(text) => json!(text.as_str()),
        AMQPValue::LongString(text) => json!(String::from_utf8_lossy(text.as_bytes())),
        AMQPValue::ByteArray(bytes) => json!(String::from_utf8_lossy(bytes.as_slice())),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => {
            table.inner().iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
        }
        AMQPValue::Void => Value::Null,
    }
}
