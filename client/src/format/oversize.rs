//! Stand-ins for listed and watched objects that are over the size limit.
//!
//! A reader skips such an object, and emits its metadata behind a mark that begins no value of any format. Decoding
//! that fails, so the object is unreadable and the others are not affected.

use serde::{Deserialize, Serialize};

use super::{EventType, RawEvent, too_large};
use crate::ApiError;

const MARK: &[u8] = b"\0oversize";
/// The most metadata that a stand-in holds. A server allows 256 KiB of annotations.
pub(super) const LARGEST_METADATA: usize = 1 << 20;
/// An object that goes on this far beyond the limit may never end, and fails its list or watch.
const MOST_SKIPPED: usize = 128 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct StandIn<M> {
    pub limit: usize,
    /// The type of its watch event, if it came in one.
    pub event: String,
    pub kind: String,
    /// False if `metadata` is no more than the object's identity.
    pub is_whole: bool,
    pub metadata: M,
}

type Header = StandIn<Named>;

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl<M: Serialize> StandIn<M> {
    /// Fails unless it tells which object is meant, and what happened to it.
    pub fn encode(&self, is_event: bool) -> Result<Vec<u8>, ApiError> {
        let bytes = [MARK, &serde_json::to_vec(self).unwrap_or_default()].concat();
        let is_named = header(&bytes).is_some_and(|header| !header.metadata.name.is_empty());
        let type_ = EventType::named(self.event.as_bytes());
        let is_change = matches!(type_, Some(EventType::Changed | EventType::Deleted));
        match is_named && (is_change || !is_event) {
            true => Ok(bytes),
            false => Err(too_large(self.limit)),
        }
    }
}

/// Fails if an object of this length is not worth skipping.
pub(super) fn check_length(length: usize, limit: usize) -> Result<(), ApiError> {
    (length.saturating_sub(limit) <= MOST_SKIPPED).then_some(()).ok_or_else(|| too_large(limit))
}

/// The JSON of a stand-in, in which `kind` and `metadata` are as in an object.
pub(super) fn json(bytes: &[u8]) -> Option<&[u8]> {
    bytes.strip_prefix(MARK)
}

fn header(bytes: &[u8]) -> Option<Header> {
    serde_json::from_slice(json(bytes)?).ok()
}

/// As [`json`], unless some of the metadata is missing.
pub(super) fn with_whole_metadata(bytes: &[u8]) -> Option<&[u8]> {
    json(bytes).filter(|_| header(bytes).is_some_and(|header| header.is_whole))
}

/// Fails if these bytes are a stand-in.
pub(super) fn check(bytes: &[u8]) -> Result<(), String> {
    header(bytes).map_or(Ok(()), |Header { limit, .. }| {
        Err(format!("it is larger than the limit of {limit} bytes"))
    })
}

pub(super) fn event(bytes: &[u8]) -> Option<RawEvent<'_>> {
    Some(RawEvent { type_: EventType::named(header(bytes)?.event.as_bytes())?, object: bytes })
}
