//! A serde `Deserializer` that presents a message as its JSON would be.

use std::{borrow::Cow, cell::Cell};

use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::{
    access::{Entries, Fields, Items},
    content::Content,
    error::Error,
    table::{METADATA_ONLY, Message},
};

/// Present while a type is tried on a sample. It is set if the type needs JSON, since a type may swallow an error.
pub(super) type Trial<'a> = Option<&'a Cell<bool>>;

#[derive(Clone, Copy)]
pub(super) struct Decoder<'a> {
    pub content: Content<'a>,
    pub trial: Trial<'a>,
}

impl<'de> Decoder<'de> {
    #[cold]
    fn needs_json(self) -> Error {
        self.trial.inspect(|needs_json| needs_json.set(true));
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
        match self.trial.is_some() && !wanted.iter().all(|name| message.has(name)) {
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
        visitor.visit_map(&mut Fields::new(message, bytes, self.trial))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.content {
            Content::Map(run) => visitor.visit_map(Entries::new(run, self.trial)),
            Content::Json(json) => {
                let mut json = serde_json::Deserializer::from_slice(json);
                let value = json.deserialize_any(visitor);
                value.and_then(|value| json.end().map(|()| value)).map_err(de::Error::custom)
            }
            // kube's `PartialObjectMeta` asks for all fields, and this message will never have more.
            Content::Message(message, bytes) if std::ptr::eq(message, *METADATA_ONLY) => {
                visitor.visit_map(&mut Fields::new(message, bytes, self.trial))
            }
            // The type wants all fields, and the server may have more than the table.
            _ => Err(self.mismatch(&visitor)),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.content {
            Content::List(run) => visitor.visit_seq(Items::new(run, self.trial)),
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
        let variant = self.trial.and(variants.first().copied()).unwrap_or(&text);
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
