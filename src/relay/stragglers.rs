//! Events that were still in flight when their pass had to end.
//!
//! Such an event is parked under a lease, which frees its lane for the other aggregates and closes the transaction.
//! Its receipt is written down by the next pass that holds the lane. If this relay dies, or the broker fails, the
//! lease runs out and the event is sent again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;
use uuid::Uuid;

use super::dispatch::Outcome;
use crate::error::Error;
use crate::postgres::rows::Stored;
use crate::sink::Receipt;
use crate::source::polling::Lanes;

/// A receipt that cannot be written down for this long no longer keeps other relays from the event.
const RECEIPT_LIFE: Duration = Duration::from_secs(30);

struct Straggler {
    row: Stored,
    receipt: Option<(Outcome, Instant)>,
}

#[derive(Default)]
pub struct Stragglers {
    all: Mutex<HashMap<Uuid, Straggler>>,
    failure: Mutex<Option<Error>>,
    /// Notified when a receipt comes.
    pub news: Notify,
}

impl Stragglers {
    /// Takes over the rows in flight, by their place in their batch, once their leases are committed.
    pub fn adopt(self: &Arc<Self>, rows: HashMap<usize, Stored>, mut late: UnboundedReceiver<Receipt>) {
        let mut ids: HashMap<usize, Uuid> = rows.iter().map(|(&index, row)| (index, row.id)).collect();
        self.all.lock().extend(rows.into_values().map(|row| (row.id, Straggler { row, receipt: None })));
        let stragglers = Arc::downgrade(self);
        tokio::spawn(async move {
            while let (Some((index, receipt)), Some(stragglers)) = (late.recv().await, stragglers.upgrade()) {
                ids.remove(&index).into_iter().for_each(|id| stragglers.receive(id, &receipt));
            }
        });
    }

    fn receive(&self, id: Uuid, receipt: &Result<(), Error>) {
        let mut all = self.all.lock();
        match (receipt, all.get_mut(&id)) {
            (Err(error), _) if !error.blames_event() => {
                all.remove(&id);
                *self.failure.lock() = Some(error.clone());
            }
            (_, Some(straggler)) => straggler.receipt = Some((receipt.clone().into(), Instant::now())),
            (_, None) => {}
        }
        self.news.notify_waiters();
    }

    /// The outage that ended some of them, if any did since the last call.
    pub fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take()
    }

    pub fn is_empty(&self) -> bool {
        self.all.lock().is_empty()
    }

    pub fn leased(&self) -> Vec<Stored> {
        let mut all = self.all.lock();
        all.retain(|_, straggler| straggler.receipt.as_ref().is_none_or(|(_, came)| came.elapsed() < RECEIPT_LIFE));
        all.values().map(|straggler| straggler.row.clone()).collect()
    }

    pub fn lanes_with_receipts(&self) -> Lanes {
        self.all.lock().values().filter(|each| each.receipt.is_some()).map(|each| each.row.lane()).collect()
    }

    pub fn receipts_in(&self, lanes: Lanes) -> Vec<(Stored, Outcome)> {
        let all = self.all.lock();
        let in_lanes = all.values().filter(|each| lanes.contains(each.row.lane()));
        in_lanes.filter_map(|each| Some((each.row.clone(), each.receipt.clone()?.0))).collect()
    }

    pub fn forget(&self, settled: &[(Stored, Outcome)]) {
        let mut all = self.all.lock();
        settled.iter().for_each(|(row, _)| drop(all.remove(&row.id)));
    }
}
