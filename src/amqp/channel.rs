//! One channel: methods out, and methods with their content in.

use std::sync::Arc;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, FRAME_OVERHEAD};
use amq_protocol::protocol::basic::{self, AMQPMethod as Basic, AMQPProperties};
use amq_protocol::protocol::{AMQPClass, channel};

use super::Failure;
use super::wire::{Incoming, Wire, encode};

const BASIC_CLASS: u16 = 60;

pub struct Channel {
    sender: Sender,
    incoming: Incoming,
    /// A method whose content is still coming, and how long its body is to be.
    partial: Option<(Received, Option<usize>)>,
    /// How many messages have been published on it, which is how the broker numbers its confirms.
    pub published: u64,
}

/// What it sends after the channel has ended is dropped.
#[derive(Clone)]
pub struct Sender {
    wire: Arc<Wire>,
    id: u16,
}

pub struct Received {
    pub method: AMQPClass,
    pub properties: AMQPProperties,
    pub body: Vec<u8>,
}

impl Sender {
    pub fn send(&self, method: AMQPClass) {
        self.wire.send(self.id, |out| encode(&AMQPFrame::Method(self.id, method), out));
    }
}

impl Channel {
    pub(super) fn new(wire: Arc<Wire>, id: u16, incoming: Incoming) -> Self {
        Self { sender: Sender { wire, id }, incoming, partial: None, published: 0 }
    }

    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    pub fn is_open(&self) -> bool {
        !self.incoming.is_closed()
    }

    /// For a method that the broker answers, on a channel that nothing else arrives on yet.
    pub async fn ask(&mut self, method: AMQPClass) -> Result<AMQPClass, Failure> {
        self.sender.send(method);
        Ok(self.next().await?.method)
    }

    pub fn publish(&mut self, publish: basic::Publish, properties: AMQPProperties, body: &[u8], frame_max: usize) {
        let id = self.sender.id;
        let header = AMQPContentHeader { class_id: BASIC_CLASS, body_size: body.len() as u64, properties };
        self.published += 1;
        self.sender.wire.send(id, |out| {
            encode(&AMQPFrame::Method(id, AMQPClass::Basic(Basic::Publish(publish))), out);
            encode(&AMQPFrame::Header(id, header), out);
            body.chunks(frame_max - FRAME_OVERHEAD).for_each(|part| encode(&AMQPFrame::Body(id, part.into()), out));
        });
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Received, Failure> {
        loop {
            let frame = self.incoming.recv().await.ok_or_else(|| Failure::broken("the channel has ended"))??;
            match (frame, &mut self.partial) {
                (AMQPFrame::Method(_, method), None) => {
                    let has_content = matches!(method, AMQPClass::Basic(Basic::Deliver(_) | Basic::Return(_)));
                    let received = Received { method, properties: AMQPProperties::default(), body: Vec::new() };
                    self.partial = Some((received, (!has_content).then_some(0)));
                }
                (AMQPFrame::Header(_, header), Some((received, size @ None))) => {
                    (received.properties, *size) = (header.properties, Some(header.body_size as usize));
                }
                (AMQPFrame::Body(_, part), Some((received, Some(_)))) => received.body.extend(part),
                _ => return Err(Failure::broken("a frame came out of turn")),
            }
            if let Some((received, _)) = self.partial.take_if(|(received, size)| *size == Some(received.body.len())) {
                return Ok(received);
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // Channel 0 is the connection itself.
        if self.is_open() && self.sender.id != 0 {
            let close = channel::Close { reply_code: 200, ..Default::default() };
            self.sender.send(AMQPClass::Channel(channel::AMQPMethod::Close(close)));
        }
    }
}
