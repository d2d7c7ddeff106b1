use serde::Deserialize;

use crate::event::Event;

/// A template for a routing key or a topic, as `lib/sinks/address.ts` has split it.
#[derive(Clone, Deserialize)]
pub struct Address(Vec<Part>);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Part {
    Text(String),
    Type,
    AggregateType,
    AggregateId,
}

impl Address {
    pub fn fixed(text: String) -> Self {
        Self(vec![Part::Text(text)])
    }

    pub fn of(&self, event: &Event) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Type => &event.kind,
            Part::AggregateType => &event.aggregate_type,
            Part::AggregateId => &event.aggregate_id,
        });
        event.destination.clone().unwrap_or_else(|| parts.collect())
    }
}
