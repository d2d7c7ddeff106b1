//! Runs the handler on one message, until it has succeeded or the message has to be kept.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::calls::Answer;
use super::context::Context;
use crate::backoff::OUTAGE;
use crate::config::Ordering;
use crate::error::{Code, Error, Result, printable};
use crate::inbox::letters::Keep;
use crate::inbox::{Origin, crashes};
use crate::message::Message;
use crate::source::polling::upkeep;
use crate::verdict::{Verdict, on_failure};

/// One unfinished run may be a neighbour's fault. The runs after it are alone, and this many make the message dead.
const MAX_CRASHES: u32 = 4;
/// A handler that loses its connection this often in a row, while the database is up, is the cause itself.
const MAX_CUT_OFFS: u32 = 5;
/// A broker takes back a message that stays unacknowledged for too long: RabbitMQ after 30 minutes.
const MAX_HOLD: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum History {
    New,
    /// Its handler may have been started before.
    Redelivered,
    /// It is a letter. It waits between attempts in the table, where an operator can discard it.
    Stored,
}

pub enum Fate {
    /// `outgoing` names its events, if it may have any.
    Done {
        new: bool,
        outgoing: Option<Origin>,
    },
    Keep(Keep),
}

/// Resolves to nothing if the message was revoked first.
pub async fn handle(
    context: &Context,
    message: &Message,
    mut attempts: u32,
    history: History,
    revoked: &CancellationToken,
) -> Option<Fate> {
    let (began, rules, mut outages, mut cut_off) = (Instant::now(), &context.config.rules, 0, 0);
    loop {
        let answer = if history != History::New {
            run_watched(context, message, attempts + 1, revoked).await?
        } else {
            run(context, message, attempts + 1, revoked).await?
        };

        let alone_in_failing = matches!(answer, Ok(Answer::Outage { in_handler: true, .. }))
            && Box::pin(upkeep::ping(&context.database)).await.is_ok();
        cut_off = if alone_in_failing { cut_off + 1 } else { 0 };

        let (error, message_id) = match answer {
            Ok(Answer::Handled { outgoing }) => return Some(done(context, true, outgoing)),
            Ok(Answer::Duplicate { outgoing }) => return Some(done(context, false, Some(outgoing))),
            Ok(Answer::Failed { error, permanent, message_id }) => {
                (blame(context, &error, permanent).await, message_id)
            }
            Ok(Answer::MissingId) => {
                (Error::new(Code::MissingId, "it has no id, so its duplicates cannot be told"), None)
            }
            Ok(Answer::Outage { error, in_handler: true, .. }) if cut_off >= MAX_CUT_OFFS => {
                (blame(context, &error, false).await, None)
            }
            Ok(Answer::Outage { code, error, .. }) => {
                (Error::caused(code, "A handler's transaction failed", printable(&error, 500)), None)
            }
            Err(error) => (error, None),
        };
        let Some(verdict) = on_failure(rules, attempts, rules.ordering == Ordering::Aggregate, &error) else {
            context.monitor.outage(&error);
            outages += 1;
            revoked.run_until_cancelled(sleep(OUTAGE.after(outages))).await?;
            continue;
        };
        attempts += 1;
        context.monitor.record_message(&message.event, message_id.as_deref(), &verdict);
        let (delay, holds) = match verdict {
            Verdict::Retry { after, .. } if history != History::Stored && began.elapsed() + after < MAX_HOLD => {
                revoked.run_until_cancelled(sleep(after)).await?;
                continue;
            }
            Verdict::Retry { after, parks, .. } => (Some(after), parks),
            other => (None, matches!(other, Verdict::Dead { parks: true, .. })),
        };
        return Some(Fate::Keep(Keep { delay, attempts, error: Some(error), holds, message_id }));
    }
}

fn done(context: &Context, new: bool, outgoing: Option<Origin>) -> Fate {
    context.monitor.record_handled(new);
    Fate::Done { new, outgoing }
}

/// A handler that failed while the database was away is not charged for it.
async fn blame(context: &Context, error: &str, permanent: bool) -> Error {
    match Box::pin(upkeep::ping(&context.database)).await {
        Err(outage) => outage,
        Ok(()) => Error::handler(error, permanent),
    }
}

async fn run(
    context: &Context,
    message: &Message,
    attempt: u32,
    revoked: &CancellationToken,
) -> Option<Result<Answer>> {
    let _slot = revoked.run_until_cancelled(context.slots.acquire()).await?;
    context.host.calls.call(message, attempt).await.map(Ok)
}

/// Runs a message that may have killed a process before, and leaves a record that survives if it does so again.
async fn run_watched(
    context: &Context,
    message: &Message,
    attempt: u32,
    revoked: &CancellationToken,
) -> Option<Result<Answer>> {
    let (database, fingerprint) = (&context.database, &message.fingerprint(&context.config.name));
    let _watched = revoked.run_until_cancelled(Watched::begin(context, fingerprint)).await?;
    let crashed = context.insist(revoked, || crashes::count(database, fingerprint)).await?;
    let slots = context.slots.acquire_many(if crashed > 0 { context.config.slots() } else { 1 });
    let _slots = revoked.run_until_cancelled(slots).await?;

    let answer = if crashed < MAX_CRASHES {
        context.insist(revoked, || crashes::begin_run(database, fingerprint)).await?;
        context.host.calls.call(message, attempt).await.map(Ok)
    } else {
        Some(Err(Error::new(Code::Crashed, format!("the process ended {crashed} times while its handler ran"))))
    };
    // After a mere failure the earlier crashes still count, since the next attempt may be the one that crashes.
    let for_good = !matches!(answer, None | Some(Ok(Answer::Failed { .. } | Answer::Outage { .. })));
    // The answer counts even if this fails: the record then merely makes the next copy run alone.
    context.insist(revoked, || crashes::end_runs(database, vec![fingerprint.clone()], for_good)).map(|_| answer).await
}

/// Two copies of a message take turns, or each would take the other's record for a crash.
struct Watched<'a>(&'a Context, &'a [u8]);

impl<'a> Watched<'a> {
    async fn begin(context: &'a Context, fingerprint: &'a [u8]) -> Self {
        while !context.watched.lock().insert(fingerprint.into()) {
            sleep(Duration::from_millis(10)).await;
        }
        Self(context, fingerprint)
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.0.watched.lock().remove(self.1);
    }
}
