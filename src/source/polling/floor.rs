//! For each lane, a sequence number at or below which no event is ready, or ever will be.
//!
//! While an old snapshot is open, delivered rows stay in the index, and a scan from its start has to step over all
//! of them. The floor lets it start further on. Numbers commit out of order, so the floor may not simply follow the
//! last event read: it stays below a horizon, at or below which no row can still appear.
//!
//! A writer locks the table before it draws a number. So once a number has been seen, and every transaction that
//! held that lock afterwards has ended, the number is a horizon. Nothing that we do puts a row back under it:
//! parked rows are sent from their line, and scheduled and replayed ones draw new numbers.

use crate::postgres::LANES;

/// Stepping over this many dead index entries is cheaper than asking who is writing.
const SLACK: i64 = 256;

/// A transaction that holds a write lock on the table. A prepared one has no name that lasts.
pub type Writer = Option<String>;

#[derive(Clone, Debug)]
pub struct Floor {
    lanes: [i64; LANES],
    highest_seen: i64,
    horizon: i64,
    /// The next horizon, and the writers that have to end first.
    candidate: Option<(i64, Vec<Writer>)>,
}

impl Default for Floor {
    fn default() -> Self {
        Self { lanes: [i64::MIN; LANES], highest_seen: i64::MIN, horizon: i64::MIN, candidate: None }
    }
}

impl Floor {
    pub fn lanes(&self) -> Vec<i64> {
        self.lanes.to_vec()
    }

    pub fn is_lowest(&self) -> bool {
        self.lanes == [i64::MIN; LANES]
    }

    pub fn highest_seen(&self) -> i64 {
        self.highest_seen
    }

    /// This number has been drawn.
    pub fn saw(&mut self, seq: i64) {
        self.highest_seen = self.highest_seen.max(seq);
    }

    pub fn wants_writers(&self) -> bool {
        self.highest_seen > self.horizon.saturating_add(SLACK)
    }

    /// These transactions held a write lock at a moment after every `saw` so far.
    pub fn writers_are(&mut self, writers: Vec<Writer>) {
        if writers.is_empty() {
            (self.horizon, self.candidate) = (self.highest_seen, None);
            return;
        }
        match &self.candidate {
            // A prepared transaction may be any of those that we wait for.
            Some((_, awaited)) if writers.iter().any(|writer| writer.is_none() || awaited.contains(writer)) => return,
            Some((number, _)) => self.horizon = *number,
            None => {}
        }
        self.candidate = Some((self.highest_seen, writers));
    }

    /// A scan from the floor, begun after the last `writers_are`, found this to be the lane's first ready event.
    pub fn first_ready(&mut self, lane: i32, seq: Option<i64>) {
        let floor = &mut self.lanes[lane as usize];
        *floor = seq.map_or(self.horizon, |seq| self.horizon.min(seq.saturating_sub(1))).max(*floor);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Insert(u8),
        Prepare(u8),
        Commit(u8),
        AskWriters,
        Scan { deliver: usize },
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            3 => (0..4u8).prop_map(Step::Insert),
            1 => (0..4u8).prop_map(Step::Prepare),
            3 => (0..4u8).prop_map(Step::Commit),
            2 => Just(Step::AskWriters),
            2 => (0..4usize).prop_map(|deliver| Step::Scan { deliver }),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_event_ever_commits_below_the_floor(steps in prop::collection::vec(step(), 0..200)) {
            let (mut floor, mut next, mut ready) = (Floor::default(), 0, BTreeSet::new());
            let mut open: BTreeMap<u8, (Writer, Vec<i64>)> = BTreeMap::new();
            for step in steps {
                match step {
                    Step::Insert(session) => {
                        next += 1;
                        let (name, rows) = open.entry(session).or_insert((Some(format!("{session}/{next}")), vec![]));
                        rows.extend(name.is_some().then_some(next));
                    }
                    Step::Prepare(session) => open.get_mut(&session).into_iter().for_each(|(name, _)| *name = None),
                    Step::Commit(session) => ready.extend(open.remove(&session).into_iter().flat_map(|(_, rows)| rows)),
                    Step::AskWriters => floor.writers_are(open.values().map(|(name, _)| name.clone()).collect()),
                    Step::Scan { deliver } => {
                        floor.first_ready(0, ready.first().copied());
                        (0..deliver).filter_map(|_| ready.pop_first()).for_each(|seq| floor.saw(seq));
                    }
                }
                prop_assert!(ready.first().is_none_or(|&first| first > floor.lanes[0]));
            }
        }
    }

    #[test]
    fn rises_under_writers_that_always_overlap() {
        let mut floor = Floor::default();
        for round in 1..=3 {
            floor.saw(round * 1000);
            floor.writers_are(vec![Some(format!("writer {round}"))]);
            floor.first_ready(0, None);
        }
        assert_eq!(floor.lanes[0], 2000);
    }
}
