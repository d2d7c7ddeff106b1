//! Publishes some messages together, and works out what became of each.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::basic::{AMQPMethod as Basic, Ack, Nack, Publish};
use amq_protocol::types::ShortString;

use super::message::Message;
use crate::amqp::{Channel, Failure, Link, Received};

const CONFIRM_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Confirmed,
    Nacked,
    /// No queue was bound for it.
    Returned,
    Unknown(Failure),
}

pub async fn send(link: &Link, channel: &mut Channel, exchange: &ShortString, messages: Vec<Message>) -> Vec<Fate> {
    let events: Vec<_> = messages.iter().map(|message| message.event.clone()).collect();
    let bytes: usize = events.iter().map(|event| event.body.bytes().len()).sum();
    let mut tally = Tally::new(events.iter().map(|event| event.id.as_str()).collect(), channel.published + 1);

    for Message { event, routing_key, properties } in messages {
        let publish = Publish { exchange: exchange.clone(), routing_key, mandatory: true, immediate: false };
        channel.publish(publish, properties, event.body.bytes(), link.frame_max());
    }
    let confirms = async {
        while tally.unanswered > 0 {
            tally.hear(channel.next().await?);
        }
        Ok(())
    };
    link.unconfirmed_bytes.fetch_add(bytes, Relaxed);
    let ended = link.within(CONFIRM_DEADLINE, confirms).await;
    link.unconfirmed_bytes.fetch_sub(bytes, Relaxed);
    tally.fates(ended.err())
}

/// The broker's answers so far. They may come in any order, but a message is returned before it is confirmed.
struct Tally<'a> {
    ids: Vec<&'a str>,
    first_tag: u64,
    /// Whether each was acked, once it has an answer. All before `answered_until` have one.
    acked: Vec<Option<bool>>,
    answered_until: usize,
    unanswered: usize,
    returned: HashSet<String>,
}

impl<'a> Tally<'a> {
    fn new(ids: Vec<&'a str>, first_tag: u64) -> Self {
        let unanswered = ids.len();
        Self {
            ids,
            first_tag,
            acked: vec![None; unanswered],
            answered_until: 0,
            unanswered,
            returned: Default::default(),
        }
    }

    fn hear(&mut self, Received { method, properties, .. }: Received) {
        match method {
            AMQPClass::Basic(Basic::Ack(Ack { delivery_tag, multiple })) => self.answer(delivery_tag, multiple, true),
            AMQPClass::Basic(Basic::Nack(Nack { delivery_tag, multiple, .. })) => {
                self.answer(delivery_tag, multiple, false)
            }
            AMQPClass::Basic(Basic::Return(_)) => {
                self.returned.extend(properties.message_id().iter().map(ToString::to_string))
            }
            _ => {}
        }
    }

    /// With `multiple`, it is also the answer to all before it that have none.
    fn answer(&mut self, tag: u64, multiple: bool, acked: bool) {
        let Some(index) = tag.checked_sub(self.first_tag).map(|index| index as usize) else { return };
        let from = if multiple { self.answered_until } else { index };
        for answer in self.acked.iter_mut().take(index + 1).skip(from).filter(|answer| answer.is_none()) {
            *answer = Some(acked);
            self.unanswered -= 1;
        }
        if multiple {
            self.answered_until = self.answered_until.max(index + 1);
        }
    }

    fn fates(self, failure: Option<Failure>) -> Vec<Fate> {
        let fate = |(id, acked): (&str, Option<bool>)| match (acked, &failure) {
            _ if self.returned.contains(id) => Fate::Returned,
            (Some(true), _) => Fate::Confirmed,
            (None, Some(failure)) => Fate::Unknown(failure.clone()),
            _ => Fate::Nacked,
        };
        self.ids.into_iter().zip(self.acked).map(fate).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_message_has_the_first_answer_that_covers_it_and_is_in_doubt_without_one(
            answers in prop::collection::vec((5..22u64, any::<bool>(), any::<bool>()), 0..12),
        ) {
            let ids: Vec<String> = (10..22).map(|tag| tag.to_string()).collect();
            let mut tally = Tally::new(ids.iter().map(String::as_str).collect(), 10);
            tally.returned.insert("15".into());
            answers.iter().for_each(|&(tag, multiple, acked)| tally.answer(tag, multiple, acked));

            let first = |own: u64| answers.iter().find(|&&(tag, multiple, _)| tag == own || (multiple && tag > own));
            prop_assert_eq!(tally.unanswered, (10..22).filter(|&tag| first(tag).is_none()).count());
            let lost = Failure::broken("reset");
            let expected = (10..22).map(|tag| match first(tag) {
                _ if tag == 15 => Fate::Returned,
                Some((.., true)) => Fate::Confirmed,
                Some((.., false)) => Fate::Nacked,
                None => Fate::Unknown(lost.clone()),
            });
            prop_assert_eq!(tally.fates(Some(lost.clone())), expected.collect::<Vec<_>>());
        }
    }
}
