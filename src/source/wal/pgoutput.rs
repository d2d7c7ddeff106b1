//! Decodes what a replication connection streams: the envelope, and in it version 1 of pgoutput.
//!
//! It depends on nothing, so that the fuzz target can include it. No input makes it panic or allocate more than
//! the input's own size allows.

/// A position in the WAL.
pub type Lsn = u64;

/// PostgreSQL counts time from the year 2000.
pub const EPOCH_UNIX_MS: i64 = 946_684_800_000;

#[derive(Debug, PartialEq)]
pub enum Change<'a> {
    /// All that committed before `sent` has been streamed.
    Keepalive {
        sent: Lsn,
        reply_now: bool,
    },
    Begin {
        xid: u32,
        committed_at_ms: i64,
    },
    Commit {
        end: Lsn,
    },
    Relation {
        oid: u32,
        schema: &'a str,
        name: &'a str,
        columns: Vec<Column<'a>>,
    },
    /// Comes before a relation that has a type that is not built in. For a domain the name is that of its base type,
    /// and the schema is empty for `pg_catalog`.
    Type {
        oid: u32,
        schema: &'a str,
        name: &'a str,
    },
    /// Values are in their text form.
    Insert {
        at: Lsn,
        oid: u32,
        values: Vec<Option<&'a str>>,
    },
    /// An update, a delete or anything else that is no event.
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Column<'a> {
    pub name: &'a str,
    pub type_oid: u32,
}

/// `None` means that the bytes are malformed.
pub fn decode(bytes: &[u8]) -> Option<Change<'_>> {
    let mut input = Input(bytes);
    match input.byte()? {
        b'k' => {
            let (sent, _clock) = (input.u64()?, input.u64()?);
            Some(Change::Keepalive { sent, reply_now: input.byte()? != 0 })
        }
        b'w' => {
            let (at, _end, _clock) = (input.u64()?, input.u64()?, input.u64()?);
            input.change(at)
        }
        _ => None,
    }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn change(&mut self, at: Lsn) -> Option<Change<'a>> {
        Some(match self.byte()? {
            b'B' => {
                let (_commit, micros, xid) = (self.u64()?, self.u64()? as i64, self.u32()?);
                Change::Begin { xid, committed_at_ms: micros / 1000 + EPOCH_UNIX_MS }
            }
            b'C' => {
                let (_flags, _commit, end, _clock) = (self.byte()?, self.u64()?, self.u64()?, self.u64()?);
                Change::Commit { end }
            }
            b'R' => {
                let (oid, schema, name, _identity) = (self.u32()?, self.name()?, self.name()?, self.byte()?);
                Change::Relation { oid, schema, name, columns: self.list(Self::column)? }
            }
            b'I' => {
                let oid = self.u32()?;
                self.byte().filter(|&kind| kind == b'N')?;
                Change::Insert { at, oid, values: self.list(Self::value)? }
            }
            b'Y' => Change::Type { oid: self.u32()?, schema: self.name()?, name: self.name()? },
            b'U' | b'D' | b'T' | b'O' | b'M' => Change::Other,
            _ => return None,
        })
    }

    fn column(&mut self) -> Option<Column<'a>> {
        let (_flags, name, type_oid, _modifier) = (self.byte()?, self.name()?, self.u32()?, self.u32()?);
        Some(Column { name, type_oid })
    }

    /// An insert has no unchanged values, and we do not ask for binary ones.
    fn value(&mut self) -> Option<Option<&'a str>> {
        match self.byte()? {
            b'n' => Some(None),
            b't' => self.u32().and_then(|length| self.text(length as usize)).map(Some),
            _ => None,
        }
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = usize::from(u16::from_be_bytes(self.array()?));
        let mut items = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn name(&mut self) -> Option<&'a str> {
        let name = self.text(self.0.iter().position(|&byte| byte == 0)?)?;
        self.byte().map(|_| name)
    }

    fn text(&mut self, length: usize) -> Option<&'a str> {
        str::from_utf8(self.0.split_off(..length)?).ok()
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn envelope(at: Lsn, change: &[&[u8]]) -> Vec<u8> {
        [b"w", &at.to_be_bytes()[..], &[0; 16], &change.concat()].concat()
    }

    fn assert_only_whole(bytes: &[u8], expected: Change<'_>) -> Result<(), TestCaseError> {
        prop_assert_eq!(decode(bytes), Some(expected));
        prop_assert!((0..bytes.len()).all(|cut| decode(&bytes[..cut]).is_none()));
        Ok(())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_insert_comes_back_whole_or_not_at_all(at: u64, oid: u32, values in prop::collection::vec(prop::option::of(".{0,20}"), 0..8)) {
            let tuple = values.iter().flat_map(|value| match value {
                Some(text) => [b"t", &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat(),
                None => b"n".to_vec(),
            });
            let bytes = envelope(at, &[b"I", &oid.to_be_bytes(), b"N", &(values.len() as u16).to_be_bytes(), &tuple.collect::<Vec<_>>()]);
            assert_only_whole(&bytes, Change::Insert { at, oid, values: values.iter().map(Option::as_deref).collect() })?;
        }

        #[test]
        fn a_relation_comes_back_whole_or_not_at_all(oid: u32, name in "[^\0]{0,9}", columns in prop::collection::vec(("[^\0]{0,9}", any::<u32>()), 0..8)) {
            let list = columns.iter().flat_map(|(name, kind)| [&[1], name.as_bytes(), &[0], &kind.to_be_bytes(), &[255; 4]].concat());
            let count = (columns.len() as u16).to_be_bytes();
            let bytes = envelope(0, &[b"R", &oid.to_be_bytes(), b"public\0", name.as_bytes(), b"\0d", &count, &list.collect::<Vec<_>>()]);
            let columns = columns.iter().map(|(name, type_oid)| Column { name, type_oid: *type_oid }).collect();
            assert_only_whole(&bytes, Change::Relation { oid, schema: "public", name: &name, columns })?;
        }

        #[test]
        fn a_commit_gives_the_end_of_its_record(start: u64, end: u64) {
            let bytes = envelope(0, &[b"C\0", &start.to_be_bytes(), &end.to_be_bytes(), &[0; 8]]);
            assert_only_whole(&bytes, Change::Commit { end })?;
        }

        #[test]
        fn noise_is_refused_or_decoded_to_no_more_than_its_size(kind in "[BCRIY]", noise in prop::collection::vec(any::<u8>(), 0..60)) {
            if let Some(Change::Insert { values, .. }) = decode(&envelope(0, &[kind.as_bytes(), &noise])) {
                prop_assert!(values.len() <= noise.len());
            }
        }
    }
}
