//! What the poller does next, and when. It is told what happened and given the time; it does no I/O.

use std::time::Duration;

use tokio::time::Instant;

use super::Ring;
use super::pace::Pace;
use super::pass::Report;
use crate::backoff::{Backoff, OUTAGE};
use crate::source::polling::Lanes;
use crate::source::polling::upkeep::Survey;

/// How soon a change that another process made (a retry, a resume, a scheduled event) is noticed.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// Lets passes in between the batches of a burst of scheduled events.
const SURVEY_GAP: Duration = Duration::from_millis(2);
const CONTENTION: Backoff = Backoff::from_millis(2, 200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    /// A pass over events that have not been tried yet.
    Ready,
    /// A pass over retries and waiting lines.
    Due,
    /// Find out when the next retry and the next scheduled event are due.
    Survey,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Do(Errand, Lanes),
    /// Until then, or until something happens.
    Wait(Option<Instant>),
}

/// Lanes to be looked at now, and lanes to be looked at later.
#[derive(Default)]
struct Queue {
    now: Lanes,
    later: Lanes,
    later_at: Option<Instant>,
    misses: u32,
}

impl Queue {
    fn mature(&mut self, now: Instant) {
        if self.later_at.take_if(|at| *at <= now).is_some() {
            self.now |= std::mem::take(&mut self.later);
        }
    }

    fn is_empty(&self) -> bool {
        (self.now | self.later).is_empty()
    }
}

pub struct Agenda {
    pub pace: Pace,
    max_passes: usize,
    passes: Vec<(Errand, Lanes)>,
    ready: Queue,
    due: Queue,
    last_pass: Errand,
    /// A drain has no interval, and no timers: it ends when it runs out of work.
    interval: Option<Duration>,
    poll_at: Option<Instant>,
    retry_at: Option<Instant>,
    survey_at: Option<Instant>,
    paused: bool,
    outages: u32,
    resume_at: Option<Instant>,
}

impl Agenda {
    pub fn new(max_passes: usize, pace: Pace) -> Self {
        Self {
            pace,
            max_passes,
            passes: Vec::new(),
            ready: Queue::default(),
            due: Queue::default(),
            last_pass: Errand::Due,
            interval: None,
            poll_at: None,
            retry_at: None,
            survey_at: None,
            paused: false,
            outages: 0,
            resume_at: None,
        }
    }

    pub fn poll_every(&mut self, interval: Duration, now: Instant) {
        (self.interval, self.poll_at, self.survey_at) = (Some(interval), Some(now), Some(now));
    }

    /// Look at everything once more, and after that only at what that turns up.
    pub fn drain(&mut self) {
        (self.interval, self.poll_at, self.retry_at, self.survey_at, self.resume_at) = (None, None, None, None, None);
        (self.ready.now, self.due.now) = (Lanes::ALL, Lanes::ALL);
    }

    pub fn is_done(&self) -> bool {
        self.passes.is_empty() && self.ready.is_empty() && self.due.is_empty()
    }

    /// Lanes with work that other relays have been holding.
    pub fn contended(&self) -> Lanes {
        [&self.ready, &self.due]
            .iter()
            .filter(|queue| queue.misses > 8)
            .fold(Lanes::NONE, |all, queue| all | queue.later)
    }

    pub fn woken(&mut self, Ring { commits, set_timers }: Ring, now: Instant) {
        if self.interval.is_some() {
            self.ready.now = Lanes::ALL;
            self.pace.woken(commits, now);
            self.survey_at = self.survey_at.map(|at| if set_timers { now } else { at });
        }
    }

    /// Whether another commit would change nothing, because a look at every lane is waiting for its time.
    pub fn is_holding_back(&self, now: Instant) -> bool {
        self.ready.now == Lanes::ALL && self.pace.not_before(Errand::Ready).is_some_and(|at| at > now)
    }

    /// Stragglers in these lanes have receipts to be written down.
    pub fn receipts_in(&mut self, lanes: Lanes) {
        self.due.now |= lanes - self.due.later;
    }

    pub fn next(&mut self, now: Instant) -> Next {
        if let Some(at) = self.resume_at.filter(|&at| at > now) {
            return Next::Wait(Some(at));
        }
        if self.poll_at.is_some_and(|at| at <= now) {
            (self.ready.now, self.poll_at) = (Lanes::ALL, self.interval.map(|interval| now + interval));
        }
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.due.now |= Lanes::ALL - self.due.later;
        }
        self.ready.mature(now);
        self.due.mature(now);
        if self.survey_at.take_if(|at| *at <= now).is_some() {
            return Next::Do(Errand::Survey, Lanes::NONE);
        }

