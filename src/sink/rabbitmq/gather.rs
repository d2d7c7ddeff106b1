//! Forms the waves, in the sizes that cost RabbitMQ least.
//!
//! Beside its messages, a wave costs as much as a dozen more. So while the broker is busy, a small wave waits a moment
//! for the answer that is due. Passes whose waves have once left together get their confirms together, and so stay in
//! step with no more waiting.
//!
//! But each message costs more the more its channel has unconfirmed. So a large batch is cut into waves, which take
//! turns. The oldest batch thereby ends first, and is written down while the broker works on the next. Events with no
//! aggregate are not cut, since only the order of one channel keeps them in line.

use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::sink::Parcel;

const LARGEST_WAVE: usize = 128;
const TURNS: usize = 16;
/// A wave that is not confirmed by now lets the next one go: its queue is in trouble, or the broker is far away.
const LONGEST_TURN: Duration = Duration::from_millis(200);
/// With fewer messages unconfirmed the broker has time to spare, and nothing waits.
const BUSY: usize = 4;
const PATIENCE: Duration = Duration::from_millis(2);

pub struct Gatherer {
    waiting: Mutex<Vec<Parcel>>,
    unconfirmed: watch::Sender<usize>,
    turns: Semaphore,
}

impl Gatherer {
    pub fn new() -> Self {
        Self { waiting: Mutex::default(), unconfirmed: watch::Sender::default(), turns: Semaphore::new(TURNS) }
    }

    /// Has the parcels sent, by this call's `send` or by another's.
    pub async fn pass_on<F: Future<Output = ()>>(&self, parcels: Vec<Parcel>, send: impl Fn(Vec<Parcel>) -> F) {
        let parcels = if parcels.len() < LARGEST_WAVE { self.gather(parcels).await } else { parcels };
        let uncut = parcels.iter().all(|parcel| parcel.event.aggregate_id.is_empty());
        let largest = if uncut { usize::MAX } else { LARGEST_WAVE };
        let (count, mut parcels) = (parcels.len().div_ceil(largest), parcels.into_iter());
        let waves = (1..=count).rev().map(|left| {
            let size = parcels.len().div_ceil(left);
            self.take_turn(size, send(parcels.by_ref().take(size).collect()))
        });
        join_all(waves).await;
    }

    async fn take_turn(&self, size: usize, sending: impl Future<Output = ()>) {
        let (turn, mut sending) = (self.turns.acquire().await, std::pin::pin!(sending));
        self.unconfirmed.send_modify(|unconfirmed| *unconfirmed += size);
        if timeout(LONGEST_TURN, &mut sending).await.is_err() {
            drop(turn);
            sending.await;
        }
        self.unconfirmed.send_modify(|unconfirmed| *unconfirmed -= size);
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
        drop(timeout(PATIENCE, unconfirmed.wait_for(|&count| count < BUSY)).await);
        // Lets the passes that have just had their confirms add what follows.
        tokio::task::yield_now().await;
        std::mem::take(&mut self.waiting.lock())
    }
}
