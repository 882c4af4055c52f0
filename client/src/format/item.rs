//! Objects that have not been decoded yet.

use std::borrow::Cow;

use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;

use super::{Encoding, Identity, MetadataOnly, oversize};
use crate::{ApiError, Key, Kind, Unreadable};

/// A value in a wire format. Its bytes may be stored, but only this crate interprets them.
#[derive(Clone, derive_more::Debug)]
// The bytes are not shown, as they may be a Secret's.
#[debug("{encoding:?}")]
pub struct Encoded<'a> {
    /// The format.
    pub encoding: Encoding,
    /// The bytes.
    pub bytes: Cow<'a, [u8]>,
}

impl Encoded<'_> {
    /// On failure, says where and what was expected, but never what was found.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.encoding.decode(&self.bytes)
    }

    /// Reads an object as far as its identity.
    pub fn identify(&self) -> Item<'_> {
        Item::read(self.encoding, &self.bytes)
    }
}

/// An object whose identity has been read, and whose body is still encoded.
#[derive(derive_more::Debug)]
#[debug("{identity:?}")]
pub struct Item<'a> {
    encoding: Encoding,
    bytes: &'a [u8],
    has_metadata: bool,
    identity: Identity<'a>,
}

impl<'a> Item<'a> {
    pub(crate) fn read(encoding: Encoding, bytes: &'a [u8]) -> Self {
        let identity = match oversize::json(bytes) {
            Some(json) => (Encoding::Json.format().identify(json))
                .map(|identity| Identity { managed_fields: None, ..identity }),
            None => encoding.format().identify(bytes),
        };
        Self {
            encoding,
            bytes,
            has_metadata: identity.is_some(),
            identity: identity.unwrap_or_default(),
        }
    }

    /// Fails if the object has no name to be cached under.
    pub fn named(&self) -> Result<&Self, ApiError> {
        match (self.has_metadata, self.identity.name.is_empty()) {
            (false, _) => Err(no_metadata()),
            (_, true) => Err(ApiError::bad_reply("an object has no name")),
            _ => Ok(self),
        }
    }

    /// Its namespace and name.
    pub fn key(&self) -> Key {
        Key::new(&self.identity.namespace, &self.identity.name)
    }

    /// Its `kind`. Like the UID and the version, this is empty if the server left it out.
    pub fn kind(&self) -> &str {
        &self.identity.kind
    }

    /// Its UID.
    pub fn uid(&self) -> &str {
        &self.identity.uid
    }

    /// Its resource version.
    pub fn resource_version(&self) -> &str {
        &self.identity.resource_version
    }

    /// Whether it has a deletion timestamp.
    pub fn is_terminating(&self) -> bool {
        self.identity.is_terminating
    }

    /// The whole object, with or without its `managedFields`.
    pub fn body(&self, with_managed_fields: bool) -> Encoded<'a> {
        let bytes = match self.identity.managed_fields.clone().filter(|_| !with_managed_fields) {
            Some(place) => self.encoding.format().cut_managed_fields(self.bytes, place).into(),
            None => self.bytes.into(),
        };
        Encoded { encoding: self.encoding, bytes }
    }

    /// The list of those `managedFields` entries that contain `text`, unless there are none.
    pub fn managed_fields_containing(&self, text: &str) -> Option<Encoded<'static>> {
        let all = &self.bytes[self.identity.managed_fields.clone()?];
        self.encoding.format().entries_containing(all, text)
    }

    /// Decodes it, without its `managedFields`.
    pub fn decode<K: DeserializeOwned>(&self, kind: &Kind) -> Result<K, Unreadable> {
        self.body(false).decode().map_err(|problem| self.unreadable(kind, problem))
    }

    pub(crate) fn metadata(&self) -> Result<ObjectMeta, ApiError> {
        let body = match oversize::with_whole_metadata(self.bytes) {
            Some(json) => Encoded { encoding: Encoding::Json, bytes: json.into() },
            None => self.body(false),
        };
        body.decode().map(|only: MetadataOnly| only.metadata).map_err(|_| no_metadata())
    }

    /// The error for this object, if decoding it has run into `problem`.
    pub fn unreadable(&self, kind: &Kind, problem: String) -> Unreadable {
        let metadata = self.metadata().map_err(|_| self.identity.metadata());
        Unreadable::new(kind.to_string(), metadata, problem)
    }
}

fn no_metadata() -> ApiError {
    ApiError::bad_reply("an object has no readable metadata")
}
