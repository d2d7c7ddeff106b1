//! A replication connection, which tokio-postgres does not have: log in, run simple queries, and stream.

use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use fallible_iterator::FallibleIterator;
use futures_util::StreamExt;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorFields, Message};
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::pgoutput::{EPOCH_UNIX_MS, Lsn};
use crate::clock::now_ms;
use crate::error::{Code, Error, Result};
use crate::net::silence;
use crate::postgres::{Login, Server, Stream, identifier};

const SESSION: [(&str, &str); 10] = [
    ("replication", "database"),
    ("client_encoding", "UTF8"),
    ("bytea_output", "hex"),
    ("client_min_messages", "warning"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_session_timeout", "0"),
    // A backfill must fail rather than leave out the rows that a policy hides.
    ("row_security", "off"),
    // These free the slot of a relay that is frozen. The last also makes a busy server show a sign of life every 10 s.
    ("idle_in_transaction_session_timeout", "20s"),
    ("wal_sender_timeout", "20s"),
];
const WRITE_DEADLINE: Duration = Duration::from_secs(10);
/// Making a slot waits for the transactions that are running, and a backfill sorts the table.
const QUERY_DEADLINE: Duration = Duration::from_secs(600);
const COPY_BOTH: u8 = b'W';

pub struct Replication {
    frames: FramedRead<Stream, LengthDelimitedCodec>,
}

impl Replication {
    /// How long a stream may be silent although it has been asked for an answer.
    pub const SILENCE: Duration = Duration::from_secs(15);

    pub async fn connect(server: &Server) -> Result<Self> {
        let codec = LengthDelimitedCodec::builder()
            .length_field_offset(1)
            .length_adjustment(1)
            .num_skip(0)
            .max_frame_length(1 << 30)
            .new_codec();
        let log_in = async |stream, login: Login| {
            let mut connection = Self { frames: FramedRead::with_capacity(stream, codec, 256 << 10) };
            match connection.log_in(server, &login.password.unwrap_or_default()).await {
                Ok(()) => Ok(connection),
                Err(error) if error.has_state("42501") => {
                    let role = identifier(&server.settings.user);
                    let what = format!(
                        "This role may not stream the WAL. As a superuser, run: ALTER ROLE {role} REPLICATION; (on RDS: GRANT rds_replication TO {role};)"
                    );
                    Err(Error { cause: error.cause, ..Error::new(Code::PermissionDenied, what) })
                }
                Err(error) => {
                    Err(server.failure(error.state().unwrap_or_default(), error.cause.as_ref().unwrap_or(&error.what)))
                }
            }
        };
        server.connect(log_in).await
    }

    async fn log_in(&mut self, server: &Server, password: &str) -> Result<()> {
        let settings = &server.settings;
        let own = [
            ("user", &settings.user),
            ("database", &settings.database),
            ("application_name", &settings.application_name),
        ];
        let own = own.into_iter().chain(settings.options.iter().map(|options| ("options", options)));
        let parameters = own.map(|(name, value)| (name, value.as_str())).chain(SESSION).collect::<Vec<_>>();
        self.send(|out| frontend::startup_message(parameters, out)).await?;

        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        loop {
            match self.message().await? {
                Some(Message::AuthenticationCleartextPassword) => {
                    self.send(|out| frontend::password_message(password.as_bytes(), out)).await?
                }
                Some(Message::AuthenticationMd5Password(body)) => {
                    let hash = md5_hash(settings.user.as_bytes(), password.as_bytes(), body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                Some(Message::AuthenticationSasl(_)) => {
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)).await?
                }
                Some(Message::AuthenticationSaslContinue(body)) => {
                    self.send(|out| {
                        scram.update(body.data()).and_then(|()| frontend::sasl_response(scram.message(), out))
                    })
                    .await?;
                }
                Some(Message::AuthenticationSaslFinal(body)) => scram.finish(body.data()).map_err(lost)?,
                Some(Message::ReadyForQuery(_)) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Hands over each row in its text form. The server may take `patience` over each.
    pub async fn query(&mut self, sql: &str, patience: Duration, mut each: impl FnMut(&[Option<&str>])) -> Result<()> {
        self.send(|out| frontend::query(sql, out)).await?;
        loop {
            match timeout(patience, self.message()).await.map_err(|_| lost(silence(patience)))?? {
                Some(Message::DataRow(row)) => {
                    let text = |range: Option<_>| {
                        Ok(range.and_then(|range: std::ops::Range<usize>| str::from_utf8(&row.buffer()[range]).ok()))
                    };
                    each(&row.ranges().map(text).collect::<Vec<_>>().map_err(lost)?);
                }
                Some(Message::ReadyForQuery(_)) | None => return Ok(()),
                Some(_) => {}
            }
        }
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql, QUERY_DEADLINE, |_| {}).await
    }

    /// For making a slot. A session that waits for other transactions does not notice by itself that we have left,
    /// and would go on to make it. Only SQL starts the check, so a replication command must follow some.
    pub async fn execute_while_connected(&mut self, statements: &[&str]) -> Result<()> {
        // Other systems may refuse the setting.
        self.execute("SELECT set_config('client_connection_check_interval', '250', false) WHERE version() ~ 'linux'")
            .await?;
        for statement in statements {
            self.execute(statement).await?;
        }
        self.execute("RESET client_connection_check_interval").await
    }

    /// Streams from where the slot stands. A position of our own could be from before a failover.
    pub async fn start(&mut self, slot: &str, publication: &str) -> Result<()> {
        // The replication grammar knows no E'' strings.
        let names = identifier(publication).replace('\'', "''");
        self.execute(&format!(
            "START_REPLICATION SLOT {} LOGICAL 0/0 (proto_version '1', publication_names '{names}')",
            identifier(slot)
        ))
        .await
    }

    /// The next message of the stream, for [`super::pgoutput::decode`]. Safe to cancel.
    pub async fn next(&mut self) -> Result<BytesMut> {
        loop {
            let mut frame = self.frame().await?;
            if frame[0] == b'd' {
                frame.advance(5);
                return Ok(frame);
            }
            if matches!(parse(frame)?, Some(Message::CopyDone | Message::CommandComplete(_))) {
                return Err(lost("the server ended the stream"));
            }
        }
    }

    /// Lets the server forget the WAL before `safe`, and asks for a sign of life if `ping`.
    pub async fn confirm(&mut self, safe: Lsn, ping: bool) -> Result<()> {
        let clock = (now_ms() - EPOCH_UNIX_MS) as u64 * 1000;
        let mut status = vec![b'r'];
        [safe, safe, safe, clock].into_iter().for_each(|field| status.put_u64(field));
        status.push(ping.into());
        self.send(|out| frontend::CopyData::new(&status[..]).map(|data| data.write(out))).await
    }

    /// Resolves once the server has read all that we sent, and let go of the slot.
    pub async fn close(mut self) {
        let terminate = |out: &mut BytesMut| {
            frontend::terminate(out);
            Ok(())
        };
        if self.send(terminate).await.is_ok() {
            let _ = timeout(Duration::from_secs(2), async { while self.frame().await.is_ok() {} }).await;
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let (mut out, stream) = (BytesMut::new(), self.frames.get_mut());
        write(&mut out).map_err(lost)?;
        let written = timeout(WRITE_DEADLINE, async { stream.write_all(&out).await.and(stream.flush().await) }).await;
        written.map_err(|_| lost(silence(WRITE_DEADLINE)))?.map_err(lost)
    }

    async fn frame(&mut self) -> Result<BytesMut> {
        let frame = self.frames.next().await.ok_or_else(|| lost("the server closed it"))?.map_err(lost)?;
        if frame.len() < 5 { Err(lost("a message is too short")) } else { Ok(frame) }
    }

    async fn message(&mut self) -> Result<Option<Message>> {
        parse(self.frame().await?)
    }
}

/// `None` is the start of streaming, which the library has no name for.
fn parse(mut frame: BytesMut) -> Result<Option<Message>> {
    if frame[0] == COPY_BOTH {
        return Ok(None);
    }
    match Message::parse(&mut frame).map_err(lost)? {
        Some(Message::ErrorResponse(body)) => Err(report(body.fields())),
        // From version 18, a missing publication is only a warning, and the slot moves on past its rows.
        Some(Message::NoticeResponse(body)) if report(body.fields()).code == Code::SlotLost => {
            Err(report(body.fields()))
        }
        message => Ok(message),
    }
}

fn report(fields: ErrorFields<'_>) -> Error {
    let fields: Vec<_> = fields
        .map(|field| Ok((field.type_(), String::from_utf8_lossy(field.value_bytes()).into_owned())))
        .collect()
        .unwrap_or_default();
    let field = |kind| fields.iter().find(|(each, _)| *each == kind).map_or("", |(_, value)| value);
    // By the function that raised it, since the message may be in any language.
    if matches!(field(b'C'), "42704" | "55000") && field(b'R').to_lowercase().contains("publication") {
        return Error::caused(Code::SlotLost, "The slot reaches back to when it had no publication", field(b'M'));
    }
    crate::postgres::explain_state(field(b'C'), field(b'M'))
}

pub fn lost(cause: impl std::fmt::Display) -> Error {
    Error::caused(Code::DatabaseUnavailable, "Lost the replication connection to PostgreSQL", cause)
}
