//! Which events an operator means.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::postgres::Param;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    Retrying,
    Waiting,
    Scheduled,
    Dead,
    Delivered,
    /// Past its time, and not yet moved into the order because no relay is running. Users see it as ready.
    #[serde(rename(serialize = "ready"))]
    Overdue,
    /// Ready, retrying or waiting.
    Pending,
}

impl State {
    pub const UNDELIVERED: &[Self] =
        &[Self::Ready, Self::Retrying, Self::Waiting, Self::Scheduled, Self::Overdue, Self::Dead];

    /// Each event meets exactly one of these. Each implies the predicate of one index.
    pub fn condition(self) -> &'static str {
        match self {
            Self::Ready => "{ready}",
            Self::Retrying => "({failed} AND retry_at < 'infinity' AND attempts > 0)",
            // The head of a line that is about to go on, or that is in flight, has a time without having failed.
            Self::Waiting => {
                "(({parked} AND retry_at IS NULL) OR ({failed} AND retry_at < 'infinity' AND attempts = 0))"
            }
            Self::Scheduled => "({scheduled} AND deliver_at > now())",
            Self::Overdue => "({scheduled} AND deliver_at <= now())",
            Self::Dead => "({failed} AND retry_at = 'infinity')",
            Self::Delivered => "(processed_at IS NOT NULL)",
            Self::Pending => unreachable!("pending is asked for, and stands for others"),
        }
    }

    /// For a name that our own SQL wrote.
    pub fn named(name: &str) -> Self {
        serde_json::from_value(name.into()).expect("a state's name")
    }

    fn includes(self, other: Self) -> bool {
        match self {
            Self::Pending => matches!(other, Self::Ready | Self::Overdue | Self::Retrying | Self::Waiting),
            Self::Ready => matches!(other, Self::Ready | Self::Overdue),
            _ => self == other,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    pub id: Option<Vec<Uuid>>,
    pub state: Option<State>,
    #[serde(rename = "type")]
    kind: Option<String>,
    aggregate_type: Option<String>,
    aggregate_id: Option<String>,
    from: Option<String>,
    to: Option<String>,
}

impl Filter {
    /// All but the state. The planner sees the values, and drops the clauses whose value is null.
    pub const CONDITION: &str = "($1 IS NULL OR id = ANY($1)) AND ($2 IS NULL OR type = $2)
        AND ($3 IS NULL OR aggregate_type = $3) AND ($4 IS NULL OR aggregate_id = $4)
        AND ($5 IS NULL OR created_at >= $5::timestamptz) AND ($6 IS NULL OR created_at < $6::timestamptz)";

    /// `$1` to `$6`, and then `more`.
    pub fn params<'a>(&'a self, more: &[&'a dyn Param]) -> Vec<&'a dyn Param> {
        let own: [&dyn Param; 6] =
            [&self.id, &self.kind, &self.aggregate_type, &self.aggregate_id, &self.from, &self.to];
        [&own[..], more].concat()
    }

    /// Those of the states that it asks for.
    pub fn states(&self, among: &[State]) -> Vec<State> {
        among.iter().copied().filter(|&state| self.state.is_none_or(|asked| asked.includes(state))).collect()
    }

    pub fn is_empty(&self) -> bool {
        let texts = [&self.kind, &self.aggregate_type, &self.aggregate_id, &self.from, &self.to];
        self.id.is_none() && self.state.is_none() && texts.iter().all(|text| text.is_none())
    }
}
