//! Which event of a batch may be sent next.
//!
//! A broker can refuse one message and take the next, so an event is sent only once the one before it in its chain
//! has been confirmed. Different chains do not wait for each other.

use std::collections::{HashMap, VecDeque};

pub struct Sequencer {
    successors: Vec<Option<usize>>,
    sendable: VecDeque<usize>,
}

impl Sequencer {
    /// Takes each event's chain, in the batch's order. An event with none follows no other.
    pub fn new(chains: impl ExactSizeIterator<Item = Option<i64>>) -> Self {
        let mut sequencer = Self { successors: vec![None; chains.len()], sendable: VecDeque::new() };
        let mut last = HashMap::with_capacity(chains.len());
        for (index, chain) in chains.enumerate() {
            match chain.and_then(|chain| last.insert(chain, index)) {
                Some(before) => sequencer.successors[before] = Some(index),
                None => sequencer.sendable.push_back(index),
            }
        }
        sequencer
    }

    pub fn peek(&self) -> Option<usize> {
        self.sendable.front().copied()
    }

    pub fn take(&mut self) -> Option<usize> {
        self.sendable.pop_front()
    }

    pub fn confirmed(&mut self, index: usize) {
        self.sendable.extend(self.successors[index]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_overtakes_and_only_a_failed_chain_waits(
            batch in prop::collection::vec((prop::option::weighted(0.9, 0..6i64), prop::bool::weighted(0.1)), 0..80),
            picks in prop::collection::vec(any::<Index>(), 80),
        ) {
            let mut sequencer = Sequencer::new(batch.iter().map(|&(chain, _)| chain));
            let earlier = |index: usize| (0..index).filter(|&i| batch[i].0.is_some() && batch[i].0 == batch[index].0).collect::<Vec<_>>();
            let (mut sent, mut confirmed, mut in_flight) = (vec![false; batch.len()], vec![false; batch.len()], vec![]);
            for pick in picks {
                while let Some(index) = sequencer.take() {
                    prop_assert!(!sent[index] && earlier(index).iter().all(|&i| confirmed[i]));
                    sent[index] = true;
                    in_flight.push(index);
                }
                if !in_flight.is_empty() {
                    let index = in_flight.swap_remove(pick.index(in_flight.len()));
                    if !batch[index].1 {
                        confirmed[index] = true;
                        sequencer.confirmed(index);
                    }
                }
            }
            for (index, &sent) in sent.iter().enumerate() {
                prop_assert_eq!(sent, earlier(index).iter().all(|&i| !batch[i].1));
            }
        }
    }
}
