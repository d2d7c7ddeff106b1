//! Publishes some messages together, and works out what became of each.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use futures_util::future::join_all;
use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use lapin::{Channel, Confirmation};

use super::message::Message;
use crate::amqp::{Link, reply};

/// A channel has at most two of these unconfirmed. RabbitMQ spends more on each message the more a channel has: a
/// fifth more with 2,000.
pub const BURST: usize = 256;
const CONFIRM_DEADLINE: Duration = Duration::from_secs(15);
/// The slowest link that a large wave is given time for.
const BYTES_PER_SECOND: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Fate {
    Confirmed,
    Nacked,
    /// No queue was bound for it.
    Returned,
    Unknown(lapin::Error),
}

/// A confirm, with the id of whichever returned message lapin attached to it.
struct Confirm {
    acked: bool,
    returned: Option<String>,
}

pub async fn send(link: &Link, channel: &Channel, exchange: &ShortString, messages: Vec<Message>) -> Vec<Fate> {
    let events: Vec<_> = messages.iter().map(|message| message.event.clone()).collect();
    let bytes: usize = events.iter().map(|event| event.body.bytes().len()).sum();
    let options = BasicPublishOptions { mandatory: true, immediate: false };

    let publish = async |Message { event, routing_key, properties }| {
        channel.basic_publish(exchange.clone(), routing_key, options, event.body.bytes(), properties).await
    };
    let exchange_confirms = async {
        let (mut unsent, mut unconfirmed) = (messages.into_iter(), VecDeque::new());
        let mut confirms = Vec::with_capacity(events.len());
        loop {
            if unconfirmed.len() <= BURST && unsent.len() > 0 {
                // Started together, the publishes leave in a few writes rather than one each.
                unconfirmed.extend(join_all(unsent.by_ref().take(BURST).map(publish)).await);
            } else if let Some(written) = unconfirmed.pop_front() {
                confirms.push(async { written?.await.map(Confirm::from) }.await);
            } else {
                return confirms;
            }
        }
    };
    let deadline = CONFIRM_DEADLINE + Duration::from_secs((bytes / BYTES_PER_SECOND) as u64);
    match link.within(deadline, exchange_confirms).await {
        Ok(confirms) => fates(events.iter().map(|event| event.id.as_str()), &confirms),
        Err(silence) => vec![Fate::Unknown(silence); events.len()],
    }
}

impl From<Confirmation> for Confirm {
    fn from(confirmation: Confirmation) -> Self {
        let acked = confirmation.is_ack();
        let returned = confirmation.take_message().map(|message| message.delivery.properties);
        Self { acked, returned: returned.and_then(|sent| Some(sent.message_id().as_ref()?.to_string())) }
    }
}

/// lapin hands each return to whichever publish is confirmed next, so returns are matched by id, over the whole wave.
fn fates<'a>(ids: impl Iterator<Item = &'a str>, confirms: &[lapin::Result<Confirm>]) -> Vec<Fate> {
    let returned: HashSet<&str> = confirms.iter().flatten().filter_map(|confirm| confirm.returned.as_deref()).collect();
    // Publishes that found the channel closed fail with less to say than those that were open when it closed.
    let failure =
        confirms.iter().filter_map(|confirm| confirm.as_ref().err()).max_by_key(|error| reply(error).is_some());
    let fate = |(id, confirm): (&str, &lapin::Result<Confirm>)| match (confirm, failure) {
        _ if returned.contains(id) => Fate::Returned,
        // If the channel died, the return of a message that took another's may never have been handed out.
        (Err(_) | Ok(Confirm { returned: Some(_), .. }), Some(error)) => Fate::Unknown(error.clone()),
        (Ok(Confirm { acked: true, .. }), _) => Fate::Confirmed,
        _ => Fate::Nacked,
    };
    ids.zip(confirms).map(fate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ack(returned: Option<&str>) -> lapin::Result<Confirm> {
        Ok(Confirm { acked: true, returned: returned.map(Into::into) })
    }

    #[test]
    fn a_return_counts_against_its_own_message() {
        let fates = fates(["routable", "unroutable"].into_iter(), &[ack(Some("unroutable")), ack(None)]);
        assert!(matches!(fates[..], [Fate::Confirmed, Fate::Returned]), "{fates:?}");
    }

    #[test]
    fn an_ack_with_a_strangers_return_is_not_trusted_when_the_channel_dies() {
        let confirms = [ack(None), ack(Some("c")), Err(std::io::Error::other("reset").into())];
        let fates = fates(["a", "b", "c"].into_iter(), &confirms);
        assert!(matches!(fates[..], [Fate::Confirmed, Fate::Unknown(_), Fate::Returned]), "{fates:?}");
    }
}
