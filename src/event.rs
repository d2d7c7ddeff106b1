//! An event, as every source gives it and every sink takes it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{SerializeMap, Serializer};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Code, Error};

pub const JSON: &str = "application/json";
pub const OCTETS: &str = "application/octet-stream";

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub id: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub kind: String,
    pub body: Body,
    pub headers: Headers,
    pub correlation_id: Option<String>,
    pub destination: Option<String>,
    /// Since the Unix epoch.
    pub created_at_ms: i64,
    /// When it became due: later than its creation if it was scheduled or replayed.
    pub queued_at_ms: i64,
    /// How many times it has failed before.
    pub attempts: u32,
    /// Why no sink could send it. Rows that plain SQL wrote have passed no checks.
    pub defect: Option<Error>,
}

impl Event {
    /// Roughly the memory that it holds.
    pub fn size(&self) -> usize {
        let header = |(name, value): (&String, &HeaderValue)| name.len() + value.text().len();
        let optional = [&self.correlation_id, &self.destination].into_iter().flatten().map(String::len);
        self.body.bytes().len()
            + self.aggregate_type.len()
            + self.aggregate_id.len()
            + self.kind.len()
            + self.headers.iter().map(header).chain(optional).sum::<usize>()
    }

    /// Takes the headers from JSON text. Anything but an object is a defect.
    pub fn set_headers(&mut self, json: &str) {
        match serde_json::from_str::<Option<BTreeMap<String, &RawValue>>>(json) {
            Ok(entries) => {
                let entries = entries.into_iter().flatten();
                self.headers = entries.filter_map(|(name, raw)| Some((name, HeaderValue::parse(raw)?))).collect();
            }
            Err(_) => self.defect = Some(Error::new(Code::Unsendable, "its headers are not a JSON object")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Json(String),
    Bytes { bytes: Vec<u8>, content_type: String },
}

impl Default for Body {
    fn default() -> Self {
        Self::Json("null".into())
    }
}

impl Body {
    /// PostgreSQL prints jsonb with a space after each `:` and `,`. Left in, they could take a payload that was
    /// within the size limit when it was enqueued over the broker's.
    pub fn from_jsonb(printed: &str) -> Self {
        let mut json = String::with_capacity(printed.len());
        let (mut kept, mut in_string, mut escaped) = (0, false, usize::MAX);
        for at in memchr::memchr3_iter(b'"', b'\\', b' ', printed.as_bytes()) {
            match printed.as_bytes()[at] {
                _ if at == escaped => {}
                b'\\' => escaped = at + 1,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                _ => {
                    json.push_str(&printed[kept..at]);
                    kept = at + 1;
                }
            }
        }
        json.push_str(&printed[kept..]);
        Self::Json(json)
    }

    /// Bytes are JSON only if they say so and parse.
    pub fn from_bytes(bytes: Vec<u8>, content_type: Option<&str>) -> Self {
        let json = (content_type == Some(JSON)).then(|| str::from_utf8(&bytes).ok()).flatten();
        match json.filter(|json| serde_json::from_str::<&RawValue>(json).is_ok()) {
            Some(json) => Self::Json(json.to_owned()),
            None => Self::Bytes { bytes, content_type: content_type.unwrap_or(OCTETS).into() },
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Json(json) => json.as_bytes(),
            Self::Bytes { bytes, .. } => bytes,
        }
    }

    pub fn content_type(&self) -> &str {
        match self {
            Self::Json(_) => JSON,
            Self::Bytes { content_type, .. } => content_type,
        }
    }
}

pub type Headers = BTreeMap<String, HeaderValue>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum HeaderValue {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl HeaderValue {
    /// `null` is no header. What a scalar cannot hold exactly travels as its JSON text.
    fn parse(raw: &RawValue) -> Option<Self> {
        let json = raw.get();
        Some(match json.as_bytes().first()? {
            b'n' => return None,
            b't' | b'f' => Self::Bool(json == "true"),
            b'"' => Self::Text(serde_json::from_str(json).unwrap_or_else(|_| json.into())),
            _ => match (json.parse(), json.parse::<f64>()) {
                (Ok(integer), _) => Self::Integer(integer),
                (_, Ok(float)) if json.contains('.') || float.to_string() == json => Self::Float(float),
                _ => Self::Text(json.into()),
            },
        })
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Bool(value) => value.to_string().into(),
            Self::Integer(value) => value.to_string().into(),
            Self::Float(value) => value.to_string().into(),
            Self::Text(value) => value.into(),
        }
    }
}

/// The `WireEvent` of `lib/event.ts`.
impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("aggregateType", &self.aggregate_type)?;
        map.serialize_entry("aggregateId", &self.aggregate_id)?;
        map.serialize_entry("type", &self.kind)?;
        map.serialize_entry("createdAt", &self.created_at_ms)?;
        match &self.body {
            Body::Json(json) => map.serialize_entry("json", json)?,
            Body::Bytes { bytes, .. } => map.serialize_entry("base64", &BASE64_STANDARD.encode(bytes))?,
        }
        if !self.headers.is_empty() {
            map.serialize_entry("headers", &self.headers)?;
        }
        for (name, value) in [("correlationId", &self.correlation_id), ("destination", &self.destination)] {
            value.iter().try_for_each(|value| map.serialize_entry(name, value))?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn compacting_touches_nothing_inside_strings(key in r#"[ "\\:,aé]{0,8}"#, value in r#"[ "\\:,a😀]{0,8}"#) {
            let (key, value) = (serde_json::to_string(&key)?, serde_json::to_string(&value)?);
            let body = Body::from_jsonb(&format!("{{{key}: [{value}, 1.10]}}"));
            prop_assert_eq!(body, Body::Json(format!("{{{key}:[{value},1.10]}}")));
        }
    }

    #[test]
    fn headers_keep_their_types_and_their_digits() {
        let mut event = Event::default();
        event
            .set_headers(r#"{"a": true, "b": -7, "c": 0.5, "d": "x", "e": null, "f": [1], "g": 18446744073709551617}"#);
        let expected = r#"{"a":true,"b":-7,"c":0.5,"d":"x","f":"[1]","g":"18446744073709551617"}"#;
        assert_eq!(serde_json::to_string(&event.headers).unwrap(), expected);
    }
}
