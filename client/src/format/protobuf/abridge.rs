//! Reads the metadata from the start of an object that is over the size limit.

use kube::core::ObjectMeta;

use super::{
    MAGIC, Schema,
    identity::{self, MANAGED_FIELDS, METADATA},
    table::{METADATA_ONLY, Message},
    wire::{Malformed, put_bytes, take_field, take_varint},
};
use crate::{
    ApiError,
    format::{Format, MetadataOnly, oversize::StandIn, text, too_large},
};

/// The stand-in for a listed object that begins like this.
pub(super) fn object(of: &Message, start: &[u8], limit: usize) -> Result<Vec<u8>, ApiError> {
    stand_in(of, start, limit).ok_or_else(|| too_large(limit))?.encode(false)
}

/// The stand-in for a watch event that begins like this.
pub(super) fn event(of: &Message, start: &[u8], limit: usize) -> Result<Vec<u8>, ApiError> {
    let read = || {
        let envelope = field(field(start, 2)?.0, 1)?.0.strip_prefix(MAGIC)?;
        let (type_meta, object) = (field(envelope, 1)?.0, field(envelope, 2)?.0);
        of.is(field(type_meta, 1)?.0, field(type_meta, 2)?.0).then_some(())?;
        Some(StandIn { event: text(field(start, 1)?.0).into(), ..stand_in(of, object, limit)? })
    };
    read().ok_or_else(|| too_large(limit))?.encode(true)
}

fn stand_in(of: &Message, object: &[u8], limit: usize) -> Option<StandIn<ObjectMeta>> {
    let (metadata, is_complete) = field(object, METADATA)?;
    // Fields are in order: the identity is first, and `managedFields` last.
    let starts_managed_fields = |mut rest: &[u8]| {
        take_varint(&mut rest).is_ok_and(|key| key >> 3 == u64::from(MANAGED_FIELDS))
    };
    let (mut rest, mut ahead) = (metadata, metadata);
    while !starts_managed_fields(rest) && take_field(&mut ahead).is_ok() {
        rest = ahead;
    }
    let mut kept = Vec::new();
    put_bytes(&mut kept, METADATA, &[&metadata[..metadata.len() - rest.len()]]);
    let has_all = starts_managed_fields(rest) || (is_complete && rest.is_empty());
    let whole =
        has_all.then(|| Schema(*METADATA_ONLY).decode::<MetadataOnly>(&kept).ok()).flatten();
    let (is_whole, identity) = (whole.is_some(), identity::read(&kept).ok()?.metadata());
    let metadata = whole.map_or(identity, |only| only.metadata);
    Some(StandIn { limit, event: String::new(), kind: of.name.into(), is_whole, metadata })
}

/// As much of a field as there is in the start of a message, and whether that is all of it.
fn field(mut start: &[u8], number: u32) -> Option<(&[u8], bool)> {
    loop {
        let mut rest = start;
        let header = take_varint(&mut rest).and_then(|key| Ok((key, take_varint(&mut rest)?)));
        match header {
            Ok((key, length)) if key == u64::from(number) << 3 | 2 => {
                let whole = usize::try_from(length).ok().and_then(|length| rest.get(..length));
                return Some((whole.unwrap_or(rest), whole.is_some()));
            }
            Ok(_) => take_field(&mut start).ok()?,
            Err(Malformed) => return None,
        };
    }
}
