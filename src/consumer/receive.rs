//! Takes messages from the broker, and sees each through to its acknowledgement.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::handling::{Fate, History, handle};
use super::session::SESSION;
use super::turns::{Turn, Turns};
use crate::backoff::OUTAGE;
use crate::config::Ordering;
use crate::error::{Code, Error, Result};
use crate::inbox::Origin;
use crate::inbox::letters::{self, Keep};
use crate::inlet::{Arrival, Delivery, Inlet, Subscription};

/// A quorum queue drops a message that it has handed out too often, and a crash counts against all that were
/// prefetched. From this many on, the message is safer in the database.
const RISKY_DELIVERIES: u32 = 2;
/// While every handler is busy, arrivals are gathered for this long, so that one query serves them all.
const GATHERING: Duration = Duration::from_millis(10);

pub struct Subscribed {
    subscription: Box<dyn Subscription>,
    revoked: CancellationToken,
}

pub async fn subscribe(context: &Context, inlet: &dyn Inlet) -> Result<Subscribed> {
    let revoked = context.stopping.child_token();
    Ok(Subscribed { subscription: inlet.subscribe(revoked.clone()).await?, revoked })
}

pub async fn receive(context: Arc<Context>, inlet: Arc<dyn Inlet>, mut first: Option<Subscribed>) {
    // It outlives a subscription, since a message that comes again must wait for its first copy's handler.
    let (mut turns, mut failures) = (Turns::default(), 0);
    while !context.stopping.is_cancelled() {
        let subscribing =
            async { if let Some(first) = first.take() { Ok(first) } else { subscribe(&context, &*inlet).await } };
        let failure = match context.stopping.run_until_cancelled(subscribing).await {
            None => return,
            Some(Err(error)) => error,
            Some(Ok(Subscribed { mut subscription, revoked })) => {
                failures = 0;
                context.monitor.broker_recovered();
                let listening = listen(&context, &mut *subscription, &revoked, &mut turns);
                let failure = revoked.run_until_cancelled(listening).await;
                revoked.cancel();
                // Closing is what lets the next consumer start, so that must wait for the handlers that are running.
                if context.stopping.is_cancelled() {
                    context.abandon.cancelled().await;
                    return subscription.close().await;
                }
                subscription.close().await;
                failure.unwrap_or_else(|| Error::new(Code::Internal, "The subscription was given up after a panic"))
            }
        };
        context.monitor.outage(&failure);
        failures += 1;
        context.stopping.run_until_cancelled(sleep(OUTAGE.after(failures))).await;
    }
}

/// Ends only with the subscription's failure.
async fn listen(
    context: &Arc<Context>,
    subscription: &mut dyn Subscription,
    revoked: &CancellationToken,
    turns: &mut Turns,
) -> Error {
    loop {
        let mut next = Some(subscription.next().await);
        if context.slots.available_permits() == 0 && context.messages.len() > 4 * context.config.concurrency as usize {
            sleep(GATHERING).await;
        }
        let mut deliveries = Vec::new();
        while let Some(arrival) = next {
            match arrival {
                Ok(Arrival::Delivery(delivery)) => deliveries.push(delivery),
                Ok(Arrival::Notice(notice)) => context.monitor.warn(&notice),
                Ok(Arrival::Trouble(trouble)) => context.monitor.outage(&trouble),
                Ok(Arrival::Recovered) => context.monitor.broker_recovered(),
                Err(error) => return error,
            }
            next = tokio::task::unconstrained(subscription.next()).now_or_never();
        }

        // A consumer that had the queue before us stored its letters before these messages were handed to us.
        turns.tidy();
        let ordered = context.config.rules.ordering == Ordering::Aggregate;
        let line =
            |delivery: &Delivery| delivery.message.line(&context.config.name).filter(|_| ordered && !delivery.control);
        let lines: Vec<Option<i64>> = deliveries.iter().map(line).collect();
        let fingerprints: Vec<_> =
            deliveries.iter().map(|each| each.message.fingerprint(&context.config.name)).collect();
        let ask =
            || letters::look_up(&context.database, lines.iter().flatten().copied().collect(), fingerprints.clone());
        let known = if deliveries.is_empty() { None } else { context.insist(revoked, ask).await }.unwrap_or_default();
        for ((delivery, line), fingerprint) in deliveries.into_iter().zip(lines).zip(fingerprints) {
            if known.closed.contains(&fingerprint) {
                context.monitor.record_handled(false);
                delivery.ack.ack(false);
                continue;
            }
            let (turn, held) = line.map(|line| (turns.join(line), known.held.contains(&line))).unwrap_or_default();
            context.spawn(revoked.clone(), see_through(context.clone(), delivery, turn, held).map(drop));
        }
    }
}

/// Returning early leaves the message to the broker.
async fn see_through(context: Arc<Context>, delivery: Delivery, mut turn: Turn, held: bool) -> Option<()> {
    let Delivery { message, revoked, ack, .. } = delivery;
    let (database, queue) = (&context.database, &context.config.name);
    if delivery.control {
        context.host.need_relay();
        let session = Origin { queue: SESSION.into(), message_id: letters::searchable(&message.event.id) };
        revoked.run_until_cancelled(context.flusher.flush(session, true)).await?;
        ack.ack(true);
        return Some(());
    }

    let held = turn.wait().await || held;
    if revoked.is_cancelled() {
        return None;
    }
    if held && context.insist(&revoked, || letters::store_behind(database, queue, &message)).await? {
        turn.end_as_letter();
        ack.ack(false);
        return Some(());
    }

    let fate = match delivery.deliveries >= RISKY_DELIVERIES {
        true => Fate::Keep(Keep {
            delay: Some(Duration::ZERO),
            holds: context.config.rules.ordering == Ordering::Aggregate,
            ..Keep::default()
        }),
        false => {
            handle(
                &context,
                &message,
                0,
                if delivery.redelivered { History::Redelivered } else { History::New },
                &revoked,
            )
            .await?
        }
    };
    match fate {
        Fate::Done { new, outgoing } => {
            drop((turn, message));
            if let Some(origin) = outgoing {
                // Also for an event that is scheduled, which the flush does not wait for.
                if new {
                    context.host.need_relay();
                }
                // A stop revokes it too, but then the acknowledgement still counts.
                let lost = revoked.cancelled().then(|()| async {
                    if context.stopping.is_cancelled() {
                        std::future::pending().await
                    }
                });
                tokio::select! {
                    () = context.flusher.flush(origin, false) => {}
                    () = lost => return None,
                }
            }
            ack.ack(new);
        }
        Fate::Keep(keep) => {
            context.insist(&revoked, || letters::store(database, queue, &message, &keep)).await?;
            turn.end_as_letter();
            context.letters_changed.notify_one();
            ack.ack(false);
        }
    }
    Some(())
}
