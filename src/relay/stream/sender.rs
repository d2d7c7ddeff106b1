//! Sends the window's events through the dispatcher, a few batches at a time.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::window::{Item, Window};
use crate::backoff::OUTAGE;
use crate::config::Ordering;
use crate::error::Error;
use crate::relay::dispatch::{Outcome, Round};
use crate::relay::pace::next_batch_size;
use crate::relay::run::Run;
use crate::supervise::caught;
use crate::verdict::Verdict;

/// How many batches may be out at once.
const ROUNDS: usize = 8;

/// Events that are back from the sink, in the order of their batch.
pub struct Returned {
    items: Vec<(Item, Outcome)>,
    occasion: Occasion,
    outage: Option<Error>,
}

enum Occasion {
    /// `managed` says how many events it sent, if it ran out of time.
    RoundEnded {
        managed: Option<usize>,
    },
    LateReceipt,
}

pub struct Sender {
    run: Arc<Run>,
    pub window: Window,
    rounds: usize,
    /// Events with no aggregate have no chain to keep them in order, so a batch waits for all of the one before it.
    single_file: bool,
    batch_size: usize,
    returns: (mpsc::UnboundedSender<Returned>, mpsc::UnboundedReceiver<Returned>),
    outages: u32,
    resume_at: Instant,
    pub outage: Option<Error>,
    /// The next reader sends the same events again, so no round may go on beside it.
    ended: CancellationToken,
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

impl Sender {
    pub fn new(run: Arc<Run>, has_aggregates: bool) -> Self {
        let (batch_size, returns) = (run.batch_size, mpsc::unbounded_channel());
        Self {
            ended: run.ended.child_token(),
            single_file: !has_aggregates
                && run.rules.ordering == Ordering::Aggregate
                && run.dispatcher.sink.keeps_line(),
            run,
            window: Window::default(),
            rounds: 0,
            batch_size,
            returns,
            outages: 0,
            resume_at: Instant::now(),
            outage: None,
        }
    }

    pub fn send(&mut self, begun_only: bool) {
        let now = Instant::now();
        // One round is enough to find out whether the broker is back.
        let most = if self.outage.is_some() || self.single_file { 1 } else { ROUNDS };
        while self.rounds < most && self.resume_at <= now {
            let batch = self.window.take(self.batch_size, begun_only, now);
            if batch.is_empty() {
                return;
            }
            self.rounds += 1;
            let (run, ended, returns) = (self.run.clone(), self.ended.clone(), self.returns.0.clone());
            let whole = self.single_file;
            tokio::spawn(async move { ended.run_until_cancelled(round(&run, batch, whole, returns)).await });
        }
    }

    /// Safe to cancel.
    pub async fn returned(&mut self) -> Returned {
        self.returns.1.recv().await.expect("the sender holds the channel open")
    }

    pub fn settle(&mut self, Returned { items, occasion, mut outage }: Returned) {
        if let Occasion::RoundEnded { managed } = occasion {
            self.rounds -= 1;
            self.batch_size = next_batch_size(self.batch_size, managed, self.run.batch_size);
        }
        let (monitor, mut delivered) = (&self.run.monitor, false);
        let (confirmed, back): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|(_, outcome)| matches!(outcome, Outcome::Delivered));
        for (item, _) in confirmed {
            monitor.record(&item.event, &Verdict::Delivered);
            self.window.confirm(&item);
            delivered = true;
        }
        for (mut item, outcome) in back.into_iter().rev() {
            let retry_at = match outcome {
                // There is nowhere to park it, so even what can never be sent is tried until it is skipped.
                Outcome::Failed(error) if error.blames_event() => {
                    Arc::make_mut(&mut item.event).attempts += 1;
                    let after = self.run.rules.backoff().after(item.event.attempts);
                    monitor.record(&item.event, &Verdict::Retry { after, error, parks: true });
                    Some(Instant::now() + after)
                }
                Outcome::Failed(error) => {
                    outage = Some(error);
                    None
                }
                _ => None,
            };
            self.window.put_back(item, retry_at);
        }

        if let Some(error) = outage {
            monitor.outage(&error);
            // The rounds that were out together have met one outage.
            if self.resume_at <= Instant::now() {
                self.outages += 1;
                self.resume_at = Instant::now() + OUTAGE.after(self.outages);
            }
            self.outage = Some(error);
        } else if delivered {
            monitor.broker_recovered();
            (self.outages, self.outage) = (0, None);
        }
    }
}

/// Returns the batch as far as it has receipts in time, and the rest one by one. With `whole` it waits for them all.
async fn round(run: &Run, batch: Vec<Item>, whole: bool, returns: mpsc::UnboundedSender<Returned>) {
    let events: Vec<_> = batch.iter().map(|item| (item.event.clone(), Some(item.chain))).collect();
    let sent = caught(async {
        run.dispatcher.sink.ready().await?;
        Ok(run.dispatcher.send(&events).await)
    });
    let Round { mut outcomes, timed_out, mut late } = match sent.await {
        Ok(round) => round,
        Err(error) => {
            let items = batch.into_iter().map(|item| (item, Outcome::Unsent)).collect();
            let occasion = Occasion::RoundEnded { managed: None };
            return drop(returns.send(Returned { items, occasion, outage: Some(error) }));
        }
    };
    drop(events);
    while whole && let Some((index, receipt)) = late.recv().await {
        outcomes[index] = receipt.into();
    }

    let managed = timed_out.then(|| outcomes.iter().filter(|outcome| !matches!(outcome, Outcome::Unsent)).count());
    let (mut in_flight, mut items) = (HashMap::new(), Vec::with_capacity(batch.len()));
    for (index, (item, outcome)) in batch.into_iter().zip(outcomes).enumerate() {
        match outcome {
            Outcome::InFlight => drop(in_flight.insert(index, item)),
            outcome => items.push((item, outcome)),
        }
    }
    let _ = returns.send(Returned { items, occasion: Occasion::RoundEnded { managed }, outage: None });
    while let Some((index, receipt)) = late.recv().await {
        let items = in_flight.remove(&index).map(|item| (item, receipt.into())).into_iter().collect();
        let _ = returns.send(Returned { items, occasion: Occasion::LateReceipt, outage: None });
    }
}
