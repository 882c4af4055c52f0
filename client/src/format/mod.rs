//! Wire formats. To add one, implement [`Format`] and name it in [`Encoding`].

mod budget;
mod error;
#[cfg(any(test, fuzzing))]
pub mod invariants;
mod item;
mod json;
mod oversize;
mod protobuf;

use std::{borrow::Cow, ops::Range};

use http::header::CONTENT_TYPE;
use kube::core::{ObjectMeta, Status};
use serde::{Deserialize, de::DeserializeOwned};

pub use self::{
    item::{Encoded, Item},
    protobuf::Schema,
};
use crate::{ApiError, Kind};

/// Takes each complete part of a body, or the stand-in for one that is over the size limit.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), ApiError>;

/// All that differs between wire formats.
pub(crate) trait Format: Sync {
    /// The `Accept` header for a list of `kind`, or else for a watch.
    fn accept(&self, kind: &Kind, is_list: bool) -> String;

    /// Reads as little of an object as tells which it is.
    fn identify<'a>(&self, object: &'a [u8]) -> Option<Identity<'a>>;

    /// The object without its `managedFields`, which are at `place`.
    fn cut_managed_fields(&self, object: &[u8], place: Range<usize>) -> Vec<u8>;

    /// Those of these `managedFields` entries that contain `text`, unless there are none.
    fn entries_containing(&self, managed_fields: &[u8], text: &str) -> Option<Encoded<'static>>;

    /// On failure, says where and what was expected, but never what was found.
    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, String>
    where
        Self: Sized;

    /// Reads the body of an error reply, or the object of an `ERROR` event.
    fn status(&self, body: &[u8]) -> Option<Status>;

    fn page_reader(&self, max_object_size: usize) -> Box<dyn PageReader>;

    fn watch_reader(&self, max_object_size: usize) -> Box<dyn WatchReader>;

    /// Reads what a [`WatchReader`] emits.
    fn watch_event<'a>(&self, event: &'a [u8]) -> Option<RawEvent<'a>>;
}

/// Cuts one page of a list into its objects as the bytes arrive.
pub(crate) trait PageReader: Send {
    fn feed(&mut self, chunk: &[u8], emit: Emit) -> Result<(), ApiError>;

    /// What the page has said of itself before its objects, once those have begun.
    fn head(&self) -> Option<PageMeta>;

    fn finish(&self) -> Result<PageMeta, ApiError>;
}

/// Cuts a watch into its events as the bytes arrive.
pub(crate) trait WatchReader: Send {
    fn feed(&mut self, chunk: &[u8], emit: Emit) -> Result<(), ApiError>;

    fn is_within_an_event(&self) -> bool;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PageMeta {
    pub resource_version: String,
    /// The continue token, or nothing on the last page.
    pub next: String,
    /// What the server calls the items.
    pub item_kind: Option<String>,
}

pub(crate) struct RawEvent<'a> {
    pub type_: EventType,
    pub object: &'a [u8],
}

pub(crate) enum EventType {
    Changed,
    Deleted,
    Bookmark,
    Error,
}

impl EventType {
    fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"ADDED" | b"MODIFIED" => Self::Changed,
            b"DELETED" => Self::Deleted,
            b"BOOKMARK" => Self::Bookmark,
            b"ERROR" => Self::Error,
            _ => return None,
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Identity<'a> {
    kind: Cow<'a, str>,
    name: Cow<'a, str>,
    namespace: Cow<'a, str>,
    uid: Cow<'a, str>,
    resource_version: Cow<'a, str>,
    is_terminating: bool,
    managed_fields: Option<Range<usize>>,
}

impl Identity<'_> {
    /// For an object whose other metadata cannot be read.
    fn metadata(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name.to_string()),
            namespace: (!self.namespace.is_empty()).then(|| self.namespace.to_string()),
            uid: Some(self.uid.to_string()),
            resource_version: Some(self.resource_version.to_string()),
            ..ObjectMeta::default()
        }
    }
}

#[derive(Deserialize)]
struct MetadataOnly {
    metadata: ObjectMeta,
}

/// The wire format that an [`Encoded`] is in.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Encoding {
    /// `application/json`.
    Json,
    /// `application/vnd.kubernetes.protobuf`, which means nothing without the kind's schema.
    Protobuf(Schema),
}

impl Encoding {
    /// The quickest format in which objects of `kind` give the same `T` as in JSON.
    ///
    /// That is protobuf for a built-in kind or for metadata, unless `T` wants a field that the table lacks, or all
    /// fields. To find out, it decodes one sample.
    pub fn best_for<T: DeserializeOwned>(kind: &Kind) -> Self {
        Schema::for_type::<T>(kind).map_or(Self::Json, Self::Protobuf)
    }

    /// `json` or `protobuf`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Protobuf(_) => "protobuf",
        }
    }

    /// What the server has answered in, when it was asked for this. It may always choose JSON.
    pub(crate) fn of_response(self, headers: &http::HeaderMap) -> Self {
        let content_type = headers.get(CONTENT_TYPE).map(http::HeaderValue::as_bytes);
        match content_type.is_some_and(|given| given.starts_with(protobuf::MEDIA_TYPE.as_bytes())) {
            true => self,
            false => Self::Json,
        }
    }

    pub(crate) fn format(&self) -> &dyn Format {
        match self {
            Self::Json => &json::Json,
            Self::Protobuf(schema) => schema,
        }
    }

    pub(crate) fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, String> {
        oversize::check(bytes)?;
        match self {
            Self::Json => json::Json.decode(bytes),
            Self::Protobuf(schema) => schema.decode(bytes),
        }
    }
}

/// The parameters of a media type that ask for metadata alone, if `kind` wants that.
fn view(kind: &Kind, is_list: bool) -> &'static str {
    match (kind.metadata_only, is_list) {
        (false, _) => "",
        (true, false) => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        (true, true) => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
    }
}

/// As in Go, each byte that is not UTF-8 is one U+FFFD. `from_utf8_lossy` joins some, so protobuf would differ from JSON.
#[inline]
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| replace_invalid(bytes).into(), Cow::Borrowed)
}

#[cold]
fn replace_invalid(bytes: &[u8]) -> String {
    let replaced = bytes.utf8_chunks().flat_map(|chunk| {
        chunk.valid().chars().chain(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER))
    });
    replaced.collect()
}

fn not_a_list() -> ApiError {
    ApiError::bad_reply("the body is not a Kubernetes list")
}

pub(crate) fn too_large(limit: usize) -> ApiError {
    ApiError::bad_reply(format!("an object is larger than the limit of {limit} bytes"))
}
