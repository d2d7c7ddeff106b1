//! Carries out the agenda: one claim at a time, and the passes that follow side by side.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::agenda::{Agenda, Errand, Next};
use super::pace::Pace;
use super::pass::{Report, pass};
use super::run::Run;
use crate::config::Ordering;
use crate::error::Result;
use crate::source::polling::{Claim, Demand, Lanes, upkeep};
use crate::supervise::caught;

const EVICTION_INTERVAL: Duration = Duration::from_secs(1);

struct Finished {
    errand: Errand,
    lanes: Lanes,
    began: Instant,
    report: Result<Report>,
}

pub struct Poller {
    run: Arc<Run>,
    agenda: Agenda,
    passes: JoinSet<Finished>,
    /// Where a drain ends.
    until: Option<(i64, SystemTime)>,
    /// After any failure the schema and the role's rights are checked again.
    verified: bool,
    checked_for_frozen: Instant,
    /// Only a pass that began after this shows that the outage is over.
    failed_at: Option<Instant>,
}

impl Poller {
    pub fn new(run: Arc<Run>) -> Self {
        let agenda = Agenda::new(run.max_passes, Pace::new(run.batch_size, run.max_passes));
        Self {
            run,
            agenda,
            passes: JoinSet::new(),
            until: None,
            verified: false,
            checked_for_frozen: Instant::now(),
            failed_at: None,
        }
    }

    /// Never ends by itself. Passes that are under way outlive the future.
    pub async fn poll(&mut self, interval: Duration) {
        self.agenda.poll_every(interval, Instant::now());
        loop {
            let (began, outcome) = self.step().await;
            if let Err(error) = outcome {
                self.run.monitor.outage(&error);
                self.agenda.outage(began);
                (self.verified, self.failed_at) = (false, Some(Instant::now()));
            }
        }
    }

    /// Delivers what is due now, until the dispatcher is halted. Either way it ends with its passes settled.
    pub async fn drain(&mut self) -> Result<()> {
        let halt = self.run.dispatcher.halt.clone();
        let drained = halt.run_until_cancelled(self.deliver_due()).await;
        let wound_down = self.wind_down().await;
        drained.unwrap_or(Ok(())).and(wound_down)
    }

    async fn deliver_due(&mut self) -> Result<()> {
        self.verify().await?;
        while upkeep::promote(&self.run.database).await? {}
        let floors = self.run.scanner.lock().await.floors();
        self.until = Some(upkeep::ceiling(&self.run.database, floors).await?);
        self.agenda.drain();
        while !(self.agenda.is_done() && self.run.stragglers.is_empty()) {
            self.step().await.1?;
        }
        self.run.stragglers.take_failure().map_or(Ok(()), Err)
    }

