//! One pass: sends a claim's events, and settles them.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::agenda::Errand;
use super::dispatch::Outcome;
use super::run::Run;
use crate::config::{Ordering, Rules};
use crate::error::{Error, Result};
use crate::postgres::rows::Stored;
use crate::source::polling::{Claim, Lanes, settle};
use crate::verdict::{Verdict, on_failure};

/// What the agenda learns from a pass.
#[derive(Debug, Default)]
pub struct Report {
    pub delivered: usize,
    /// The aggregates of the events that were refused.
    pub refused: Vec<i64>,
    /// Lanes that still have ready events.
    pub more: Lanes,
    /// If the pass could not use all that it read, for want of time or memory: how many events it did use.
    pub managed: Option<usize>,
    /// Whether some event has a new time at which it is due.
    pub set_timers: bool,
    pub took: Duration,
    pub outage: Option<Error>,
}

pub async fn pass(run: &Run, errand: Errand, mut claim: Claim) -> Result<Report> {
    let began = Instant::now();
    claim.page.load_bodies(&claim.connection).await?;
    run.refusals.guard(&mut claim).await?;
    let rows = &claim.page.rows;
    let chained =
        |row: &Stored| if errand == Errand::Due { row.parked } else { run.rules.ordering == Ordering::Aggregate };

    let batch: Vec<_> = rows.iter().map(|row| (row.event.clone(), chained(row).then_some(row.key))).collect();
    let round = run.dispatcher.send(&batch).await;

    // A relay that is stopping will not be there for the receipt, so it takes no lease.
    let leasing = !run.dispatcher.abandon.is_cancelled();
    let sent = rows.iter().zip(&round.outcomes).filter(|(_, outcome)| leasing || !matches!(outcome, Outcome::InFlight));
    let receipts = run.stragglers.receipts_in(claim.lanes);
    let verdicts: Vec<(&Stored, Verdict)> = sent
        .map(|(row, outcome)| (row, chained(row), outcome))
        .chain(receipts.iter().map(|(row, outcome)| (row, row.parked, outcome)))
        .filter_map(|(row, chained, outcome)| Some((row, judge(&run.rules, row.event.attempts, chained, outcome)?)))
        .chain(claim.behind.iter().map(|row| (row, Verdict::Wait)))
        .collect();
    let settled = settle(&claim.connection, &verdicts, claim.delete_delivered).await;
    settled.inspect_err(|error| run.refusals.note(error, claim.lanes))?;
    run.stragglers.forget(&receipts);
    run.monitor.settlements.send_replace(());

    let mut report = Report { more: claim.full, took: began.elapsed(), ..Report::default() };
    for (row, verdict) in &verdicts {
        run.monitor.record(&row.event, verdict);
        report.set_timers |= row.parked || !matches!(verdict, Verdict::Delivered | Verdict::Wait);
        match verdict {
            Verdict::Delivered => report.delivered += 1,
            Verdict::Retry { .. } | Verdict::Dead { .. } => report.refused.push(row.key),
            Verdict::Wait | Verdict::Lease { .. } => {}
        }
    }

    let (mut in_flight, mut unsent) = (HashMap::new(), 0);
    for (index, (row, outcome)) in rows.iter().zip(round.outcomes).enumerate() {
        match outcome {
            Outcome::InFlight if leasing => drop(in_flight.insert(index, row.parked_if(chained(row)))),
            Outcome::Unsent => (unsent, report.more) = (unsent + 1, report.more | Lanes::from_iter([row.lane()])),
            Outcome::Failed(error) if !error.blames_event() => report.outage = Some(error),
            Outcome::InFlight | Outcome::Delivered | Outcome::Failed(_) => {}
        }
    }
    if !in_flight.is_empty() {
        run.stragglers.adopt(in_flight, round.late);
    }
    if claim.page.overflowed {
        report.more = claim.lanes;
    }
    report.managed = (claim.page.overflowed || round.timed_out).then_some(rows.len() - unsent);
    Ok(report)
}

/// With no verdict the event stays as it was.
fn judge(rules: &Rules, attempts: u32, chained: bool, outcome: &Outcome) -> Option<Verdict> {
    match outcome {
        Outcome::Unsent => None,
        Outcome::Delivered => Some(Verdict::Delivered),
        Outcome::InFlight => Some(Verdict::Lease { parks: chained }),
        Outcome::Failed(error) => on_failure(rules, attempts, chained, error),
    }
}
