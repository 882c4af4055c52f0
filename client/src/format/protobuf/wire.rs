//! The fields of a protobuf message, without their meaning.

use prost::encoding::{WireType, decode_varint, encode_key, encode_varint};

use crate::format::error::Error;

/// The bytes are not a protobuf message, or a field has another wire type than it should.
#[derive(Debug)]
pub(super) struct Malformed;

impl From<Malformed> for Error {
    #[cold]
    fn from(_: Malformed) -> Self {
        Self::new("not valid protobuf")
    }
}

#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// Of a fixed width, which no field of the table has.
    Other,
}

impl<'a> Payload<'a> {
    #[inline]
    pub fn bytes(self) -> Result<&'a [u8], Malformed> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Malformed) }
    }

    #[inline]
    pub fn varint(self) -> Result<u64, Malformed> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(Malformed) }
    }
}

#[inline(always)]
pub(super) fn take_varint(rest: &mut &[u8]) -> Result<u64, Malformed> {
    // Most are one byte, and this path is inlined even in a build for size.
    if let [byte @ ..0x80, after @ ..] = rest {
        *rest = after;
        return Ok((*byte).into());
    }
    decode_varint(rest).map_err(|_| Malformed)
}

/// Takes the first field off `rest`.
#[inline(always)]
pub(super) fn take_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Payload<'a>), Malformed> {
    let key = u32::try_from(take_varint(rest)?).map_err(|_| Malformed)?;
    let payload = match key & 7 {
        0 => Payload::Varint(take_varint(rest)?),
        2 => {
            let length = usize::try_from(take_varint(rest)?).map_err(|_| Malformed)?;
            Payload::Bytes(rest.split_off(..length).ok_or(Malformed)?)
        }
        1 => rest.split_off(..8).map(|_| Payload::Other).ok_or(Malformed)?,
        5 => rest.split_off(..4).map(|_| Payload::Other).ok_or(Malformed)?,
        _ => return Err(Malformed),
    };
    Ok((key >> 3, payload))
}

/// Takes all the fields with this number off the start of `rest`, and counts them.
pub(super) fn take_run<'a>(
    rest: &mut &'a [u8],
    number: u32,
) -> Result<(&'a [u8], usize), Malformed> {
    let (start, mut ahead, mut count) = (*rest, *rest, 0);
    while !ahead.is_empty() && take_field(&mut ahead)?.0 == number {
        (*rest, count) = (ahead, count + 1);
    }
    Ok((&start[..start.len() - rest.len()], count))
}

/// Fields 1 to `N` of a message.
pub(super) fn first_fields<const N: usize>(
    mut message: &[u8],
) -> Result<[Option<Payload<'_>>; N], Malformed> {
    let mut fields = [None; N];
    while !message.is_empty() {
        let (number, payload) = take_field(&mut message)?;
        if let Some(field) = (number as usize).checked_sub(1).and_then(|at| fields.get_mut(at)) {
            *field = Some(payload);
        }
    }
    Ok(fields)
}

pub(super) fn bytes_or_empty(field: Option<Payload<'_>>) -> Result<&[u8], Malformed> {
    field.map_or(Ok(&[]), Payload::bytes)
}

pub(super) fn varint_or_zero(field: Option<Payload>) -> Result<u64, Malformed> {
    field.map_or(Ok(0), Payload::varint)
}

/// Appends a field that consists of these parts.
pub(super) fn put_bytes(message: &mut Vec<u8>, number: u32, parts: &[&[u8]]) {
    encode_key(number, WireType::LengthDelimited, message);
    encode_varint(parts.iter().map(|part| part.len() as u64).sum(), message);
    parts.iter().for_each(|part| message.extend_from_slice(part));
}

pub(super) fn put_varint(message: &mut Vec<u8>, number: u32, value: u64) {
    encode_key(number, WireType::Varint, message);
    encode_varint(value, message);
}
