//! Which of a streamed table's columns is which part of an event.

use std::collections::HashMap;

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::pgoutput::Column;
use crate::error::{Code, Error, Result};
use crate::event::{Body, Event, JSON};
use crate::postgres::identifier;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Columns {
    pub id: String,
    payload: String,
    r#type: Option<String>,
    aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    headers: Option<String>,
    correlation_id: Option<String>,
    destination: Option<String>,
    /// Orders a backfill.
    pub created_at: Option<String>,
    /// A backfill leaves out the rows in which it is set.
    pub processed_at: Option<String>,
}

impl Columns {
    /// Those that are read from the stream, in the order of a layout's places.
    pub fn streamed(&self) -> [Option<&String>; 8] {
        [
            Some(&self.id),
            Some(&self.payload),
            self.r#type.as_ref(),
            self.aggregate_type.as_ref(),
            self.aggregate_id.as_ref(),
            self.headers.as_ref(),
            self.correlation_id.as_ref(),
            self.destination.as_ref(),
        ]
    }

    pub fn unprocessed(&self) -> String {
        self.processed_at.as_ref().map_or_else(|| "true".into(), |column| format!("{} IS NULL", identifier(column)))
    }
}

/// The domains over a type that a payload is read by. They are learnt from the stream, since the catalogue knows
/// only those of today.
#[derive(Default)]
pub struct Domains(HashMap<u32, u32>);

impl Domains {
    pub fn learn(&mut self, oid: u32, schema: &str, name: &str) {
        let mut bases = [Type::JSON, Type::JSONB, Type::BYTEA].into_iter();
        self.0.extend(bases.find(|base| schema.is_empty() && base.name() == name).map(|base| (oid, base.oid())));
    }

    pub fn resolve(&self, columns: &mut [Column<'_>]) {
        for Column { type_oid, .. } in columns {
            *type_oid = *self.0.get(type_oid).unwrap_or(type_oid);
        }
    }
}

/// Where the mapped columns stand in a row.
pub struct Layout {
    table: String,
    places: [Option<usize>; 8],
    payload_type: Option<Type>,
}

impl Layout {
    pub fn new(table: &str, columns: &Columns, row: &[Column<'_>]) -> Result<Self> {
        let place = |name: Option<&String>| {
            let Some(name) = name else { return Ok(None) };
            row.iter().position(|column| column.name == name).map(Some).ok_or_else(|| {
                let has: Vec<_> = row.iter().map(|column| column.name).collect();
                let what = format!(
                    "source.columns names {name:?}, but the table {table:?} or its publication has only {has:?}"
                );
                Error::new(Code::InvalidOption, what)
            })
        };
        let mut places = [None; 8];
        for (slot, name) in places.iter_mut().zip(columns.streamed()) {
            *slot = place(name)?;
        }
        let payload_type = places[1].and_then(|place| Type::from_oid(row[place].type_oid));
        Ok(Self { table: table.into(), places, payload_type })
    }

    pub fn event(&self, row: &[Option<&str>], created_at_ms: i64) -> Event {
        let [id, payload, kind, aggregate_type, aggregate_id, headers, correlation_id, destination] =
            self.places.map(|place| *row.get(place?)?);
        let mut event = Event {
            id: id.unwrap_or_default().into(),
            kind: kind.unwrap_or(&self.table).into(),
            aggregate_type: aggregate_type.unwrap_or(&self.table).into(),
            aggregate_id: aggregate_id.unwrap_or_default().into(),
            body: payload.map(|text| self.body(text)).unwrap_or_default(),
            correlation_id: correlation_id.map(Into::into),
            destination: destination.map(Into::into),
            created_at_ms,
            queued_at_ms: created_at_ms,
            ..Event::default()
        };
        if let Some(headers) = headers {
            event.set_headers(headers);
        }
        event
    }

    fn body(&self, text: &str) -> Body {
        match self.payload_type {
            Some(Type::JSONB) => Body::from_jsonb(text),
            Some(Type::JSON) => Body::Json(text.into()),
            Some(Type::BYTEA) => {
                Body::from_bytes(hex::decode(text.trim_start_matches("\\x")).unwrap_or_default(), None)
            }
            _ => match Body::from_bytes(text.into(), Some(JSON)) {
                Body::Bytes { bytes, .. } => Body::Bytes { bytes, content_type: "text/plain".into() },
                json => json,
            },
        }
    }
}
