//! Steps through a message, a list or a map for serde.

use serde::de::{DeserializeSeed, MapAccess, SeqAccess, value::BorrowedStrDeserializer};

use super::{
    content::{Content, Run},
    decode::{Decoder, Trial},
    error::Error,
    table::{Message, Shape, Type},
    wire::{self, Malformed, Payload, bytes_or_empty, first_fields, take_field},
};

/// The unread part of a message.
#[derive(Clone, Copy)]
struct Position<'a> {
    message: &'static Message,
    rest: &'a [u8],
    /// The number of the last known field.
    last: u32,
}

/// The fields of a message that JSON would have, with those of inline messages in their place.
pub(super) struct Fields<'a> {
    at: Position<'a>,
    /// Where to go on after an inline message.
    outer: Vec<Position<'a>>,
    /// A kind's `apiVersion` and `kind`, which its message does not hold, until they have been given.
    api_version: Option<&'static str>,
    kind: Option<&'static str>,
    /// The field whose name was given last.
    pub name: &'static str,
    pub value: Decoder<'a>,
}

impl<'a> Fields<'a> {
    pub fn new(message: &'static Message, rest: &'a [u8], trial: Trial<'a>) -> Self {
        Self {
            at: Position { message, rest, last: 0 },
            outer: Vec::new(),
            api_version: message.api_version,
            kind: message.api_version.and(Some(message.name)),
            name: "",
            value: Decoder { content: Content::Null, trial },
        }
    }

    /// Moves to the next field, if there is one. It is not generic, so all types share its code.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let next = if let Some(api_version) = self.api_version.take() {
            Some(("apiVersion", Content::Text(api_version.as_bytes())))
        } else if let Some(kind) = self.kind.take() {
            Some(("kind", Content::Text(kind.as_bytes())))
        } else {
            self.next_on_wire()?
        };
        Ok(next.map(|next| (self.name, self.value.content) = next).is_some())
    }

    #[inline(always)]
    fn next_on_wire(&mut self) -> Result<Option<(&'static str, Content<'a>)>, Malformed> {
        loop {
            let Position { message, rest: start, last } = self.at;
            if start.is_empty() {
                let Some(outer) = self.outer.pop() else { return Ok(None) };
                self.at = outer;
                continue;
            }
            let (number, payload) = take_field(&mut self.at.rest)?;
            // A newer server has more fields. No type that gets here wants them.
            let Some(field) = message.field(number) else { continue };
            // Go writes fields in order. One that came twice would overwrite its first part.
            if number <= last {
                return Err(Malformed);
            }
            self.at.last = number;
            let content = match (field.shape, payload) {
                (Shape::Nonzero, Payload::Varint(0) | Payload::Bytes([])) => continue,
                (Shape::One | Shape::Nonzero, _) => Content::read(field.of, payload)?,
                (Shape::List | Shape::Map, _) => {
                    self.at.rest = start;
                    let run = Run::take(&mut self.at.rest, number, &field.of)?;
                    if field.shape == Shape::List { Content::List(run) } else { Content::Map(run) }
                }
                (Shape::Inline, _) => {
                    let Type::Message(message) = field.of else { return Err(Malformed) };
                    self.outer.push(self.at);
                    self.at = Position { message, rest: payload.bytes()?, last: 0 };
                    continue;
                }
            };
            if !matches!(content, Content::Null) {
                return Ok(Some((field.name, content)));
            }
        }
    }
}

impl<'de> MapAccess<'de> for Fields<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        match self.advance()? {
            true => seed.deserialize(BorrowedStrDeserializer::new(self.name)).map(Some),
            false => Ok(None),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.value).map_err(|error| error.in_field(self.name))
    }
}

pub(super) struct Items<'a> {
    run: Run<'a>,
    index: usize,
    trial: Trial<'a>,
}

impl<'a> Items<'a> {
    pub fn new(run: Run<'a>, trial: Trial<'a>) -> Self {
        Self { run, index: 0, trial }
    }

    pub fn advance(&mut self) -> Result<Option<Decoder<'a>>, Malformed> {
        if self.run.fields.is_empty() {
            return Ok(None);
        }
        self.index += 1;
        let content = Content::read(*self.run.of, take_field(&mut self.run.fields)?.1)?;
        Ok(Some(Decoder { content, trial: self.trial }))
    }
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(item) = self.advance()? else { return Ok(None) };
        seed.deserialize(item).map(Some).map_err(|error| error.in_item(self.index - 1))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.run.count - self.index)
    }
}

pub(super) struct Entries<'a> {
    run: Run<'a>,
    /// The entry whose key was given last.
    pub key: &'a [u8],
    pub value: Decoder<'a>,
}

impl<'a> Entries<'a> {
    pub fn new(run: Run<'a>, trial: Trial<'a>) -> Self {
        Self { run, key: &[], value: Decoder { content: Content::Null, trial } }
    }

    pub fn advance(&mut self) -> Result<Option<Decoder<'a>>, Malformed> {
        if self.run.fields.is_empty() {
            return Ok(None);
        }
        let [key, value] = first_fields(take_field(&mut self.run.fields)?.1.bytes()?)?;
        self.key = bytes_or_empty(key)?;
        self.value.content = Content::read(*self.run.of, value.unwrap_or(Payload::Bytes(&[])))?;
        Ok(Some(Decoder { content: Content::Text(self.key), ..self.value }))
    }
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.advance()?.map(|key| seed.deserialize(key)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.value).map_err(|error| error.in_field(&wire::text(self.key)))
    }
}
