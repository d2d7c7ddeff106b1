//! The events that have been read from the WAL and not yet confirmed: which may be sent, and which position is safe.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use tokio::time::Instant;

use crate::event::Event;
use crate::source::wal::pgoutput::Lsn;

const MAX_BYTES: usize = 6 << 20;
const BATCH_BYTES: usize = 2 << 20;
/// What an event takes beside its fields.
const OVERHEAD: usize = 512;

pub struct Item {
    pub event: Arc<Event>,
    pub chain: i64,
    transaction: u64,
    bytes: usize,
}

#[derive(Default)]
pub struct Window {
    queue: VecDeque<Item>,
    /// Chains that have events out: how many, and the transaction of the first.
    out: HashMap<i64, (usize, u64)>,
    /// Chains whose first event has failed, its id, and when it may be tried again.
    failed: HashMap<i64, (String, Instant)>,
    /// For each transaction with unconfirmed events: how many, and the position before it.
    unconfirmed: BTreeMap<u64, (usize, Lsn)>,
    transaction: u64,
    in_transaction: bool,
    latest_sent: u64,
    /// All that committed before this has been read.
    reached: Lsn,
    unchained: i64,
    bytes: usize,
}

impl Window {
    pub fn begin(&mut self) {
        (self.transaction, self.in_transaction) = (self.transaction + 1, true);
    }

    pub fn push(&mut self, event: Event, ordered: bool) {
        let chain = if ordered && !event.aggregate_id.is_empty() {
            let mut hasher = DefaultHasher::new();
            (&event.aggregate_type, &event.aggregate_id).hash(&mut hasher);
            (hasher.finish() >> 1) as i64
        } else {
            self.unchained -= 1;
            self.unchained
        };
        // One large event that is stuck must not fill the window.
        let bytes = (event.size() + OVERHEAD).min(MAX_BYTES / 2);
        self.bytes += bytes;
        self.unconfirmed.entry(self.transaction).or_insert((0, self.reached)).0 += 1;
        self.queue.push_back(Item { event: Arc::new(event), chain, transaction: self.transaction, bytes });
    }

    pub fn commit(&mut self, end: Lsn) {
        (self.reached, self.in_transaction) = (self.reached.max(end), false);
    }

    /// The server has nothing for us before this position. That is what moves the slot while the table is idle.
    pub fn idle_until(&mut self, sent: Lsn) {
        if !self.in_transaction {
            self.commit(sent);
        }
    }

    pub fn reached(&self) -> Lsn {
        self.reached
    }

    /// The broker has every event that committed before this.
    pub fn safe(&self) -> Lsn {
        self.unconfirmed.values().next().map_or(self.reached, |&(_, before)| before)
    }

    /// Every event that committed before this has been delivered, or has failed, or waits behind one that has.
    pub fn settled(&self) -> Lsn {
        let queued = self.queue.iter().filter(|item| !self.failed.contains_key(&item.chain));
        let unsettled = queued.map(|item| item.transaction).chain(self.out.values().map(|&(_, first)| first));
        let first = unsettled.min().and_then(|transaction| self.unconfirmed.range(transaction..).next());
        first.map_or(self.reached, |(_, &(_, before))| before)
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES
    }

    pub fn len(&self) -> usize {
        self.unconfirmed.values().map(|&(count, _)| count).sum()
    }

    /// Whether the transaction that is being read has had events sent, so that stopping now would repeat them.
    pub fn is_partly_sent(&self) -> bool {
        self.in_transaction && self.latest_sent == self.transaction
    }

    /// Whether nothing is out, and nothing can be sent but what has failed or waits behind that.
    pub fn is_quiet(&self, begun_only: bool) -> bool {
        let waits =
            |item: &Item| self.failed.contains_key(&item.chain) || (begun_only && item.transaction > self.latest_sent);
        self.out.is_empty() && self.queue.iter().all(waits)
    }

    pub fn stuck(&self) -> Vec<String> {
        let first =
            self.queue.iter().filter_map(|item| self.failed.get(&item.chain).filter(|(id, _)| *id == item.event.id));
        let out = self.failed.iter().filter(|(chain, _)| self.out.contains_key(chain)).map(|(_, failure)| failure);
        out.chain(first).take(10).map(|(id, _)| id.clone()).collect()
    }

