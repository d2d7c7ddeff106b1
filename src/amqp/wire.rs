//! Runs lapin on a stream of our own making: connected within our deadlines, with our TLS, and its frames repaired.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use async_compat::Compat;
use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt, TryStreamExt};
use futures_util::{AsyncRead, AsyncWrite};
use lapin::tcp::AsyncTcpStream;
use lapin::uri::AMQPUri;
use lapin::{Connection, ConnectionProperties};
use parking_lot::Mutex;
use tokio::io::{Join, WriteHalf};
use tokio::net::TcpStream;
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

use super::repair::{may_need_repair, repair};
use crate::tls::MaybeTls;

type Wire = Compat<Join<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>, WriteHalf<MaybeTls<TcpStream>>>>;

pub async fn handshake(stream: MaybeTls<TcpStream>, uri: AMQPUri) -> lapin::Result<Connection> {
    let (incoming, outgoing) = tokio::io::split(stream);
    // A frame is a type, a channel, a length, that many bytes, and an end marker.
    let frames = LengthDelimitedCodec::builder()
        .length_field_offset(3)
        .length_adjustment(8)
        .num_skip(0)
        .max_frame_length(1 << 27)
        .new_read(incoming);
    let frames = frames.map_ok(|frame| if may_need_repair(&frame) { repair(frame.freeze()) } else { frame.freeze() });
    let wire = Mutex::new(Some(Compat::new(tokio::io::join(StreamReader::new(frames.boxed()), outgoing))));

    let once = async move |_, _| Ok(AsyncTcpStream::Plain(wire.lock().take().ok_or_else(unsupported)?));
    let runtime = Runtime::new(RuntimeParts::new(Tokio::current(), Timers(Tokio::current())));
    Connection::connector(
        uri,
        runtime,
        once,
        ConnectionProperties::default().with_connection_name("pg-outbox-relay".into()),
    )
    .await
}

/// lapin takes the type of its stream from its reactor. This one has tokio's timers, and opens nothing.
#[derive(Clone, Debug)]
struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Wire;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn register<H: Read + Write + Send + 'static>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Wire, _>(unsupported())
    }

    fn tcp_connect_addr(&self, _: SocketAddr) -> impl Future<Output = io::Result<Wire>> + Send + 'static {
        std::future::ready(Err(unsupported()))
    }
}

fn unsupported() -> io::Error {
    io::ErrorKind::Unsupported.into()
}
