//! Kubernetes' protobuf, decoded into the same Rust types as its JSON.
//!
//! `table.txt` gives each field number its JSON name. An object's bytes are its bare message, without the envelope.

mod abridge;
mod content;
mod decode;
mod identity;
mod split;
mod table;
#[cfg(test)]
mod tests;
mod trial;
mod wire;

use std::{ops::Range, sync::LazyLock};

use kube::core::{ApiResource, GroupVersionKind, Status};
use serde::de::DeserializeOwned;

use self::{
    content::{Content, Run},
    decode::{Decoder, Decoding},
    table::{MANAGED_FIELDS_ENTRY, METADATA_ONLY, Message, STATUS, Type},
    wire::{Malformed, bytes_or_empty, first_fields},
};
use super::{
    Encoded, Encoding, EventType, Format, Identity, PageReader, RawEvent, WatchReader,
    budget::Budget, oversize,
};
use crate::Kind;

pub(super) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

/// The protobuf message of one kind.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("{}", _0.name)]
pub struct Schema(&'static Message);

impl Schema {
    /// `None` unless the table has this kind, and all of it that `T` wants.
    pub(super) fn for_type<T: DeserializeOwned>(kind: &Kind) -> Option<Self> {
        Self::of(kind).filter(|schema| trial::suits::<T>(schema.0))
    }

    fn of(kind: &Kind) -> Option<Self> {
        if kind.metadata_only {
            return Some(Self(*METADATA_ONLY));
        }
        let ApiResource { group, version, api_version, kind, plural } = &kind.resource;
        // The plural decides what the server sends, and a hand-written type may name another kind beside it.
        let usual = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Message::of_kind(api_version, kind).filter(|_| usual.plural == *plural).map(Self)
    }
}

impl Message {
    fn is(&self, api_version: &[u8], kind: &[u8]) -> bool {
        self.name.as_bytes() == kind && self.api_version.map(str::as_bytes) == Some(api_version)
    }
}

/// What wraps an object that is sent alone.
struct Envelope<'a> {
    api_version: &'a [u8],
    kind: &'a [u8],
    object: &'a [u8],
}

impl<'a> Envelope<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let fields = first_fields(bytes.strip_prefix(MAGIC).ok_or(Malformed)?)?;
        let [type_meta, object] = fields.map(bytes_or_empty);
        let [api_version, kind] = first_fields(type_meta?)?.map(bytes_or_empty);
        Ok(Self { api_version: api_version?, kind: kind?, object: object? })
    }
}

impl Format for Schema {
    fn accept(&self, kind: &Kind, is_list: bool) -> String {
        // Custom resources and aggregated APIs may have JSON alone.
        let json = super::json::Json.accept(kind, is_list);
        format!("{MEDIA_TYPE}{},{json}", super::view(kind, is_list))
    }

    fn identify<'a>(&self, object: &'a [u8]) -> Option<Identity<'a>> {
        Some(Identity { kind: self.0.name.into(), ..identity::read(object).ok()? })
    }

    fn cut_managed_fields(&self, object: &[u8], place: Range<usize>) -> Vec<u8> {
        identity::cut_managed_fields(object, place).unwrap_or_else(|_| object.into())
    }

    fn entries_containing(&self, managed_fields: &[u8], text: &str) -> Option<Encoded<'static>> {
        let bytes = identity::entries_containing(managed_fields, text)?.into();
        Some(Encoded { encoding: Encoding::Protobuf(Self(*MANAGED_FIELDS_ENTRY)), bytes })
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, String> {
        Budget::bound(bytes, |budget| {
            T::deserialize(Decoder::new(self.content(bytes)?, &Decoding { budget, trial: None }))
        })
    }

    fn status(&self, body: &[u8]) -> Option<Status> {
        let Envelope { api_version, kind, object } = Envelope::read(body).ok()?;
        STATUS.is(api_version, kind).then(|| Self(*STATUS).decode(object).ok())?
    }

    fn page_reader(&self, max_object_size: usize) -> Box<dyn PageReader> {
        Box::new(split::Items::new(self.0, max_object_size))
    }

    fn watch_reader(&self, max_object_size: usize) -> Box<dyn WatchReader> {
        Box::new(split::Frames::new(self.0, max_object_size))
    }

    fn watch_event<'a>(&self, event: &'a [u8]) -> Option<RawEvent<'a>> {
        if let Some(event) = oversize::event(event) {
            return Some(event);
        }
        let [type_, extension] = first_fields(event).ok()?.map(bytes_or_empty);
        let [enveloped] = first_fields(extension.ok()?).ok()?.map(bytes_or_empty);
        let (type_, enveloped) = (EventType::named(type_.ok()?)?, enveloped.ok()?);
        if let EventType::Error = type_ {
            return Some(RawEvent { type_, object: enveloped });
        }
        // The field numbers of another kind would mean other things.
        let Envelope { api_version, kind, object } = Envelope::read(enveloped).ok()?;
        self.0.is(api_version, kind).then_some(RawEvent { type_, object })
    }
}

impl Schema {
    /// The bytes are an object or, if the message is no kind, what `entries_containing` made.
    fn content(self, bytes: &[u8]) -> Result<Content<'_>, Malformed> {
        static ENTRY: LazyLock<Type> = LazyLock::new(|| Type::Message(*MANAGED_FIELDS_ENTRY));
        match self.0.api_version {
            Some(_) => Ok(Content::Message(self.0, bytes)),
            None => Run::whole(bytes, identity::MANAGED_FIELDS, &ENTRY).map(Content::List),
        }
    }
}
