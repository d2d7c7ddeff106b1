//! What an outcome means for an event.

use super::dispatch::Outcome;
use crate::config::{OnDead, Rules};
use crate::error::Policy;
use crate::source::polling::Verdict;

/// `attempts` is how often the event had failed before, and `chained` whether others have to stay behind it.
/// With no verdict the event stays as it was.
pub fn judge(rules: &Rules, attempts: u32, chained: bool, outcome: &Outcome) -> Option<Verdict> {
    let error = match outcome {
        Outcome::Unsent => return None,
        Outcome::Delivered => return Some(Verdict::Delivered),
        Outcome::InFlight => return Some(Verdict::Lease { parks: chained }),
        Outcome::Failed(error) => error.clone(),
    };
    let attempts = attempts.saturating_add(1);
    match error.policy() {
        Policy::Outage | Policy::Setup => None,
        Policy::Retry if rules.max_attempts.is_none_or(|most| attempts < most) => {
            Some(Verdict::Retry { after: rules.backoff().after(attempts), error, parks: chained })
        }
        Policy::Retry | Policy::Dead => Some(Verdict::Dead { error, parks: chained && rules.on_dead == OnDead::Wait }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::Ordering;
    use crate::error::{Code, Error};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_event_dies_on_its_last_attempt_and_outages_do_not_count(
            max_attempts in prop::option::of(1..8u32),
            on_dead in prop::sample::select(vec![OnDead::Wait, OnDead::Continue]),
            codes in prop::collection::vec(prop::sample::select(vec![
                Code::Nacked, Code::Unroutable, Code::HandlerFailed, Code::BrokerUnavailable, Code::BrokerRefused, Code::Internal,
            ]), 0..30),
        ) {
            let rules = Rules { ordering: Ordering::Aggregate, max_attempts, on_dead, retry_delay_ms: 500, max_retry_delay_ms: 4000 };
            let mut attempts = 0;
            for code in codes {
                let charged = matches!(code, Code::Nacked | Code::Unroutable | Code::HandlerFailed);
                let verdict = judge(&rules, attempts, true, &Outcome::Failed(Error::new(code, "")));
                attempts += u32::from(charged);
                match verdict {
                    None => prop_assert!(!charged),
                    Some(Verdict::Retry { after, parks, .. }) => {
                        prop_assert!(charged && parks && after.as_millis() <= 4000 && Some(attempts) != max_attempts);
                    }
                    Some(Verdict::Dead { parks, .. }) => {
                        prop_assert_eq!((Some(attempts), parks), (max_attempts, on_dead == OnDead::Wait));
                        break;
                    }
                    Some(other) => prop_assert!(false, "{other:?}"),
                }
            }
        }
    }
}