    /// Takes the earliest events whose chains are free. With `begun_only` it goes no further than the latest
    /// transaction that has had events sent.
    pub fn take(&mut self, most: usize, begun_only: bool, now: Instant) -> Vec<Item> {
        let (mut batch, mut bytes, mut skipped, mut taken) = (Vec::new(), 0, Vec::new(), HashSet::new());
        while batch.len() < most && bytes < BATCH_BYTES {
            let Some(item) = self.queue.pop_front() else { break };
            let free = match self.failed.get(&item.chain) {
                // What has failed will most likely fail again, so it goes without its followers.
                Some((_, due)) => *due <= now && !self.out.contains_key(&item.chain),
                None => taken.contains(&item.chain) || !self.out.contains_key(&item.chain),
            };
            if !free || (begun_only && item.transaction > self.latest_sent) {
                skipped.push(item);
                continue;
            }
            taken.insert(item.chain);
            self.out.entry(item.chain).or_insert((0, item.transaction)).0 += 1;
            (bytes, self.latest_sent) = (bytes + item.bytes, self.latest_sent.max(item.transaction));
            batch.push(item);
        }
        skipped.into_iter().rev().for_each(|item| self.queue.push_front(item));
        batch
    }

    pub fn confirm(&mut self, item: &Item) {
        self.come_back(item.chain);
        if !self.failed.is_empty() {
            self.failed.remove(&item.chain);
        }
        self.bytes -= item.bytes;
        if let Some((count, _)) = self.unconfirmed.get_mut(&item.transaction) {
            *count -= 1;
            if *count == 0 {
                self.unconfirmed.remove(&item.transaction);
            }
        }
    }

    /// Returns an event to the front. Those of one chain must come last to first.
    pub fn put_back(&mut self, item: Item, retry_at: Option<Instant>) {
        self.come_back(item.chain);
        if let Some(due) = retry_at {
            self.failed.insert(item.chain, (item.event.id.clone(), due));
        }
        self.queue.push_front(item);
    }

    fn come_back(&mut self, chain: i64) {
        match self.out.get_mut(&chain) {
            Some((count, _)) if *count > 1 => *count -= 1,
            _ => drop(self.out.remove(&chain)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Transaction n has the events of one step, and ends at position 10n.
        #[test]
        fn the_safe_position_never_passes_an_unconfirmed_event_and_order_holds(
            steps in prop::collection::vec((prop::collection::vec(0..4u8, 0..4), 0..6usize, any::<u8>()), 1..40),
        ) {
            let (mut window, now) = (Window::default(), Instant::now());
            let (mut unconfirmed, mut batches, mut next) = (BTreeMap::<i64, (String, Lsn)>::new(), VecDeque::new(), 0);
            let calm = std::iter::repeat_n((vec![], 100, 0), 60);
            let mut end = 0;
            for (aggregates, most, failures) in steps.into_iter().chain(calm) {
                end += 10;
                window.begin();
                for aggregate in aggregates {
                    next += 1;
                    unconfirmed.insert(next, (aggregate.to_string(), end));
                    window.push(Event { aggregate_id: aggregate.to_string(), created_at_ms: next, ..Event::default() }, true);
                }
                window.idle_until(end + 5);
                batches.push_back(window.take(most, false, now));

                if batches.len() > 2 {
                    let (mut refused, mut back) = (HashSet::new(), Vec::new());
                    for (index, item) in batches.pop_front().into_iter().flatten().enumerate() {
                        if refused.contains(&item.chain) || failures & (1 << (index % 8)) != 0 {
                            back.push((refused.insert(item.chain).then_some(now), item));
                            continue;
                        }
                        let first = unconfirmed.iter().find(|(_, (aggregate, _))| *aggregate == item.event.aggregate_id);
                        prop_assert_eq!(first.map(|(&number, _)| number), Some(item.event.created_at_ms));
                        unconfirmed.remove(&item.event.created_at_ms);
                        window.confirm(&item);
                    }
                    back.into_iter().rev().for_each(|(retry_at, item)| window.put_back(item, retry_at));
                }
                prop_assert!(window.safe() < end && unconfirmed.values().all(|&(_, committed)| window.safe() < committed));
                let untried = |aggregate: &String| !window.queue.iter().any(|item| item.event.aggregate_id == *aggregate && window.failed.contains_key(&item.chain));
                prop_assert!(unconfirmed.values().all(|(aggregate, committed)| !untried(aggregate) || window.settled() < *committed));
                prop_assert!(window.safe() <= window.settled());
                window.commit(end);
            }
            prop_assert_eq!((window.safe(), window.len(), window.bytes), (end, 0, 0));
        }
    }
}
