//! Reads an object up to the end of its `metadata`, which servers put before the bulk.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::format::Identity;

/// Servers that are not written in Go send `null` for an empty string.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct Metadata<'a> {
    name: Option<Text<'a>>,
    namespace: Option<Text<'a>>,
    uid: Option<Text<'a>>,
    resource_version: Option<Text<'a>>,
    deletion_timestamp: Option<IgnoredAny>,
    managed_fields: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Kind,
    Metadata,
    #[serde(other)]
    Other,
}

#[derive(Default)]
struct Head<'a> {
    kind: Option<Text<'a>>,
    metadata: Option<Metadata<'a>>,
}

impl<'a> Visitor<'a> for &mut Head<'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(field) = map.next_key()? {
            match field {
                Field::Kind => self.kind = map.next_value()?,
                Field::Other => drop(map.next_value::<IgnoredAny>()?),
                Field::Metadata => {
                    self.metadata = Some(map.next_value()?);
                    return Err(de::Error::custom("done"));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn read(json: &[u8]) -> Option<Identity<'_>> {
    let mut head = Head::default();
    // An error is the visitor's only way to stop early; `metadata` tells whether it got there.
    let _ = serde_json::Deserializer::from_slice(json).deserialize_map(&mut head);
    let metadata = head.metadata?;
    let texts =
        [head.kind, metadata.name, metadata.namespace, metadata.uid, metadata.resource_version];
    let [kind, name, namespace, uid, resource_version] =
        texts.map(|text| text.map(|text| text.0).unwrap_or_default());
    let managed_fields = metadata.managed_fields.map(|fields| {
        let start = fields.get().as_ptr().addr() - json.as_ptr().addr();
        start..start + fields.get().len()
    });
    let is_terminating = metadata.deletion_timestamp.is_some();
    Some(Identity { kind, name, namespace, uid, resource_version, is_terminating, managed_fields })
}
