//! The socket of one connection: frames go out in batches, and come in to their channels.
//!
//! Once the broker has closed a channel, any frame on it would cost the whole connection. So a channel's frames are
//! written under the same lock that closes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::frame::{AMQPFrame, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, channel, connection};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::sync::CancellationToken;

use super::Failure;
use super::repair::repair;
use crate::net::silence;

/// How long the last frame of a connection may take.
pub const GOODBYE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Wire {
    state: Mutex<State>,
    written: Notify,
    /// Zero until it has been agreed.
    pub heartbeat: watch::Sender<Duration>,
    ended: CancellationToken,
}

#[derive(Default)]
struct State {
    unsent: Vec<u8>,
    /// The open channels. Each is told of its end by its last item.
    routes: HashMap<u16, UnboundedSender<Result<AMQPFrame, Failure>>>,
    last_id: u16,
    blocked: bool,
    failure: Option<Failure>,
}

pub type Incoming = UnboundedReceiver<Result<AMQPFrame, Failure>>;

/// For a frame whose strings have been checked.
pub fn encode(frame: &AMQPFrame, out: &mut Vec<u8>) {
    *out = gen_frame(frame)(std::mem::take(out).into()).expect("a checked frame can be written").write;
}

async fn answer_close(mut stream: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    let (close_ok, mut bytes) = (connection::AMQPMethod::CloseOk(connection::CloseOk {}), Vec::new());
    encode(&AMQPFrame::Method(0, AMQPClass::Connection(close_ok)), &mut bytes);
    stream.write_all(&bytes).await?;
    stream.shutdown().await
}

impl Wire {
    /// Resolves at once, with the frames of channel 0.
    pub fn start(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> (Arc<Self>, Incoming) {
        let (wire, (route, incoming)) = (Arc::new(Self::default()), unbounded_channel());
        wire.state.lock().routes.insert(0, route);
        let (this, (reading, mut writing)) = (wire.clone(), tokio::io::split(stream));
        tokio::spawn(async move {
            tokio::select! {
                biased;
                Err(failure) = this.read(reading) => {
                    this.end(failure.clone());
                    if matches!(failure, Failure::Closed { .. }) {
                        let _ = timeout(GOODBYE, answer_close(&mut writing)).await;
                    }
                }
                Err(failure) = this.write(&mut writing) => this.end(failure),
                () = this.ended.cancelled() => {}
            }
        });
        (wire, incoming)
    }

    /// Takes a channel number up to `most`. They go round, so that a late frame does not find a successor.
    pub fn route(&self, most: u16) -> Result<(u16, Incoming), Failure> {
        let state = &mut *self.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        let mut ids = (state.last_id..most).chain(0..state.last_id).map(|id| id + 1);
        state.last_id = ids.find(|id| !state.routes.contains_key(id)).ok_or(Failure::broken("no channel is left"))?;
        let (route, incoming) = unbounded_channel();
        state.routes.insert(state.last_id, route);
        Ok((state.last_id, incoming))
    }

    /// Lets `write` add frames of a channel, unless that has ended.
    pub fn send(&self, id: u16, write: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.state.lock();
        if state.routes.contains_key(&id) {
            write(&mut state.unsent);
            self.written.notify_one();
        }
    }

    pub fn is_alive(&self) -> bool {
        !self.ended.is_cancelled()
    }

    pub fn is_blocked(&self) -> bool {
        self.state.lock().blocked
    }

    /// Closes the socket, and fails every channel.
    pub fn end(&self, failure: Failure) {
        let state = &mut *self.state.lock();
        let failure = state.failure.get_or_insert(failure);
        state.routes.drain().for_each(|(_, route)| drop(route.send(Err(failure.clone()))));
        self.ended.cancel();
    }

    async fn write(&self, mut stream: impl AsyncWrite + Unpin) -> Result<(), Failure> {
        loop {
            let idle = self.after_heartbeats(0.5);
            let beats = tokio::select! { () = self.written.notified() => false, _ = idle => true };
            let mut bytes = std::mem::take(&mut self.state.lock().unsent);
            if beats {
                encode(&AMQPFrame::Heartbeat, &mut bytes);
            }
            stream.write_all(&bytes).await.map_err(Failure::broken)?;
            stream.flush().await.map_err(Failure::broken)?;
        }
    }

    async fn read(&self, stream: impl AsyncRead) -> Result<(), Failure> {
        // A frame is a type, a channel, a length, that many bytes, and an end marker.
        let mut codec = LengthDelimitedCodec::builder();
        codec.length_field_offset(3).length_adjustment(8).num_skip(0).max_frame_length(1 << 27);
        let mut frames = std::pin::pin!(codec.new_read(stream));
        loop {
            let frame = tokio::select! {
                biased;
                frame = frames.next() => frame.ok_or_else(|| Failure::broken("the broker closed it"))?,
                silent = self.after_heartbeats(2.0) => return Err(Failure::broken(silence(silent))),
            };
            let frame = repair(frame.map_err(Failure::broken)?.freeze());
            self.receive(parse_frame(&frame[..]).map_err(|_| Failure::broken("a frame is malformed"))?.1)?;
        }
    }

    /// It never resolves on a connection that has no heartbeat.
    async fn after_heartbeats(&self, count: f32) -> Duration {
        let mut heartbeat = self.heartbeat.subscribe();
        let agreed = heartbeat.wait_for(|period| !period.is_zero()).await.map(|period| period.mul_f32(count));
        let wait = agreed.expect("the wire holds the sender");
        sleep(wait).await;
        wait
    }

    fn receive(&self, frame: AMQPFrame) -> Result<(), Failure> {
        use {AMQPClass::Channel, AMQPClass::Connection, AMQPFrame::Method};
        let state = &mut *self.state.lock();
        match frame {
            Method(_, Connection(connection::AMQPMethod::Close(close))) => {
                return Err(Failure::Closed { code: close.reply_code, words: close.reply_text.to_string() });
            }
            Method(_, Connection(connection::AMQPMethod::Blocked(_))) => state.blocked = true,
            Method(_, Connection(connection::AMQPMethod::Unblocked(_))) => state.blocked = false,
            Method(id, Channel(channel::AMQPMethod::Close(close))) => {
                encode(&Method(id, Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {}))), &mut state.unsent);
                self.written.notify_one();
                let failure = Failure::Closed { code: close.reply_code, words: close.reply_text.to_string() };
                state.routes.remove(&id).inspect(|route| drop(route.send(Err(failure))));
            }
            Method(id, Channel(channel::AMQPMethod::CloseOk(_))) => drop(state.routes.remove(&id)),
            Method(id, _) | AMQPFrame::Header(id, _) | AMQPFrame::Body(id, _) => {
                state.routes.get(&id).inspect(|route| drop(route.send(Ok(frame))));
            }
            _ => {}
        }
        Ok(())
    }
}
