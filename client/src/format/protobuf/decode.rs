//! A serde `Deserializer` that presents a message as its JSON would be.

use std::{borrow::Cow, cell::Cell};

use serde::de::{
    self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor,
    value::BorrowedStrDeserializer,
};

use super::{
    content::{Content, Run},
    table::{METADATA_ONLY, Message, Shape, Type},
    wire::{Malformed, Payload, bytes_or_empty, first_fields, take_field},
};
use crate::format::{budget::Budget, error::Error, json, text};

pub(super) struct Decoding<'a> {
    pub budget: &'a Budget,
    /// Present while a type is tried on a sample. It is set if the type needs JSON, since a type may swallow an error.
    pub trial: Option<&'a Cell<bool>>,
}

#[derive(Clone, Copy)]
pub(super) struct Decoder<'a> {
    pub content: Content<'a>,
    pub decoding: &'a Decoding<'a>,
    /// The room that its parent has for the value.
    slot: usize,
}

impl<'de> Decoder<'de> {
    #[inline]
    pub fn new(content: Content<'de>, decoding: &'de Decoding<'de>) -> Self {
        Self { content, decoding, slot: usize::MAX }
    }

    /// Decodes a field or an entry.
    #[inline]
    fn decode<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(Self { slot: size_of::<S::Value>(), ..self })
    }

    #[cold]
    fn needs_json(self) -> Error {
        self.decoding.trial.inspect(|needs_json| needs_json.set(true));
        Error::new("the type needs JSON")
    }

    #[cold]
    fn mismatch(self, expected: &dyn de::Expected) -> Error {
        self.needs_json();
        Error::expected(expected)
    }

    fn scalar<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.content {
            Content::Null => visitor.visit_unit(),
            Content::Bool(value) => visitor.visit_bool(value),
            // As serde_json does.
            Content::Integer(value @ 0..) => visitor.visit_u64(value.cast_unsigned()),
            Content::Integer(value) => visitor.visit_i64(value),
            other => match other.text() {
                Some(Cow::Borrowed(text)) => visitor.visit_borrowed_str(text),
                Some(Cow::Owned(text)) => visitor.visit_str(&text),
                None => Err(self.mismatch(&visitor)),
            },
        }
    }

    /// Fails in a trial if the type wants a field that would never come.
    fn check_wanted(self, message: &'static Message, wanted: &[&str]) -> Result<(), Error> {
        match self.decoding.trial.is_some() && !wanted.iter().all(|name| message.has(name)) {
            true => Err(self.needs_json()),
            false => Ok(()),
        }
    }
}

macro_rules! scalars {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.scalar(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Decoder<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Content::Message(message, bytes) = self.content else {
            return Err(self.mismatch(&visitor));
        };
        self.check_wanted(message, wanted)?;
        self.decoding.budget.pay_for_struct::<V::Value>(self.slot)?;
        visitor.visit_map(&mut Fields::new(message, bytes, self.decoding))
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.content {
            Content::Map(run) => visitor.visit_map(Entries::new(run, self.decoding)),
            Content::Json(bytes) => {
                let text = str::from_utf8(bytes).map_err(|_| Error::invalid())?;
                json::decode::from_str(text, self.decoding.budget, Any(visitor))
            }
            // kube's `PartialObjectMeta` asks for all fields, and this message will never have more.
            Content::Message(message, bytes) if std::ptr::eq(message, *METADATA_ONLY) => {
                visitor.visit_map(&mut Fields::new(message, bytes, self.decoding))
            }
            // The type wants all fields, and the server may have more than the table.
            _ => Err(self.mismatch(&visitor)),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.content {
            Content::List(run) => visitor.visit_seq(Items::new(run, self.decoding)),
            _ => Err(self.mismatch(&visitor)),
        }
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.content {
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(_) | Content::Json(_) => self.deserialize_map(visitor),
            _ => self.scalar(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.content {
            Content::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.content.text().ok_or_else(|| self.mismatch(&visitor))?;
        // A sample cannot know the variants.
        let variant = self.decoding.trial.and(variants.first().copied()).unwrap_or(&text);
        visitor.visit_enum(variant.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.scalar(visitor)
    }

    // JSON checks the length of a tuple, and may have more than text to offer as bytes.
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, _: V) -> Result<V::Value, Error> {
        Err(self.needs_json())
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        _: V,
    ) -> Result<V::Value, Error> {
        Err(self.needs_json())
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(self.needs_json())
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(self.needs_json())
    }

    scalars! {
        deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_identifier
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_f32
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f64
        deserialize_unit
    }
}

/// Hands a visitor whatever value an embedded JSON text has.
struct Any<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Any<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        value.deserialize_any(self.0)
    }
}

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
    pub fn new(message: &'static Message, rest: &'a [u8], decoding: &'a Decoding<'a>) -> Self {
        Self {
            at: Position { message, rest, last: 0 },
            outer: Vec::new(),
            api_version: message.api_version,
            kind: message.api_version.and(Some(message.name)),
            name: "",
            value: Decoder::new(Content::Null, decoding),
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

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        match self.advance()? {
            true => seed.deserialize(BorrowedStrDeserializer::new(self.name)).map(Some),
            false => Ok(None),
        }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.value.decode(seed).map_err(|error| error.in_field(self.name))
    }
}

pub(super) struct Items<'a> {
    run: Run<'a>,
    index: usize,
    decoding: &'a Decoding<'a>,
}

impl<'a> Items<'a> {
    pub fn new(run: Run<'a>, decoding: &'a Decoding<'a>) -> Self {
        Self { run, index: 0, decoding }
    }

    pub fn advance(&mut self) -> Result<Option<Decoder<'a>>, Malformed> {
        if self.run.fields.is_empty() {
            return Ok(None);
        }
        self.index += 1;
        let content = Content::read(*self.run.of, take_field(&mut self.run.fields)?.1)?;
        Ok(Some(Decoder::new(content, self.decoding)))
    }
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(item) = self.advance()? else { return Ok(None) };
        let index = self.index - 1;
        self.decoding.budget.pay_for_item::<S::Value>(index, self.run.count)?;
        item.decode(seed).map(Some).map_err(|error| error.in_item(index))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.run.count - self.index)
    }
}

pub(super) struct Entries<'a> {
    run: Run<'a>,
    index: usize,
    /// The entry whose key was given last.
    pub key: &'a [u8],
    pub value: Decoder<'a>,
}

impl<'a> Entries<'a> {
    pub fn new(run: Run<'a>, decoding: &'a Decoding<'a>) -> Self {
        Self { run, index: 0, key: &[], value: Decoder::new(Content::Null, decoding) }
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

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.advance()?.map(|key| seed.deserialize(key)).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.value.decoding.budget.pay_for_entry::<S::Value>(self.index)?;
        self.index += 1;
        self.value.decode(seed).map_err(|error| error.in_field(&text(self.key)))
    }
}
