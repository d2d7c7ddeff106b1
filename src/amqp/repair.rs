//! AMQP's short strings are bytes, and some producers put binary ids in them. The codec takes them for UTF-8, and one
//! that is not would end the connection; the broker would then hand out the same message for ever. So before a frame
//! is parsed, such strings are rewritten in hexadecimal. Headers nested deeper than the codec takes become bytes.

use bytes::Bytes;

const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
/// Of the connection and of a channel: a code, a reason, and the method that caused it.
const CLOSES: [[u8; 4]; 2] = [[0, 10, 0, 50], [0, 20, 0, 40]];
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy)]
enum Field {
    Short,
    Table,
    Fixed(usize),
}
use Field::{Fixed, Short, Table};

/// Consumer tag, delivery tag and redelivered flag, exchange, routing key.
const DELIVER: [Field; 4] = [Short, Fixed(9), Short, Short];
/// In the order of their flags, from the highest bit down.
const PROPERTIES: [Field; 14] =
    [Short, Short, Table, Fixed(1), Fixed(1), Short, Short, Short, Short, Fixed(8), Short, Short, Short, Short];

/// A frame that it does not understand is left as it is.
pub fn repair(frame: Bytes) -> Bytes {
    match (frame.first(), frame.get(7..11)) {
        (Some(&METHOD), Some(method)) if CLOSES.iter().any(|close| close == method) => mend_reason(frame),
        (Some(&METHOD), Some(method)) if method == BASIC_DELIVER => rewrite(frame),
        (Some(&CONTENT_HEADER), _) => rewrite(frame),
        _ => frame,
    }
}

fn rewrite(frame: Bytes) -> Bytes {
    let mut copier = Copier { input: &frame, output: Vec::with_capacity(frame.len()), changed: false };
    match copier.frame() {
        Some(()) if copier.changed => copier.output.into(),
        _ => frame,
    }
}

/// RabbitMQ shortens a long reason to fit, even in the middle of a character.
fn mend_reason(frame: Bytes) -> Bytes {
    let mut frame = Vec::from(frame);
    let end = frame.len().saturating_sub(5);
    if let Some(reason) = frame.get_mut(14..end)
        && let Err(error) = str::from_utf8(reason)
    {
        reason[error.valid_up_to()..].fill(b'.');
    }
    frame.into()
}

struct Copier<'a> {
    input: &'a [u8],
    output: Vec<u8>,
    changed: bool,
}

impl<'a> Copier<'a> {
    fn frame(&mut self) -> Option<()> {
        let kind = self.copy(3)?[0];
        self.sized(|payload| {
            if kind == METHOD {
                payload.copy(BASIC_DELIVER.len())?;
                return DELIVER.iter().try_for_each(|&field| payload.field(field));
            }
            let flags = u16::from_be_bytes(payload.copy(14)?[12..].try_into().ok()?);
            let mut present = PROPERTIES.iter().enumerate().filter(|(index, _)| flags & (0x8000 >> index) != 0);
            present.try_for_each(|(_, &field)| payload.field(field))
        })?;
        self.copy(1).map(drop)
    }

    fn field(&mut self, field: Field) -> Option<()> {
        match field {
            Short => self.short(),
            Table => self.nested(true, 0),
            Fixed(length) => self.copy(length).map(drop),
        }
    }

    fn short(&mut self) -> Option<()> {
        let length = self.input.split_off_first()?;
        let bytes = self.input.split_off(..usize::from(*length))?;
        if str::from_utf8(bytes).is_ok() {
            self.output.push(*length);
            self.output.extend(bytes);
        } else {
            // Twice its length must still fit, and two ids must stay two.
            let text = if bytes.len() < 128 { hex::encode(bytes) } else { hex::encode(openssl::sha::sha256(bytes)) };
            self.output.push(text.len() as u8);
            self.output.extend(text.bytes());
            self.changed = true;
        }
        Some(())
    }

    /// A table, whose values have names, or an array.
    fn nested(&mut self, named: bool, depth: usize) -> Option<()> {
        self.sized(|items| {
            while !items.input.is_empty() {
                if named {
                    items.short()?;
                }
                match items.copy(1)?[0] {
                    kind @ (b'F' | b'A') if depth < MAX_DEPTH => items.nested(kind == b'F', depth + 1)?,
                    b'F' | b'A' => {
                        (*items.output.last_mut()?, items.changed) = (b'x', true);
                        items.bytes()?
                    }
                    b'S' | b'x' => items.bytes()?,
                    b'V' => {}
                    b't' | b'b' | b'B' => items.field(Fixed(1))?,
                    b's' | b'u' | b'U' => items.field(Fixed(2))?,
                    b'I' | b'i' | b'f' => items.field(Fixed(4))?,
                    b'D' => items.field(Fixed(5))?,
                    b'l' | b'L' | b'd' | b'T' => items.field(Fixed(8))?,
                    _ => return None,
                }
            }
            Some(())
        })
    }

    fn bytes(&mut self) -> Option<()> {
        self.sized(|bytes| bytes.copy(bytes.input.len()).map(drop))
    }

    /// Copies something that follows its length, and corrects that length.
    fn sized(&mut self, contents: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let length = u32::from_be_bytes(self.copy(4)?.try_into().ok()?);
        let (start, (inside, rest)) = (self.output.len(), self.input.split_at_checked(length as usize)?);
        self.input = inside;
        contents(self).filter(|()| self.input.is_empty())?;
        self.input = rest;
        let length = (self.output.len() - start) as u32;
        self.output[start - 4..start].copy_from_slice(&length.to_be_bytes());
        Some(())
    }

    fn copy(&mut self, length: usize) -> Option<&'a [u8]> {
        self.input.split_off(..length).inspect(|bytes| self.output.extend(*bytes))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sized(bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
    }

    /// A content header with the text as a nested header's name and as its message id.
    fn header(text: &[u8]) -> Bytes {
        let short = [&[text.len() as u8], text].concat();
        let headers = sized(&[b"\x01aF", &sized(&[&short[..], b"S", &sized(b"\xff")].concat())[..]].concat());
        let payload = [&[0; 12][..], &[0x30, 0x80], &headers, &[2], &short].concat();
        [&[CONTENT_HEADER, 0, 1][..], &sized(&payload), &[0xce]].concat().into()
    }

    #[test]
    fn a_reason_that_is_cut_inside_a_character_can_be_read() {
        let close = |reason: &[u8]| -> Bytes {
            let payload = [&CLOSES[1][..], &[1, 147, reason.len() as u8], reason, &[0, 60, 0, 40]].concat();
            [&[METHOD, 0, 1][..], &sized(&payload), &[0xce]].concat().into()
        };
        assert_eq!(repair(close(b"topic '\xc3\xa9\xc3...")), close("topic 'é....".as_bytes()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_what_is_not_text_is_rewritten(bytes in prop::collection::vec(prop_oneof![9 => 0..128u8, 1 => any::<u8>()], 0..40)) {
            let text = String::from_utf8(bytes.clone()).unwrap_or_else(|_| hex::encode(&bytes));
            prop_assert_eq!(repair(header(&bytes)), header(text.as_bytes()));
        }

        #[test]
        fn a_frame_that_is_cut_short_is_left_alone(cut in 0..header(b"\xfe").len()) {
            let frame = header(b"\xfe").slice(..cut);
            prop_assert_eq!(repair(frame.clone()), frame);
        }
    }
}
