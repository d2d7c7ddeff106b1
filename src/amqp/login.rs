//! The handshake that opens a connection.

use std::time::Duration;

use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use amq_protocol::protocol::AMQPClass::Connection;
use amq_protocol::protocol::connection::{AMQPMethod as Method, Open, StartOk, TuneOk};
use amq_protocol::types::{AMQPValue, FieldTable};

use super::wire::{Wire, encode};
use super::{Channel, Failure, Node, short};

/// A peer that is silent for two of these is gone. It does not depend on the event loop, so it can be short.
const HEARTBEAT_SECONDS: u16 = 5;
const MOST_FRAME_BYTES: u32 = 128 << 10;
/// What RabbitMQ says only to a client that asks for it.
const CAPABILITIES: [&str; 5] = [
    "publisher_confirms",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "authentication_failure_close",
];

/// Resolves to the limits that were agreed.
pub async fn log_in(wire: &Wire, connection: &mut Channel, node: &Node) -> Result<TuneOk, Failure> {
    wire.send(0, |out| encode(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()), out));
    connection.next().await?;

    let start = StartOk {
        client_properties: client_properties(),
        mechanism: short("PLAIN"),
        response: format!("\0{}\0{}", node.username, node.password).into(),
        locale: short("en_US"),
    };
    let Connection(Method::Tune(offer)) = connection.ask(Connection(Method::StartOk(start))).await? else {
        return Err(Failure::broken("the broker did not go on with the handshake"));
    };
    let agreed = TuneOk {
        channel_max: lesser(offer.channel_max, u16::MAX),
        frame_max: lesser(offer.frame_max, MOST_FRAME_BYTES),
        heartbeat: lesser(offer.heartbeat, node.heartbeat.unwrap_or(HEARTBEAT_SECONDS)),
    };
    connection.sender().send(Connection(Method::TuneOk(agreed.clone())));
    wire.heartbeat.send_replace(Duration::from_secs(agreed.heartbeat.into()));

    connection.ask(Connection(Method::Open(Open { virtual_host: short(&node.vhost) }))).await.map(|_| agreed)
}

/// Zero stands for no limit.
fn lesser<T: Ord + Default>(offered: T, wanted: T) -> T {
    [offered, wanted].into_iter().filter(|limit| *limit != T::default()).min().unwrap_or_default()
}

fn client_properties() -> FieldTable {
    let (mut properties, mut capabilities) = (FieldTable::default(), FieldTable::default());
    for name in CAPABILITIES {
        capabilities.insert(short(name), AMQPValue::Boolean(true));
    }
    properties.insert(short("capabilities"), AMQPValue::FieldTable(capabilities));
    for name in ["product", "connection_name"] {
        properties.insert(short(name), AMQPValue::LongString("pg-outbox-relay".into()));
    }
    properties
}
