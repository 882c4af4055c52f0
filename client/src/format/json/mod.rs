//! JSON.

mod abridge;
pub(super) mod decode;
mod identity;
mod split;

use std::{marker::PhantomData, ops::Range};

use kube::core::Status;
use memchr::memmem;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    Encoded, Encoding, EventType, Format, Identity, PageReader, RawEvent, WatchReader,
    budget::Budget, oversize, text, view,
};
use crate::Kind;

pub(super) struct Json;

impl Format for Json {
    fn accept(&self, kind: &Kind, is_list: bool) -> String {
        match view(kind, is_list) {
            "" => "application/json".into(),
            // An aggregated API may lack the metadata view, and then sends whole objects.
            view => format!("application/json{view},application/json"),
        }
    }

    fn identify<'a>(&self, object: &'a [u8]) -> Option<Identity<'a>> {
        identity::read(object)
    }

    fn cut_managed_fields(&self, object: &[u8], place: Range<usize>) -> Vec<u8> {
        [&object[..place.start], b"null", &object[place.end..]].concat()
    }

    fn entries_containing(&self, managed_fields: &[u8], text: &str) -> Option<Encoded<'static>> {
        memmem::find(managed_fields, text.as_bytes())?;
        let mut entries: Vec<&RawValue> = serde_json::from_slice(managed_fields).ok()?;
        entries.retain(|entry| entry.get().contains(text));
        let bytes = serde_json::to_vec(&entries).ok()?.as_slice().to_vec().into();
        Some(Encoded { encoding: Encoding::Json, bytes })
    }

    fn decode<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, String> {
        Budget::bound(json, |budget| decode::from_str(&text(json), budget, PhantomData))
    }

    fn status(&self, body: &[u8]) -> Option<Status> {
        self.decode(body).ok()
    }

    fn page_reader(&self, max_object_size: usize) -> Box<dyn PageReader> {
        Box::new(split::Items::new(max_object_size))
    }

    fn watch_reader(&self, max_object_size: usize) -> Box<dyn WatchReader> {
        Box::new(split::Lines::new(max_object_size))
    }

    fn watch_event<'a>(&self, line: &'a [u8]) -> Option<RawEvent<'a>> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        if let Some(event) = oversize::event(line) {
            return Some(event);
        }
        let Event { r#type, object } = serde_json::from_slice(line).ok()?;
        Some(RawEvent {
            type_: EventType::named(r#type.as_bytes())?,
            object: object.get().as_bytes(),
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
    use kube::core::DynamicObject;

    use super::*;
    use crate::{Item, Key};

    #[test]
    fn a_decoding_error_has_the_path_and_not_the_value() {
        let problem = Json.decode::<Deployment>(br#"{"spec":{"replicas":"x, expected hunter2"}}"#);
        assert_eq!(problem.unwrap_err(), "spec.replicas: expected i32");
        let problem = Json.decode::<Secret>(br#"{"data":{"password":"hunter2!"}}"#).unwrap_err();
        assert!(
            problem.starts_with("data.password: ") && !problem.contains("hunter2"),
            "{problem}"
        );
    }

    #[test]
    fn managed_fields_are_cut_out_unless_wanted() {
        let item =
            Item::read(Encoding::Json, br#"{"metadata":{"managedFields":[{"manager":"m"}]}}"#);
        let managers = |keep| item.body(keep).decode::<Secret>().unwrap().metadata.managed_fields;
        assert_eq!(managers(false), None);
        assert_eq!(managers(true).unwrap().len(), 1);
    }

    #[test]
    fn an_object_that_is_too_deep_still_has_its_identity() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        let json = format!(r#"{{"data":{deep},"metadata":{{"name":"a","labels":{{"k":"v"}}}}}}"#);
        let item = Item::read(Encoding::Json, json.as_bytes());
        let problem = Json.decode::<DynamicObject>(json.as_bytes()).unwrap_err();
        assert!(problem.ends_with("nested too deeply"), "{problem}");
        let object = item.unreadable(&Kind::of::<Secret>(&()), problem);
        assert_eq!((object.key(), object.metadata().labels.is_some()), (Key::named("a"), true));
    }
}
