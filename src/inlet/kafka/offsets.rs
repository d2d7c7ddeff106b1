//! Which offset of a partition is safe to store, when its messages finish in any order.

use std::collections::BTreeSet;

#[derive(Default)]
pub struct Offsets {
    unfinished: BTreeSet<i64>,
    next: i64,
}

impl Offsets {
    pub fn received(&mut self, offset: i64) {
        self.unfinished.insert(offset);
        self.next = self.next.max(offset + 1);
    }

    /// The offset from which a successor must read, if this has moved it.
    pub fn finished(&mut self, offset: i64) -> Option<i64> {
        let was_first = self.unfinished.first() == Some(&offset);
        self.unfinished.remove(&offset);
        was_first.then(|| self.unfinished.first().copied().unwrap_or(self.next))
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
        fn the_stored_offset_is_the_first_unfinished(steps in prop::collection::vec((0..3i64, any::<Index>()), 0..100)) {
            let (mut offsets, mut running, mut last, mut stored) = (Offsets::default(), vec![], -1, None);
            for (gap, pick) in steps {
                if gap > 0 {
                    last += gap;
                    offsets.received(last);
                    running.push(last);
                } else if !running.is_empty() {
                    let first = running[0];
                    let done = running.remove(pick.index(running.len()));
                    stored = offsets.finished(done).or(stored);
                    if done == first {
                        prop_assert_eq!(stored, Some(running.first().copied().unwrap_or(last + 1)));
                    }
                }
                prop_assert!(running.iter().all(|&offset| stored.is_none_or(|stored| stored <= offset)));
            }
        }
    }
}