    /// Waits for what is in flight, and writes down its receipts.
    async fn wind_down(&mut self) -> Result<()> {
        let mut result = Ok(());
        while let Some(finished) = self.passes.join_next().await {
            result = result.and(finished.map_or(Ok(()), |finished| self.finished(finished)));
        }
        let (run, abandon) = (&self.run, &self.run.dispatcher.abandon);
        while run.dispatcher.halt.is_cancelled() && !run.stragglers.is_empty() && !abandon.is_cancelled() {
            let lanes = run.stragglers.lanes_with_receipts();
            let nothing = Demand { lanes: Lanes::NONE, max_lanes: 0, max_events: 0, backlog: false, until: None };
            if !lanes.is_empty()
                && let Some(claim) = Claim::due(&run.database, &nothing, lanes).await?
            {
                pass(run, Errand::Due, claim).await?;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        result
    }

    /// Does one errand, or waits for one reason to think again. Also resolves to when that began.
    async fn step(&mut self) -> (Instant, Result<()>) {
        let (run, now) = (self.run.clone(), Instant::now());
        let (woken, news) = (run.alarm.bell.notified(), run.stragglers.news.notified());
        if self.until.is_none()
            && let Some(ring) = run.alarm.take()
        {
            self.agenda.woken(ring, now);
        }
        self.agenda.receipts_in(run.stragglers.lanes_with_receipts());
        if let Some(error) = run.stragglers.take_failure() {
            return (now, Err(error));
        }

        let finished = match self.passes.try_join_next() {
            Some(finished) => finished,
            None => match self.agenda.next(now) {
                Next::Do(errand, lanes) => return (now, self.perform(errand, lanes).await),
                Next::Wait(until) => tokio::select! {
                    Some(finished) = self.passes.join_next() => finished,
                    () = woken, if self.until.is_none() && !self.agenda.is_holding_back(now) => return (now, Ok(())),
                    () = news => return (now, Ok(())),
                    // A drain is not told when another poller has settled the last straggler.
                    () = sleep_until(until.unwrap_or(now + Duration::from_millis(50))) => return (now, Ok(())),
                },
            },
        };
        (Instant::now(), finished.map_or(Ok(()), |finished| self.finished(finished)))
    }

    async fn perform(&mut self, errand: Errand, lanes: Lanes) -> Result<()> {
        // Scheduled events take their place in the order also while the broker is away.
        if errand == Errand::Survey {
            return self.survey().await;
        }
        self.verify().await?;
        self.run.dispatcher.sink.ready().await?;
        self.claim(errand, lanes).await
    }

    async fn verify(&mut self) -> Result<()> {
        if !self.verified {
            // The sink first: while the broker is away, asking again costs the database nothing.
            self.run.dispatcher.sink.ready().await?;
            upkeep::verify(&self.run.database).await?;
            self.verified = true;
        }
        Ok(())
    }

    async fn survey(&mut self) -> Result<()> {
        let survey = upkeep::survey(&self.run.database).await?;
        let promoting = survey.next_scheduled == Some(Duration::ZERO);
        if promoting {
            upkeep::promote(&self.run.database).await?;
        }
        self.agenda.surveyed(survey, promoting, Instant::now());
        self.run.monitor.set_paused(survey.paused);
        self.run.monitor.set_failing(self.agenda.pace.sink_is_failing());
        Ok(())
    }

    async fn claim(&mut self, errand: Errand, lanes: Lanes) -> Result<()> {
        let (run, pace) = (self.run.clone(), &self.agenda.pace);
        let demand = Demand {
            lanes,
            max_lanes: pace.max_lanes(),
            max_events: pace.max_events(errand),
            backlog: pace.backlog,
            until: self.until,
        };
        let claim = match errand {
            Errand::Due => Claim::due(&run.database, &demand, run.stragglers.lanes_with_receipts() & lanes).await?,
            _ => {
                run.scanner
                    .lock()
                    .await
                    .claim(&run.database, &demand, run.rules.ordering == Ordering::Aggregate)
                    .await?
            }
        };
        let Some(claim) = claim else {
            self.verified = false;
            self.agenda.claimed(errand, Lanes::NONE, Lanes::NONE, lanes, Instant::now());
            return Ok(());
        };

        run.monitor.set_paused(claim.paused);
        let (taken, untried) = (claim.lanes, claim.untried);
        let contended = if claim.paused { Lanes::NONE } else { claim.contended };
        if taken.is_empty() {
            claim.connection.commit().await?;
            drop(claim);
            self.agenda.claimed(errand, taken, untried, contended, Instant::now());
            if self.passes.is_empty() {
                self.recovered();
            }
        } else {
            self.agenda.claimed(errand, taken, untried, contended, Instant::now());
            let began = Instant::now();
            self.passes.spawn(async move {
                Finished { errand, lanes: taken, began, report: caught(pass(&run, errand, claim)).await }
            });
        }
        self.evict_frozen().await
    }

    async fn evict_frozen(&mut self) -> Result<()> {
        let lanes = self.agenda.contended();
        if !lanes.is_empty() && self.checked_for_frozen.elapsed() > EVICTION_INTERVAL {
            self.checked_for_frozen = Instant::now();
            upkeep::evict(&self.run.database, lanes).await?.inspect(|eviction| self.run.monitor.warn(eviction));
        }
        Ok(())
    }

    fn finished(&mut self, Finished { errand, lanes, began, report }: Finished) -> Result<()> {
        let report = report.unwrap_or_else(|error| Report { outage: Some(error), ..Report::default() });
        self.agenda.finished(errand, lanes, &report, Instant::now());
        self.run.monitor.set_failing(self.agenda.pace.sink_is_failing());
        if report.outage.is_none() && self.failed_at.is_none_or(|failed| failed < began) {
            self.recovered();
        }
        report.outage.map_or(Ok(()), Err)
    }

    fn recovered(&mut self) {
        self.agenda.recovered();
        self.run.monitor.recovered();
    }
}