        let held = self.passes.iter().fold(Lanes::NONE, |held, &(_, lanes)| held | lanes);
        let retrying = self.passes.iter().any(|&(errand, _)| errand == Errand::Due);
        let mut wake_at = vec![self.poll_at, self.retry_at, self.survey_at, self.ready.later_at, self.due.later_at];
        // The two kinds take turns, and retries never have more than one pass, so neither can starve the other.
        for errand in
            if self.last_pass == Errand::Due { [Errand::Ready, Errand::Due] } else { [Errand::Due, Errand::Ready] }
        {
            let lanes = self.queue(errand).now - held;
            if lanes.is_empty() || self.passes.len() >= self.max_passes || (errand == Errand::Due && retrying) {
                continue;
            }
            match self.pace.not_before(errand).filter(|&at| at > now && self.interval.is_some()) {
                Some(at) => wake_at.push(Some(at)),
                None => {
                    self.queue(errand).now -= lanes;
                    self.last_pass = errand;
                    self.pace.starting(errand, now);
                    return Next::Do(errand, lanes);
                }
            }
        }
        Next::Wait(wake_at.into_iter().flatten().min())
    }

    /// A pass has begun on the lanes `taken`, unless there are none.
    pub fn claimed(&mut self, errand: Errand, taken: Lanes, untried: Lanes, contended: Lanes, now: Instant) {
        if !taken.is_empty() {
            self.passes.push((errand, taken));
        }
        let queue = self.queue(errand);
        queue.now |= untried;
        queue.later = (queue.later - taken) | contended;
        queue.misses = if queue.later.is_empty() { 0 } else { queue.misses + u32::from(!contended.is_empty()) };
        if !contended.is_empty() && queue.later_at.is_none() {
            queue.later_at = Some(now + CONTENTION.after(queue.misses));
        }
    }

    pub fn finished(&mut self, errand: Errand, lanes: Lanes, report: &Report, now: Instant) {
        self.passes.retain(|&pass| pass != (errand, lanes));
        self.pace.finished(errand, report, now);
        match errand {
            // While it drained a line, the line's next event became due.
            Errand::Due if self.interval.is_none() => self.due.now = Lanes::ALL,
            Errand::Due => self.survey_at = Some(now),
            _ => self.ready.now |= report.more,
        }
        if report.set_timers && self.interval.is_some() {
            self.survey_at = Some(now);
        } else if report.set_timers {
            self.due.now |= lanes;
        }
    }

    /// `promoted` says that scheduled events have just become ready.
    pub fn surveyed(&mut self, survey: Survey, promoted: bool, now: Instant) {
        if promoted || (self.paused && !survey.paused) {
            self.ready.now = Lanes::ALL;
        }
        self.paused = survey.paused;
        self.retry_at = survey.next_retry.filter(|_| !survey.paused).map(|wait| now + wait);
        self.survey_at =
            Some(now + survey.next_scheduled.map_or(SURVEY_INTERVAL, |wait| wait.clamp(SURVEY_GAP, SURVEY_INTERVAL)));
        if survey.next_retry.is_none() {
            self.pace.nothing_is_failing();
        }
    }

    /// Something that began at `since` met an outage. Counting from then, a time-out is its own back-off.
    pub fn outage(&mut self, since: Instant) {
        self.outages += 1;
        self.resume_at = Some(since + OUTAGE.after(self.outages));
        self.ready.now = Lanes::ALL;
        self.survey_at = self.interval.map(|_| since);
    }

    pub fn recovered(&mut self) {
        self.outages = 0;
    }

    fn queue(&mut self, errand: Errand) -> &mut Queue {
        if errand == Errand::Due { &mut self.due } else { &mut self.ready }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Commits land in random lanes while passes overlap, lose lanes to other relays and meet outages.
        #[test]
        fn no_commit_waits_for_the_next_poll(steps in prop::collection::vec((0..4u8, any::<u16>(), any::<u16>()), 0..60)) {
            let mut now = Instant::now();
            let mut agenda = Agenda::new(3, Pace::new(100, 3));
            agenda.poll_every(Duration::from_secs(3600), now);
            let (mut pending, mut running) = (Lanes::NONE, Vec::<Lanes>::new());
            let calm = std::iter::repeat_n([(1, u16::MAX, 0), (2, 0, 0)], 40).flatten();

            for (step, a, b) in steps.into_iter().chain(calm) {
                match (step, running.first().copied()) {
                    (0, _) => {
                        pending |= Lanes(a);
                        agenda.woken(Ring::COMMIT, now);
                    }
                    (2 | 3, Some(lanes)) => {
                        let more = if step == 2 { lanes & Lanes(a) } else { Lanes::NONE };
                        agenda.finished(Errand::Ready, running.remove(0), &Report { more, ..Report::default() }, now);
                        pending |= more;
                        if step == 3 {
                            pending |= lanes;
                            agenda.outage(now);
                        }
                    }
                    _ => match agenda.next(now) {
                        Next::Do(Errand::Ready, lanes) => {
                            prop_assert!(running.len() < 3 && running.iter().all(|&held| (held & lanes).is_empty()));
                            let contended = lanes & pending & Lanes(b);
                            let taken = ((lanes & pending) - contended) & Lanes(a);
                            agenda.claimed(Errand::Ready, taken, (lanes & pending) - contended - taken, contended, now);
                            pending -= taken;
                            running.extend(Some(taken).filter(|taken| !taken.is_empty()));
                        }
                        Next::Do(..) => agenda.surveyed(Survey::default(), false, now),
                        Next::Wait(until) => now = until.unwrap_or(now),
                    },
                }
            }
            prop_assert_eq!(pending, Lanes::NONE);
        }
    }
}
