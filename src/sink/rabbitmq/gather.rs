//! Joins small waves into one. Beside its messages, a wave costs RabbitMQ as much as a dozen more.
//!
//! While the broker is busy, a small wave waits a moment for the answer that is due. Passes whose waves have once
//! left together get their confirms together, and so stay in step with no more waiting.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::wave::BURST;
use crate::sink::Parcel;

/// With fewer messages unconfirmed the broker has time to spare, and nothing waits.
const BUSY: usize = 4;
const PATIENCE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Gatherer {
    waiting: Mutex<Vec<Parcel>>,
    unconfirmed: watch::Sender<usize>,
}

impl Gatherer {
    /// Has the parcels sent, by this call's `send` or by another's.
    pub async fn pass_on<F: Future<Output = ()>>(&self, parcels: Vec<Parcel>, send: impl FnOnce(Vec<Parcel>) -> F) {
        let wave = if parcels.len() < BURST { self.gather(parcels).await } else { parcels };
        let count = wave.len();
        if count > 0 {
            self.unconfirmed.send_modify(|unconfirmed| *unconfirmed += count);
            send(wave).await;
            self.unconfirmed.send_modify(|unconfirmed| *unconfirmed -= count);
        }
    }

    /// Resolves to all that has gathered for the first caller, and to nothing for those that join it.
    async fn gather(&self, mut parcels: Vec<Parcel>) -> Vec<Parcel> {
        let first = {
            let mut waiting = self.waiting.lock();
            let first = waiting.is_empty();
            waiting.append(&mut parcels);
            first
        };
        if !first {
            return parcels;
        }
        let mut unconfirmed = self.unconfirmed.subscribe();
        drop(tokio::time::timeout(PATIENCE, unconfirmed.wait_for(|&count| count < BUSY)).await);
        // Lets the passes that have just had their confirms add what follows.
        tokio::task::yield_now().await;
        std::mem::take(&mut self.waiting.lock())
    }
}
