//! Reads one object: first just its identity, then, if it is wanted, the rest.

use std::{borrow::Cow, fmt, ops::Range};

use kube::core::ObjectMeta;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{ApiError, Key, Unreadable, exact, kind::Kind};

/// An object whose identity is known, and whose body is still bytes.
pub(crate) struct Raw<'a> {
    json: &'a [u8],
    pub kind: Option<Cow<'a, str>>,
    pub meta: Identity<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub resource_version: Cow<'a, str>,
    pub deletion_timestamp: Option<IgnoredAny>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

/// Fills in a `Raw` and stops at the end of `metadata`, which servers put before the bulk.
struct UpToMetadata<'s, 'a> {
    kind: &'s mut Option<Cow<'a, str>>,
    meta: &'s mut Option<Identity<'a>>,
}

impl<'a> Visitor<'a> for UpToMetadata<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        #[derive(Deserialize)]
        #[serde(field_identifier, rename_all = "lowercase")]
        enum Field {
            Kind,
            Metadata,
            #[serde(other)]
            Other,
        }
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some(field) = map.next_key()? {
            match field {
                Field::Kind => *self.kind = Some(map.next_value::<Text>()?.0),
                Field::Other => drop(map.next_value::<IgnoredAny>()?),
                Field::Metadata => {
                    *self.meta = Some(map.next_value()?);
                    return Err(de::Error::custom("done"));
                }
            }
        }
        Ok(())
    }
}

impl<'a> Raw<'a> {
    pub fn read(json: &'a [u8]) -> Result<Self, ApiError> {
        let (mut kind, mut meta) = (None, None);
        let visitor = UpToMetadata { kind: &mut kind, meta: &mut meta };
        // An error is the visitor's only way to stop early; `meta` tells whether it got there.
        let _ = serde_json::Deserializer::from_slice(json).deserialize_map(visitor);
        let meta = meta.ok_or_else(no_metadata)?;
        Ok(Self { json, kind, meta })
    }

    /// Refuses what has no key to be cached under.
    pub fn named(&self) -> Result<&Self, ApiError> {
        let named = (!self.meta.name.is_empty()).then_some(self);
        named.ok_or_else(|| ApiError::bad_reply("an object has no name"))
    }

    pub fn key(&self) -> Key {
        Key::new(&self.meta.namespace, &self.meta.name)
    }

    /// The JSON, with `managedFields` cut out unless it is to be kept.
    pub fn json(&self, keep_managed_fields: bool) -> Cow<'a, [u8]> {
        match self.managed_fields().filter(|_| !keep_managed_fields) {
            Some(cut) => [&self.json[..cut.start], b"null", &self.json[cut.end..]].concat().into(),
            None => self.json.into(),
        }
    }

    fn managed_fields(&self) -> Option<Range<usize>> {
        let text = self.meta.managed_fields?.get();
        let start = text.as_ptr().addr() - self.json.as_ptr().addr();
        Some(start..start + text.len())
    }

    fn metadata(&self) -> Option<ObjectMeta> {
        #[derive(Deserialize)]
        struct MetadataOnly {
            metadata: ObjectMeta,
        }
        Some(serde_json::from_slice::<MetadataOnly>(&self.json(false)).ok()?.metadata)
    }

    pub fn unreadable(&self, kind: &Kind, problem: String) -> Unreadable {
        let metadata = self.metadata().ok_or_else(|| ObjectMeta {
            name: Some(self.meta.name.to_string()),
            namespace: self.key().namespace().map(Into::into),
            uid: Some(self.meta.uid.to_string()),
            resource_version: Some(self.meta.resource_version.to_string()),
            ..ObjectMeta::default()
        });
        Unreadable::new(kind.to_string(), metadata, problem)
    }
}

fn no_metadata() -> ApiError {
    ApiError::bad_reply("an object has no readable metadata")
}

/// Decodes only the metadata of an object in a reply, without its `managedFields`.
pub fn metadata(json: &[u8]) -> Result<ObjectMeta, ApiError> {
    Raw::read(json)?.metadata().ok_or_else(no_metadata)
}

/// Decodes an object from a reply, without its `managedFields`.
pub fn decode<K: DeserializeOwned>(kind: &Kind, json: &[u8]) -> Result<K, ApiError> {
    let raw = Raw::read(json)?;
    parse(&raw.json(false)).map_err(|problem| raw.unreadable(kind, problem).into())
}

/// On failure, says where and what was expected, but never what was found.
pub(crate) fn parse<K: DeserializeOwned>(json: &[u8]) -> Result<K, String> {
    // One check of the whole text is quicker than serde_json's check of each string.
    if let Ok(Ok(object)) = str::from_utf8(json).map(exact::from_str) {
        return Ok(object);
    }
    // Tracking the path is slow, so it is done only on a second try.
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json))
        .map_err(|error| explain(&error))
}

fn explain(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    let message = error.inner().to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(text, _)| text);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| message.starts_with(prefix));
    let problem = match message.rfind(", expected ") {
        Some(at)
            if starts(&["invalid type", "invalid value", "invalid length", "unknown variant"]) =>
        {
            &message[at + 2..]
        }
        _ if starts(&["missing field", "duplicate field"]) => message,
        _ if starts(&["recursion limit"]) => "nested too deeply",
        _ => "not a valid value",
    };
    let mut path = error.path().to_string();
    path.truncate(path.floor_char_boundary(200));
    format!("{path}: {problem}")
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
    use kube::core::DynamicObject;

    use super::*;

    #[test]
    fn a_decoding_error_has_the_path_and_not_the_value() {
        let problem = parse::<Deployment>(br#"{"spec":{"replicas":"x, expected hunter2"}}"#);
        assert_eq!(problem.unwrap_err(), "spec.replicas: expected i32");
        let problem = parse::<Secret>(br#"{"data":{"password":"hunter2!"}}"#).unwrap_err();
        assert!(
            problem.starts_with("data.password: ") && !problem.contains("hunter2"),
            "{problem}"
        );
    }

    #[test]
    fn managed_fields_are_cut_out_unless_wanted() {
        let raw = Raw::read(br#"{"metadata":{"managedFields":[{"manager":"m"}],"name":"a"}}"#);
        let raw = raw.unwrap();
        let managers = |keep| parse::<Secret>(&raw.json(keep)).unwrap().metadata.managed_fields;
        assert_eq!(managers(false), None);
        assert_eq!(managers(true).unwrap().len(), 1);
    }

    #[test]
    fn an_object_that_is_too_deep_still_has_its_identity() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        let json = format!(r#"{{"data":{deep},"metadata":{{"name":"a","labels":{{"k":"v"}}}}}}"#);
        let raw = Raw::read(json.as_bytes()).unwrap();
        let problem = parse::<DynamicObject>(json.as_bytes()).unwrap_err();
        assert!(problem.ends_with("nested too deeply"), "{problem}");
        let object = raw.unreadable(&Kind::of::<Secret>(&()), problem);
        assert_eq!((object.key(), object.metadata().labels.is_some()), (Key::named("a"), true));
    }
}
