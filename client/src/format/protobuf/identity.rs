//! The parts of an object's metadata that are read or cut without decoding it.

use std::ops::Range;

use memchr::memmem;

use super::wire::{Malformed, put_bytes, take_field, take_run};
use crate::format::{Identity, text};

/// The field of every kind that holds its `ObjectMeta`.
pub(super) const METADATA: u32 = 1;

// Fields of `ObjectMeta`.
const NAME: u32 = 1;
const NAMESPACE: u32 = 3;
const UID: u32 = 5;
const RESOURCE_VERSION: u32 = 6;
const DELETION_TIMESTAMP: u32 = 9;
pub(super) const MANAGED_FIELDS: u32 = 17;

/// An object's metadata, and all that follows it.
fn split(mut object: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
    match take_field(&mut object)? {
        (METADATA, metadata) => Ok((metadata.bytes()?, object)),
        _ => Err(Malformed),
    }
}

pub(super) fn read(object: &[u8]) -> Result<Identity<'_>, Malformed> {
    let (mut rest, after) = split(object)?;
    let (end, mut identity) = (object.len() - after.len(), Identity::default());
    while !rest.is_empty() {
        let start = end - rest.len();
        match take_field(&mut rest)? {
            (NAME, name) => identity.name = text(name.bytes()?),
            (NAMESPACE, namespace) => identity.namespace = text(namespace.bytes()?),
            (UID, uid) => identity.uid = text(uid.bytes()?),
            (RESOURCE_VERSION, version) => identity.resource_version = text(version.bytes()?),
            (DELETION_TIMESTAMP, time) => identity.is_terminating = !time.bytes()?.is_empty(),
            (MANAGED_FIELDS, _) => {
                take_run(&mut rest, MANAGED_FIELDS)?;
                identity.managed_fields = Some(start..end - rest.len());
            }
            _ => {}
        }
    }
    Ok(identity)
}

/// `place` is what [`read`] found in this object.
pub(super) fn cut_managed_fields(object: &[u8], place: Range<usize>) -> Result<Vec<u8>, Malformed> {
    let (metadata, after) = split(object)?;
    let end = object.len() - after.len();
    let kept = [&object[end - metadata.len()..place.start], &object[place.end..end]];
    let mut cut = Vec::with_capacity(object.len() - place.len());
    put_bytes(&mut cut, METADATA, &kept);
    cut.extend_from_slice(after);
    Ok(cut)
}

pub(super) fn entries_containing(mut entries: &[u8], text: &str) -> Option<Vec<u8>> {
    memmem::find(entries, text.as_bytes())?;
    let mut found = Vec::new();
    while !entries.is_empty() {
        let entry = take_field(&mut entries).ok()?.1.bytes().ok()?;
        if memmem::find(entry, text.as_bytes()).is_some() {
            put_bytes(&mut found, MANAGED_FIELDS, &[entry]);
        }
    }
    Some(found.as_slice().into())
}
