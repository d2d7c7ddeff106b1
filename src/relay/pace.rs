//! How large and how frequent passes are.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::agenda::Errand;
use super::pass::Report;
use crate::backoff::Backoff;
use crate::postgres::LANES;

/// A pass costs the database about as much as several commits. When commits come faster than this many a second, passes
/// are spaced out so that each carries more of them: by a millisecond for every `BUSIER` more, up to a limit.
const BUSY: f64 = 750.0;
const BUSIER: f64 = 150.0;
const MAX_SPACING: Duration = Duration::from_millis(15);
const RATE_WINDOW: Duration = Duration::from_millis(25);

/// When this many aggregates have failed with no success in between, it is the sink that is failing.
const FAILING_AGGREGATES: usize = 10;
const FAILING: Backoff = Backoff::from_millis(25, 1000);
/// How many retries a failing sink gets in one pass.
const PROBE_EVENTS: usize = 100;

/// It shrinks to twice what the last batch `managed`, if that was not all, and grows back by doubling.
pub fn next_batch_size(size: usize, managed: Option<usize>, most: usize) -> usize {
    (managed.unwrap_or(size) * 2).max(LANES).min(most)
}

pub struct Pace {
    max_events: usize,
    max_passes: usize,
    /// The batch sizes for ready and for due events.
    events: [usize; 2],
    not_before: [Option<Instant>; 2],
    failed_passes: [u32; 2],
    pub backlog: bool,
    window: Option<(Instant, u32)>,
    spacing: Duration,
    refused: HashSet<i64>,
}

impl Pace {
    pub fn new(max_events: usize, max_passes: usize) -> Self {
        Self {
            max_events,
            max_passes,
            events: [max_events; 2],
            not_before: [None; 2],
            failed_passes: [0; 2],
            backlog: false,
            window: None,
            spacing: Duration::ZERO,
            refused: HashSet::new(),
        }
    }

    pub fn max_events(&self, errand: Errand) -> usize {
        let events = self.events[errand as usize];
        if errand == Errand::Due && self.sink_is_failing() { events.min(PROBE_EVENTS) } else { events }
    }

    /// With a backlog the lanes are shared out, so that one pass reads or settles while another sends.
    pub fn max_lanes(&self) -> usize {
        if self.backlog { LANES.div_ceil(self.max_passes) } else { LANES }
    }

    pub fn not_before(&self, errand: Errand) -> Option<Instant> {
        self.not_before[errand as usize]
    }

    pub fn sink_is_failing(&self) -> bool {
        self.refused.len() >= FAILING_AGGREGATES
    }

    pub fn nothing_is_failing(&mut self) {
        self.refused.clear();
    }

    pub fn woken(&mut self, commits: u32, now: Instant) {
        let (opened, count) = self.window.get_or_insert((now, 0));
        *count += commits;
        if now >= *opened + RATE_WINDOW {
            let excess = f64::from(*count) / (now - *opened).as_secs_f64() - BUSY;
            self.spacing = Duration::from_millis((excess / BUSIER) as u64).min(MAX_SPACING);
            self.window = Some((now, 0));
        }
    }

    pub fn starting(&mut self, errand: Errand, now: Instant) {
        let spaced = errand == Errand::Ready && !self.backlog && !self.spacing.is_zero();
        self.not_before[errand as usize] = spaced.then(|| now + self.spacing);
    }

    pub fn finished(&mut self, errand: Errand, report: &Report, now: Instant) {
        let kind = errand as usize;
        self.events[kind] = next_batch_size(self.events[kind], report.managed, self.max_events);
        if errand == Errand::Ready {
            self.backlog = !report.more.is_empty();
        }

        if report.delivered > 0 {
            if self.sink_is_failing() {
                self.not_before = [None; 2];
            }
            (self.refused, self.failed_passes) = (HashSet::new(), [0; 2]);
        } else {
            self.refused.extend(report.refused.iter().take(FAILING_AGGREGATES * usize::from(!self.sink_is_failing())));
        }
        if report.refused.is_empty() {
            return;
        }
        // Retries that fail again get a fifth of one pass's time, which leaves the rest to events that can succeed.
        let mut rest = if errand == Errand::Due { (report.took * 4).min(FAILING.cap) } else { Duration::ZERO };
        if self.sink_is_failing() {
            self.failed_passes[kind] += 1;
            rest = rest.max(FAILING.after(self.failed_passes[kind]));
        }
        self.not_before[kind] = Some(now + rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_are_spaced_by_how_fast_commits_come() {
        let (mut pace, mut now) = (Pace::new(2000, 3), Instant::now());
        let spacings = [200, 1000, 10_000, 200].map(|per_second| {
            for _ in 0..per_second / 10 {
                now += Duration::from_secs(1) / per_second;
                pace.woken(1, now);
            }
            pace.starting(Errand::Ready, now);
            pace.not_before(Errand::Ready).map(|at| (at - now).as_millis())
        });
        assert_eq!(spacings, [None, Some(1), Some(15), None]);
    }

    #[test]
    fn one_failing_aggregate_slows_no_other_but_a_failing_sink_is_probed() {
        let (mut pace, now) = (Pace::new(2000, 3), Instant::now());
        let refusing = |keys: std::ops::Range<i64>| Report { refused: keys.collect(), ..Report::default() };

        (0..100).for_each(|_| pace.finished(Errand::Ready, &refusing(0..1), now));
        assert_eq!((pace.not_before(Errand::Ready), pace.max_events(Errand::Due)), (Some(now), 2000));

        (0..10).for_each(|_| pace.finished(Errand::Due, &refusing(0..50), now));
        assert!(pace.not_before(Errand::Due) >= Some(now + FAILING.cap * 3 / 4));
        assert_eq!(pace.max_events(Errand::Due), PROBE_EVENTS);

        pace.finished(Errand::Ready, &Report { delivered: 1, ..Report::default() }, now);
        assert_eq!((pace.not_before(Errand::Due), pace.max_events(Errand::Due)), (None, 2000));
    }
}
