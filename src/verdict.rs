//! What becomes of an event or a message.

use std::time::Duration;

use crate::config::{OnDead, Rules};
use crate::error::{Error, Policy};

/// `parks` says that the event heads a waiting line, so that its aggregate's later events stay behind it.
#[derive(Clone, Debug)]
pub enum Verdict {
    Delivered,
    /// Joins the end of its aggregate's waiting line.
    Wait,
    Retry {
        after: Duration,
        error: Error,
        parks: bool,
    },
    Dead {
        error: Error,
        parks: bool,
    },
    Lease {
        parks: bool,
    },
}

/// `attempts` is how often it had failed before, and `chained` whether others have to stay behind it.
/// An outage has no verdict: it stays as it was.
pub fn on_failure(rules: &Rules, attempts: u32, chained: bool, error: &Error) -> Option<Verdict> {
    let (attempts, error) = (attempts.saturating_add(1), error.clone());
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
    use crate::error::Code;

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
                let verdict = on_failure(&rules, attempts, true, &Error::new(code, ""));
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
