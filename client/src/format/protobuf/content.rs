//! What a field's payload stands for in JSON.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, civil::DateTime, fmt::temporal::DateTimePrinter};

use super::{
    table::{Message, Type},
    wire::{self, Malformed, Payload, bytes_or_empty, first_fields, varint_or_zero},
};
use crate::format::text;

/// A value, of which no more has been read than tells its form. An unwanted one costs nothing further.
#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(&'a [u8]),
    Base64(&'a [u8]),
    Time { seconds: i64, nanoseconds: i32, digits: u8 },
    Json(&'a [u8]),
    Message(&'static Message, &'a [u8]),
    List(Run<'a>),
    Map(Run<'a>),
}

/// The occurrences of a repeated field.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub of: &'static Type,
    pub fields: &'a [u8],
    pub count: usize,
}

impl<'a> Run<'a> {
    /// Takes it off the start of `rest`.
    pub fn take(rest: &mut &'a [u8], number: u32, of: &'static Type) -> Result<Self, Malformed> {
        wire::take_run(rest, number).map(|(fields, count)| Self { of, fields, count })
    }

    /// A message that has one repeated field and nothing else.
    pub fn whole(mut message: &'a [u8], number: u32, of: &'static Type) -> Result<Self, Malformed> {
        let run = Self::take(&mut message, number, of)?;
        message.is_empty().then_some(run).ok_or(Malformed)
    }
}

impl<'a> Content<'a> {
    #[inline]
    pub fn read(of: Type, payload: Payload<'a>) -> Result<Self, Malformed> {
        Ok(match of {
            Type::String => Self::Text(payload.bytes()?),
            Type::Message(message) => Self::Message(message, payload.bytes()?),
            Type::Bool => Self::Bool(payload.varint()? != 0),
            Type::Int32 => Self::Integer((payload.varint()? as i32).into()),
            Type::Int64 => Self::Integer(payload.varint()? as i64),
            Type::Bytes => Self::Base64(payload.bytes()?),
            _ => Self::unwrap(of, payload.bytes()?)?,
        })
    }

    /// Reads one of the messages for which Go writes other JSON than an object.
    fn unwrap(of: Type, message: &'a [u8]) -> Result<Self, Malformed> {
        let [first, second, third] = first_fields(message)?;
        let time = |digits| {
            let (seconds, nanoseconds) =
                (varint_or_zero(first)? as i64, varint_or_zero(second)? as i32);
            Ok(Self::Time { seconds, nanoseconds, digits })
        };
        Ok(match of {
            Type::Time | Type::MicroTime if message.is_empty() => Self::Null,
            Type::Time => time(0)?,
            Type::MicroTime => time(6)?,
            Type::Quantity => Self::Text(bytes_or_empty(first)?),
            Type::IntOrString => match varint_or_zero(first)? {
                0 => Self::Integer((varint_or_zero(second)? as i32).into()),
                1 => Self::Text(bytes_or_empty(third)?),
                _ => return Err(Malformed),
            },
            Type::Json => match bytes_or_empty(first)? {
                b"" | b"null" => Self::Null,
                json => Self::Json(json),
            },
            Type::Strings if message.is_empty() => Self::Null,
            Type::Strings => Self::List(Run::whole(message, 1, &Type::String)?),
            _ => return Err(Malformed),
        })
    }

    /// `None` unless JSON has a string here.
    #[inline]
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(bytes) => Some(text(bytes)),
            Self::Base64(bytes) => Some(BASE64_STANDARD.encode(bytes).into()),
            Self::Time { seconds, nanoseconds, digits } => {
                rfc3339(seconds, nanoseconds, digits).map(Cow::Owned)
            }
            _ => None,
        }
    }
}

fn rfc3339(seconds: i64, nanoseconds: i32, digits: u8) -> Option<String> {
    // A `Timestamp` would stop short of the last day of 9999, which some write for "never".
    const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let since = SignedDuration::from_secs(seconds)
        .checked_add(SignedDuration::from_nanos(nanoseconds.into()))?;
    let mut text = String::with_capacity(32);
    let printer = DateTimePrinter::new().precision(Some(digits));
    printer.print_datetime(&EPOCH.checked_add(since).ok()?, &mut text).ok()?;
    Some(text + "Z")
}
