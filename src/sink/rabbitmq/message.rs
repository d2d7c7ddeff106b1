//! An event as an AMQP message. What would close the channel or the connection is refused here instead.

use std::sync::Arc;

use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};

use crate::error::{Code, Error, Result};
use crate::event::{Event, HeaderValue};

const PERSISTENT: u8 = 2;
/// More than all properties but the headers can take in a frame.
const PROPERTY_BYTES: usize = 1280;

pub struct Message {
    pub event: Arc<Event>,
    pub routing_key: ShortString,
    pub properties: BasicProperties,
}

impl Message {
    pub fn new(event: Arc<Event>, routing_key: String, frame_max: usize) -> Result<Self> {
        let mut properties = BasicProperties::default()
            .with_message_id(short("id", event.id.clone())?)
            .with_type(short("type", event.kind.clone())?)
            .with_content_type(short("content type", event.body.content_type().into())?)
            .with_timestamp(event.created_at_ms.max(0).unsigned_abs() / 1000)
            .with_delivery_mode(PERSISTENT)
            .with_headers(headers(&event, frame_max)?);
        if let Some(id) = &event.correlation_id {
            properties = properties.with_correlation_id(short("correlation id", id.clone())?);
        }
        Ok(Self { event, routing_key: short("routing key", routing_key)?, properties })
    }
}

fn headers(event: &Event, frame_max: usize) -> Result<FieldTable> {
    let mut table = FieldTable::default();
    let mut bytes = PROPERTY_BYTES + event.aggregate_type.len() + event.aggregate_id.len();
    for (name, value) in &event.headers {
        if name == "CC" || name == "BCC" {
            return Err(unsendable(format!("RabbitMQ would read its {name} header as more routing keys")));
        }
        let (value, size) = match value {
            HeaderValue::Bool(value) => (AMQPValue::Boolean(*value), 1),
            HeaderValue::Integer(value) => (AMQPValue::LongLongInt(*value), 8),
            HeaderValue::Float(value) if value.is_finite() => (AMQPValue::Double(*value), 8),
            other => (AMQPValue::LongString(other.text().as_ref().into()), 4 + other.text().len()),
        };
        bytes += 2 + name.len() + size;
        table.insert(short("header name", name.clone())?, value);
    }
    // Headers cannot span frames, and the broker answers an oversized frame by closing the connection.
    if bytes > frame_max {
        return Err(unsendable(format!("its headers and aggregate do not fit RabbitMQ's frame of {frame_max} bytes")));
    }
    table.insert("aggregate_type".into(), AMQPValue::LongString(event.aggregate_type.as_str().into()));
    table.insert("aggregate_id".into(), AMQPValue::LongString(event.aggregate_id.as_str().into()));
    Ok(table)
}

fn short(field: &str, text: String) -> Result<ShortString> {
    if text.contains('\0') {
        return Err(unsendable(format!("its {field} has a NUL in it")));
    }
    let bytes = text.len();
    ShortString::try_new(text)
        .map_err(|_| unsendable(format!("its {field} is {bytes} bytes long, and AMQP allows 255")))
}

fn unsendable(why: String) -> Error {
    Error::new(Code::Unsendable, why)
}
