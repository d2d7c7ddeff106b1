use std::time::Duration;

/// For a server that is away. The cap is how soon it is found once it is back.
pub const OUTAGE: Backoff = Backoff::from_millis(50, 1000);

/// A wait that doubles up to a cap.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub cap: Duration,
}

impl Backoff {
    pub const fn from_millis(first: u64, cap: u64) -> Self {
        Self { first: Duration::from_millis(first), cap: Duration::from_millis(cap) }
    }

    /// The wait after that many failures in a row. Up to a quarter is taken off at random, so that what failed
    /// together does not come back together.
    pub fn after(self, failures: u32) -> Duration {
        let full = self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.cap);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn grows_to_the_cap_and_never_past_it(first in 1..10_000u64, cap in 1..1u64 << 31, failures in 1..200u32) {
            let backoff = Backoff::from_millis(first, cap);
            let full = (first as f64 * 2f64.powi(failures as i32 - 1)).min(cap as f64);
            let wait = backoff.after(failures).as_secs_f64() * 1000.0;
            prop_assert!(wait <= full + 0.001 && wait >= full * 0.75 - 0.001);
        }
    }
}
