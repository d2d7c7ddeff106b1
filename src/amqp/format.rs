//! How a body is laid out on a RabbitMQ queue.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::{Code, Error, Result};
use crate::event::{Body, Event};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// The body is the payload.
    #[default]
    Plain,
    /// What NestJS's transport needs: it drops any other body without a word.
    NestJs,
}

/// With an `id` beside these, Nest would take the event for a request.
#[derive(Deserialize)]
struct Packet<'a> {
    pattern: serde_json::Value,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

impl Format {
    pub fn wrap(self, event: &Arc<Event>) -> Result<Arc<Event>> {
        match (self, &event.body) {
            (Self::Plain, _) => Ok(event.clone()),
            (Self::NestJs, Body::Json(json)) => {
                let pattern = serde_json::Value::from(event.kind.as_str());
                let body = Body::Json(format!(r#"{{"pattern":{pattern},"data":{json}}}"#));
                Ok(Arc::new(Event { body, ..Event::clone(event) }))
            }
            (Self::NestJs, Body::Bytes { .. }) => {
                Err(Error::new(Code::Unsendable, "format: 'nestjs' cannot carry bytes"))
            }
        }
    }

    /// A body that is not in the format is left as it is.
    pub fn unwrap(self, mut event: Event) -> Event {
        if let (Self::NestJs, Body::Json(json)) = (self, &event.body)
            && let Ok(Packet { pattern, data }) = serde_json::from_str(json)
        {
            event.kind = pattern.as_str().map_or_else(|| pattern.to_string(), Into::into);
            event.body = data.map(|data| Body::Json(data.get().into())).unwrap_or_default();
        }
        event
    }
}
