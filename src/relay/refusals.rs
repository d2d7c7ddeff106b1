//! What a relay has learnt of a table that will not let it mark events as delivered. A constraint or a trigger of the
//! user's can do that, and failing on it after each send would repeat the batch for ever.

use parking_lot::Mutex;

use crate::error::{Code, Error, Result};
use crate::source::polling::{Claim, Lanes, rehearse};

#[derive(Default)]
pub struct Refusals(Mutex<Learnt>);

#[derive(Clone, Copy, Default)]
struct Learnt {
    /// A foreign key refers to the rows, so they are marked even where they should be deleted.
    referred_to: bool,
    /// Nothing is sent from these lanes until marking it has been seen to work.
    doubtful: Lanes,
}

impl Refusals {
    /// Call it before the claim's events are sent.
    pub async fn guard(&self, claim: &mut Claim) -> Result<()> {
        let Learnt { referred_to, doubtful } = *self.0.lock();
        claim.delete_delivered &= !referred_to;
        if !(doubtful & claim.lanes).is_empty() {
            let rehearsed = rehearse(&claim.connection, &claim.page.rows, claim.delete_delivered).await;
            rehearsed.inspect_err(|error| self.note(error, claim.lanes))?;
            self.0.lock().doubtful -= claim.lanes;
        }
        Ok(())
    }

    /// Marking events of these lanes has failed.
    pub fn note(&self, error: &Error, lanes: Lanes) {
        if error.code != Code::DatabaseUnavailable {
            let mut learnt = self.0.lock();
            learnt.referred_to |= error.has_state("23503");
            learnt.doubtful |= lanes;
        }
    }
}
