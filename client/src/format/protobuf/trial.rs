//! Finds out whether a type loses nothing by protobuf, by decoding a sample that has every field of the table.

use std::{cell::Cell, panic::catch_unwind};

use serde::de::DeserializeOwned;

use super::{
    content::Content,
    decode::{Decoder, Decoding},
    table::{Message, Shape, Type},
    wire::{put_bytes, put_varint},
};
use crate::format::budget::Budget;

/// A type that rejects the sample's values cannot be followed to its end, so it does not suit either.
pub(super) fn suits<T: DeserializeOwned>(message: &'static Message) -> bool {
    let try_it = || {
        let (sample, needs_json) = (sample(message), Cell::new(false));
        let content = Content::Message(message, &sample);
        let value = Budget::bound(&sample, |budget| {
            T::deserialize(Decoder::new(content, &Decoding { budget, trial: Some(&needs_json) }))
        });
        value.is_ok() && !needs_json.get()
    };
    catch_unwind(try_it).unwrap_or(false)
}

pub(super) fn sample(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (number, field) in message.fields() {
        if field.shape == Shape::Map {
            let mut entry = Vec::new();
            put_value(&mut entry, 1, Type::String);
            put_value(&mut entry, 2, field.of);
            put_bytes(&mut bytes, number, &[&entry]);
        } else {
            put_value(&mut bytes, number, field.of);
        }
    }
    bytes
}

fn put_value(message: &mut Vec<u8>, number: u32, of: Type) {
    let mut inner = Vec::new();
    match of {
        Type::Bool | Type::Int32 | Type::Int64 => return put_varint(message, number, 1),
        Type::String | Type::Bytes => inner.push(b'1'),
        Type::Time | Type::MicroTime => put_varint(&mut inner, 1, 1),
        Type::IntOrString => put_varint(&mut inner, 2, 1),
        Type::Quantity | Type::Strings => put_bytes(&mut inner, 1, &[b"1"]),
        Type::Json => put_bytes(&mut inner, 1, &[b"{}"]),
        Type::Message(nested) => inner = sample(nested),
    }
    put_bytes(message, number, &[&inner]);
}
