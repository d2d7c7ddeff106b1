//! How many events a pass reads from each of its lanes.
//!
//! An aggregate's events are sent one after another, so a pass lasts as long as its longest chain. A lane with few
//! aggregates would keep the others waiting if it had an even share. It is cut to where its chains are as long as
//! those of the broadest lane.

use std::collections::HashMap;

use crate::postgres::{LANES, lane_of};

/// No chain is cut shorter than this, or a hot aggregate would starve beside a backlog.
const MIN_CHAIN: f64 = 16.0;

#[derive(Default)]
pub struct Shares {
    /// Of each lane with a backlog: the events that it last gave for each link of its longest chain.
    breadth: [Option<f64>; LANES],
}

impl Shares {
    /// The most to read from each lane, where an even share is `even`.
    pub fn caps(&self, even: usize) -> Vec<i64> {
        let broadest = self.breadth.iter().flatten().copied().fold(1.0, f64::max);
        let chain = (even as f64 / broadest).max(MIN_CHAIN);
        let cap = |breadth: Option<f64>| breadth.filter(|&breadth| breadth < broadest).map(|breadth| breadth * chain);
        self.breadth.map(|breadth| cap(breadth).map_or(i64::MAX, |cap| cap as i64)).into()
    }

    /// The lane has no backlog, as far as we know.
    pub fn forget(&mut self, lane: i32) {
        self.breadth[lane as usize] = None;
    }

    /// Takes the aggregate of each event that is to be sent, and the lanes that have more, with how many each gave.
    pub fn learn(&mut self, keys: impl ExactSizeIterator<Item = i64>, read: impl Iterator<Item = (i32, i64)>) {
        let (mut chains, mut longest) = (HashMap::with_capacity(keys.len()), [1; LANES]);
        for key in keys {
            let (chain, longest) = (chains.entry(key).or_insert(0), &mut longest[lane_of(key) as usize]);
            *chain += 1;
            *longest = (*longest).max(*chain);
        }
        read.for_each(|(lane, count)| {
            self.breadth[lane as usize] = Some(count as f64 / f64::from(longest[lane as usize]))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads from lanes whose events take turns among that many aggregates, and resolves to the next caps.
    fn caps_after(shares: &mut Shares, aggregates: [i64; 3]) -> Vec<i64> {
        let counts: Vec<i64> = shares.caps(300).iter().take(3).map(|&cap| cap.min(300)).collect();
        let key = |lane: usize, n: i64| n % aggregates[lane] * LANES as i64 + lane as i64;
        let keys: Vec<_> = (0..3).flat_map(|lane| (0..counts[lane]).map(move |n| key(lane, n))).collect();
        shares.learn(keys.into_iter(), (0..3).zip(counts));
        shares.caps(300)[..3].iter().map(|&cap| cap.min(300)).collect()
    }

    #[test]
    fn chains_come_out_equally_long_and_a_lane_that_broadens_gets_its_share_back() {
        let mut shares = Shares::default();
        assert_eq!(caps_after(&mut shares, [10, 2, 1]), [300, 60, 30]);
        assert_eq!(caps_after(&mut shares, [1000, 1000, 1]), [300, 300, 16]);
        assert_eq!(caps_after(&mut shares, [1000, 1000, 1000]), [300, 300, 256]);
    }
}
