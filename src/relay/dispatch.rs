//! The one dispatcher: sends a batch to a sink, in order, within bounds of time and memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::order::Sequencer;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::sink::{Parcel, Receipt, Sink};

/// No publish starts after this, so that a slow sink cannot keep a transaction open.
const START_WINDOW: Duration = Duration::from_secs(1);
/// What has no receipt by now is left in flight.
const PATIENCE: Duration = Duration::from_millis(1500);
/// The memory that unresolved events may take, over all batches.
const IN_FLIGHT_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub enum Outcome {
    Unsent,
    InFlight,
    Delivered,
    Failed(Error),
}

impl From<Result<()>> for Outcome {
    fn from(receipt: Result<()>) -> Self {
        receipt.map_or_else(Self::Failed, |()| Self::Delivered)
    }
}

pub struct Round {
    /// One for each event.
    pub outcomes: Vec<Outcome>,
    /// Whether time ran out with events that could still have been sent.
    pub timed_out: bool,
    /// The receipts of those in flight.
    pub late: UnboundedReceiver<Receipt>,
}

pub struct Dispatcher {
    pub sink: Arc<dyn Sink>,
    room: Arc<Semaphore>,
    /// Start nothing more.
    pub halt: CancellationToken,
    /// Wait for nothing more.
    pub abandon: CancellationToken,
}

impl Dispatcher {
    pub fn new(sink: Arc<dyn Sink>) -> Self {
        let (room, abandon) = (Arc::new(Semaphore::new(sink.capacity())), CancellationToken::new());
        Self { sink, room, halt: abandon.child_token(), abandon }
    }

    /// Takes each event with its chain; see [`Sequencer`].
    pub async fn send(&self, batch: &[(Arc<Event>, Option<i64>)]) -> Round {
        let began = Instant::now();
        let mut order = Sequencer::new(batch.iter().map(|&(_, chain)| chain));
        let mut outcomes = vec![Outcome::Unsent; batch.len()];
        let (receipts, mut late) = unbounded_channel();
        let (mut in_flight, mut arrived, mut awaited) = (0, Vec::new(), None);
        let mut broker_failed = false;
        let mut give_up = std::pin::pin!(self.abandon.run_until_cancelled(sleep_until(began + PATIENCE)));

        loop {
            let open = !broker_failed && !self.halt.is_cancelled() && began.elapsed() < START_WINDOW;
            let mut parcels = Vec::new();
            while let Some(index) = order.peek().filter(|_| open) {
                let event = &batch[index].0;
                let Some(room) = awaited.take().or_else(|| self.try_room(event)) else { break };
                order.take();
                (outcomes[index], in_flight) = (Outcome::InFlight, in_flight + 1);
                let parcel = Parcel::new(event.clone(), index, receipts.clone(), room);
                match &event.defect {
                    Some(defect) => parcel.resolve(Err(defect.clone())),
                    None => parcels.push(parcel),
                }
            }
            if !parcels.is_empty() {
                self.sink.clone().publish(parcels);
            }

            let next = order.peek().filter(|_| open).map(|index| self.cost(&batch[index].0));
            if in_flight == 0 && next.is_none() {
                break;
            }
            tokio::select! {
                biased;
                _ = late.recv_many(&mut arrived, batch.len()) => {}
                room = self.room.clone().acquire_many_owned(next.unwrap_or(0)), if next.is_some() => awaited = room.ok(),
                _ = &mut give_up => break,
            }
            for (index, receipt) in arrived.drain(..) {
                match &receipt {
                    Ok(()) => order.confirmed(index),
                    Err(error) => broker_failed |= !error.blames_event(),
                }
                (outcomes[index], in_flight) = (receipt.into(), in_flight - 1);
            }
        }
        Round { outcomes, timed_out: order.peek().is_some() && !broker_failed, late }
    }

    /// A large event takes the room of several small ones, so that one limit bounds both count and bytes.
    fn cost(&self, event: &Event) -> u32 {
        let capacity = self.sink.capacity();
        (event.size() / (IN_FLIGHT_BYTES / capacity)).clamp(1, capacity) as u32
    }

    fn try_room(&self, event: &Event) -> Option<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_many_owned(self.cost(event)).ok()
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;

    use super::*;
    use crate::error::Code;

    /// Does what each event's type says, on a task of its own.
    struct Scripted;

    #[async_trait]
    impl Sink for Scripted {
        async fn ready(&self) -> Result<()> {
            Ok(())
        }

        fn publish(self: Arc<Self>, parcels: Vec<Parcel>) {
            for parcel in parcels {
                tokio::spawn(async move {
                    let delay = parcel.event.kind.parse().expect("the sink panics on this event");
                    tokio::time::sleep(Duration::from_millis(delay)).await;
                    parcel.resolve(Ok(()));
                });
            }
        }

        fn capacity(&self) -> usize {
            2
        }
    }

    async fn send(events: &[(&str, i64)]) -> Round {
        let event =
            |&(kind, chain): &(&str, i64)| (Arc::new(Event { kind: kind.into(), ..Event::default() }), Some(chain));
        Dispatcher::new(Arc::new(Scripted)).send(&events.iter().map(event).collect::<Vec<_>>()).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_chain_is_cut_off_and_the_others_are_delivered() {
        use Outcome::{Delivered, InFlight, Unsent};
        let mut round = send(&[("9000", 1), ("1", 1), ("600", 2), ("600", 2), ("600", 2)]).await;
        assert!(matches!(round.outcomes[..], [InFlight, Unsent, Delivered, Delivered, Unsent]), "{:?}", round.outcomes);
        assert!(round.timed_out);
        assert!(matches!(round.late.recv().await, Some((0, Ok(())))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_in_a_sink_is_charged_to_no_event() {
        let round = send(&[("panic", 1), ("1", 1)]).await;
        let [Outcome::Failed(error), Outcome::Unsent] = &round.outcomes[..] else { panic!("{:?}", round.outcomes) };
        assert_eq!((error.code, error.blames_event()), (Code::Internal, false));
    }
}
